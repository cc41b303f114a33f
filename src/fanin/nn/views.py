"""Fits a layer's arguments to a view of a sampled batch, and refuses what could not be right on one."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn import MessagePassing

from fanin.graph.graph import DESTINATION, SOURCE
from fanin.graph.table import TableRows, take_rows
from fanin.graph.view import View

T = TypeVar("T")

EDGE_ARGUMENTS = ("edge_attr", "edge_weight", "edge_type")
_signature = functools.cache(inspect.signature)


def is_sampled(edges: Any) -> bool:
    """Whether these edges are a view, or a view for each hop of a layer."""
    if isinstance(edges, list | tuple):
        return bool(edges) and all(isinstance(item, View) for item in edges)
    return isinstance(edges, View)


def hops(layer: torch.nn.Module) -> int:
    """The number of views that a layer takes."""
    if isinstance(layer, pyg.SGConv | pyg.APPNP):
        return layer.K
    return layer.num_layers if isinstance(layer, pyg.GatedGraphConv) else 1


def fitted(
    layer: MessagePassing, forward: Callable[..., Any], *args: Any, **kwargs: Any
) -> inspect.BoundArguments:
    """The call `forward(layer, ...)` with the features of vertices and edges cut down to its first view."""
    call = _signature(forward).bind(layer, *args, **kwargs)
    arguments, name = call.arguments, type(layer).__name__
    key = next(key for key, value in arguments.items() if is_sampled(value))
    views = [arguments[key]] if isinstance(arguments[key], View) else list(arguments[key])
    if len(views) != hops(layer):
        raise ValueError(
            f"{name} spans {hops(layer)} hops here, so it takes a list of that many of a batch's layers, "
            f"not {len(views)}"
        )
    if layer.flow != "source_to_target":
        raise ValueError(f"a batch holds incoming edges, so {name} needs flow='source_to_target'")
    if getattr(layer, "cached", False):
        raise ValueError(f"{name} has cached=True, which would apply one batch's graph to the next")
    view = views[0]
    arguments[key] = view if len(views) == 1 else views
    x = arguments.get("x")
    if isinstance(x, tuple | list) and len(x) == 2:
        arguments["x"] = (_cut(x[0], view, SOURCE), _cut(x[1], view, DESTINATION))
    elif x is not None:
        arguments["x"] = _cut(x, view, SOURCE)
    for key in EDGE_ARGUMENTS:
        if isinstance(arguments.get(key), Tensor):
            arguments[key] = view.trim(arguments[key])
    return call


def _cut(x: Any, view: View, side: int) -> Any:
    """Only the rows of an outer layer are cut: any other number of them is left to fail as a mistake."""
    counts = view._hierarchy.destinations if side == DESTINATION else view._hierarchy.sources
    is_outer = isinstance(x, Tensor | TableRows) and view.sizes[side] < x.shape[0] and x.shape[0] in counts
    return first_rows(x, view.sizes[side]) if is_outer else x


def takes_pairs(cls: Any) -> bool:
    """Whether `forward` is declared to take the sources' and the destinations' features apart."""
    x = _signature(cls.forward).parameters.get("x")
    return x is not None and is_pair_type(x.annotation)


def is_pair_type(annotation: Any) -> bool:
    return "tuple[" in str(annotation).lower() and "Tensor" in str(annotation)


def gathered(x: Any) -> Any:
    """Features, or a pair of them, as tensors."""
    if isinstance(x, tuple) and any(isinstance(part, TableRows) for part in x):
        return tuple(map(gathered, x))
    return x.gather() if isinstance(x, TableRows) else x


def for_each_hop(edges: Any, count: int, weight: Tensor | None, read: Callable[[Any, Any], T]) -> list[T]:
    """`read(edges, weight)` for each hop of a layer: once for each view, or once for all."""
    if isinstance(edges, list) and is_sampled(edges):
        return [read(view, None if weight is None else view.trim(weight)) for view in edges]
    return [read(edges, weight)] * count


def first_rows(x: Any, rows: int) -> Any:
    if x.shape[0] == rows:
        return x
    if x.layout is torch.sparse_csr:
        return take_rows(x, torch.arange(rows))
    return x[:rows] if x.layout is torch.strided else x.to_sparse_coo().narrow_copy(0, 0, rows)


def with_first_rows(x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """`x` and `x[:rows]`, whose gradient is added to that of `x` without being padded with zeros."""
    if x.requires_grad and type(x) is Tensor and x.layout is torch.strided and torch.is_grad_enabled():
        return _WithFirstRows.apply(x, rows)
    return x, first_rows(x, rows)


class _WithFirstRows(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        return x.view_as(x), x[:rows]

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.rows = inputs[1]

    @staticmethod
    def backward(ctx: Any, whole: Tensor, first: Tensor) -> tuple[Tensor, None]:
        # Only the layer saw this alias of `x`, and no result has its shape, so its gradient is not shared.
        whole = whole.clone() if torch.is_grad_enabled() else whole.contiguous()
        whole[: ctx.rows] += first
        return whole, None
