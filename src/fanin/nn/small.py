"""Decides when a graph is so small that plain gather and scatter is quicker than starting a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from fanin.backends.selection import is_chosen
from fanin.graph import Graph
from fanin.graph.graph import SOURCE
from fanin.graph.table import TableRows
from fanin.nn.direct import DirectVertex
from fanin.program.tracing import events
from fanin.replay import pure_program

SMALL_CALL_OBSERVERS: list[Callable[[MessagePassing], None]] = []
"""While events are recorded even a small call is fused. Each of these is told that it usually is not."""

# Of edges and vertices, times their width. In torch a row costs as much as `_ROW_COST` more values.
MOST_VALUES, _ROW_COST = 20_000, 6
# The same for the edges of a traced sum or mean. PyG's other reductions take some times as long.
_MOST_TRACED_VALUES, _TRACED_ROW_COST, _COST_OF_OTHER_REDUCTIONS = 220_000, 32, 3
# Torch has a quicker way with rows of one or two values.
_NARROW, _MOST_NARROW_EDGES = 2, 1 << 14
# The edges that start or end at one vertex.
_MOST_HALF_TERMS = 16
_FULL_PRECISION = (torch.float32, torch.float64)


def is_left_unfused(layer: MessagePassing) -> bool:
    """For a small call: whether nobody has asked for kernels."""
    if is_chosen():
        return False
    if events.recorded() is None:
        return True
    for observer in SMALL_CALL_OBSERVERS:
        observer(layer)
    return False


def layer_program(
    share: float = 1, cuts_weights: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`pure_program` for a `function(v, layer, ...)`.

    Args:
        share: of `MOST_VALUES` up to which it is quicker unfused.
        cuts_weights: whether fusing cuts and joins its matrices, which pays only with more rows than columns.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        fused = pure_program(function)

        @functools.wraps(function)
        def program(graph: Graph, layer: MessagePassing, *args: Any) -> Any:
            if _is_small(graph, layer, args, MOST_VALUES * share, cuts_weights) and is_left_unfused(layer):
                return function(DirectVertex(graph), layer, *args)
            return fused(graph, layer, *args)

        return program

    return decorate


def _is_small(
    graph: Graph, layer: MessagePassing, args: tuple[Any, ...], most: float, cuts_weights: bool
) -> bool:
    rows = graph.num_edges + graph._sizes[SOURCE]
    if rows * _ROW_COST >= most or type(graph) is not Graph or not graph._ends.is_cpu:
        return False
    # Torch is slow in half precision, its gradients sum badly, and float16 could overflow between two steps.
    takes_bfloat16 = cuts_weights and not torch.is_grad_enabled()
    dtypes = (*_FULL_PRECISION, torch.bfloat16) if takes_bfloat16 else _FULL_PRECISION
    state = layer.__dict__
    width = state.get("out_channels", 0) * state.get("heads", 1)
    for x in args:
        if isinstance(x, Tensor):
            if type(x) is not Tensor and type(x) is not torch.nn.Parameter:
                return False
            if x.dtype not in dtypes or x.layout is not torch.strided or not x.is_cpu:
                return False
            if x.dim() == 2:
                width = max(width, x.shape[1])
            elif x.numel() != 1:  # as GIN's weight for the vertex itself is
                return False
        elif type(x) is TableRows:
            return False
    return (
        rows * (width + _ROW_COST) < most or (cuts_weights and rows < width)
    ) and not torch.is_autocast_enabled("cpu")


def is_small_step(edges: Any, arguments: dict[str, Any], is_linear: bool) -> bool:
    """Whether PyG's own `propagate` or `edge_updater` is quicker than tracing it."""
    if type(edges) is not Tensor or edges.layout is not torch.strided or edges.dim() != 2:
        return False
    count, has_halves = edges.shape[1], False
    most = _MOST_TRACED_VALUES if is_linear else _MOST_TRACED_VALUES // _COST_OF_OTHER_REDUCTIONS
    if count > _MOST_NARROW_EDGES:
        return False
    widest = max(most // (count or 1) - _TRACED_ROW_COST, _NARROW)
    for value in arguments.values():
        for x in value if type(value) is tuple else (value,):
            if isinstance(x, Tensor):
                if (dtype := x.dtype) is torch.float16 or (x.dim() > 1 and x.shape[1:].numel() > widest):
                    return False
                has_halves = has_halves or dtype is torch.bfloat16
    return not torch._C._is_any_autocast_enabled() and not (has_halves and _may_have_long_rows(edges))


def _may_have_long_rows(edges: Tensor) -> bool:
    """PyG sums in half precision, which is as good as rounding once only while a sum has few terms."""
    if not edges.is_cpu or edges.dtype is not torch.int64 or torch._C._are_functorch_transforms_active():
        return True
    return bool(np.bincount(edges.numpy().ravel() & 0xFFF, minlength=1).max() > _MOST_HALF_TERMS)
