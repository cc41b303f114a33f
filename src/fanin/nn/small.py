"""Runs a layer's program as plain gather and scatter where a graph is so small that tracing costs more."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from fanin.backends.selection import is_chosen
from fanin.graph import Graph
from fanin.graph.graph import DESTINATION, SOURCE
from fanin.graph.table import TableRows
from fanin.program.ir import EDGE
from fanin.program.tracing import events
from fanin.program.tracing.extent import Extent
from fanin.replay import PURE_PACKAGES, pure_program

PURE_PACKAGES += [
    "fanin.nn.",
    *(f"torch_geometric.nn.{name}" for name in ("aggr.", "dense.linear", "models.mlp")),
]

SMALL_CALL_OBSERVERS: list[Callable[[MessagePassing], None]] = []
"""While events are recorded even a small call is fused. Each of these is told that it usually is not."""

# Of edges and vertices, times their width. In torch a row costs as much as `_ROW_COST` more values.
MOST_VALUES = 90_000
_ROW_COST = 6
# Not float16, in which a value between two steps could overflow where a kernel's does not.
_DTYPES = (torch.float32, torch.float64, torch.bfloat16)


def is_left_unfused(layer: MessagePassing) -> bool:
    """For a small call: whether nobody has asked for kernels."""
    if is_chosen():
        return False
    if events.recorded() is None:
        return True
    for observer in SMALL_CALL_OBSERVERS:
        observer(layer)
    return False


def layer_program(passes: float = 1) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`pure_program` for a `function(v, layer, ...)` that unfused makes so many times a sum's passes."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        fused = pure_program(function)

        @functools.wraps(function)
        def program(graph: Graph, layer: MessagePassing, *args: Any) -> Any:
            if _is_small(graph, layer, args, MOST_VALUES / passes) and is_left_unfused(layer):
                return function(DirectVertex(graph), layer, *args)
            return fused(graph, layer, *args)

        return program

    return decorate


def _is_small(graph: Graph, layer: MessagePassing, args: tuple[Any, ...], most: float) -> bool:
    rows = graph.num_edges + graph._sizes[SOURCE]
    if rows * _ROW_COST >= most or type(graph) is not Graph or not graph._ends.is_cpu:
        return False
    state = layer.__dict__
    width = state.get("out_channels", 0) * state.get("heads", 1)
    for x in args:
        if isinstance(x, Tensor):
            if type(x) is not Tensor and type(x) is not torch.nn.Parameter:
                return False
            if x.dtype not in _DTYPES or x.layout is not torch.strided or x.dim() != 2 or not x.is_cpu:
                return False
            width = max(width, x.shape[1])
        elif type(x) is TableRows:
            return False
    return rows * (width + _ROW_COST) < most and not torch.is_autocast_enabled("cpu")


def _in_float32(reduce: Callable[[Any, Tensor], Tensor]) -> Callable[[Any, Tensor], Tensor]:
    def widened(v: Any, values: Tensor) -> Tensor:
        return reduce(v, values.float()).bfloat16() if values.dtype is torch.bfloat16 else reduce(v, values)

    return widened


class DirectVertex:
    """A `Vertex` on real tensors, with the same meaning for ties, empty rows and large means."""

    __slots__ = ("_destinations", "_rows", "_sources", "graph")

    def __init__(self, graph: Graph) -> None:
        self.graph, self._rows = graph, (*graph._sizes, graph.num_edges)
        self._sources, self._destinations = graph.derived("wide ends", lambda: graph._ends.long().unbind())

    def neighbors(self, x: Tensor) -> Tensor:
        return self._checked(x, SOURCE, "neighbors").index_select(0, self._sources)

    def own(self, x: Tensor) -> Tensor:
        return self._checked(x, DESTINATION, "own").index_select(0, self._destinations)

    def edges(self, x: Tensor) -> Tensor:
        return self._checked(x, EDGE, "edges")

    def vertices(self, x: Tensor) -> Tensor:
        return self._checked(x, DESTINATION, "vertices")

    def sources(self, x: Tensor) -> Tensor:
        return self._checked(x, SOURCE, "sources")

    @_in_float32
    def sum(self, messages: Tensor) -> Tensor:
        shape = messages.shape
        return messages.new_zeros(self._rows[DESTINATION], *shape[1:]).scatter_add_(
            0, self._spread(shape), messages
        )

    @_in_float32
    def mean(self, messages: Tensor) -> Tensor:
        def count() -> Tensor:
            return self._per_row(self._degree().clamp(min=1).to(messages.dtype), messages.dim())

        return self.sum(messages) / self.graph.derived(("count", messages.dtype, messages.dim()), count)

    def max(self, messages: Tensor) -> Tensor:
        return self._extreme(messages, "amax")

    def min(self, messages: Tensor) -> Tensor:
        return self._extreme(messages, "amin")

    @_in_float32
    def var(self, messages: Tensor) -> Tensor:
        # Unlike the mean, one of the messages leaves exact zeros where they are all equal.
        shifted = messages - self.own(self.max(messages.detach()))
        return self.mean((shifted - self.own(self.mean(shifted))).square())

    @_in_float32
    def softmax(self, scores: Tensor) -> Tensor:
        index = self._spread(scores.shape)
        lowest = scores.new_full((self._rows[DESTINATION], *scores.shape[1:]), torch.finfo(scores.dtype).min)
        weights = (scores - lowest.scatter_reduce_(0, index, scores.detach(), "amax").gather(0, index)).exp()
        # The largest weight is 1, so this changes only the total of scores that are all minus infinity.
        return weights / self.sum(weights).clamp(min=0.5).gather(0, index)

    def _extreme(self, messages: Tensor, kind: str) -> Tensor:
        def start() -> Tensor:
            # Torch's gradient counts the value that it started from among the ties, and NaN never ties.
            values = torch.where(self._degree() > 0, torch.nan, 0.0)
            return self._per_row(values.to(messages.dtype), messages.dim())

        shape = messages.shape
        first = self.graph.derived(("start", messages.dtype, len(shape)), start).expand(-1, *shape[1:])
        return first.scatter_reduce(0, self._spread(shape), messages, kind, include_self=False)

    def _degree(self) -> Tensor:
        return self._destinations.bincount(minlength=self._rows[DESTINATION])

    def _spread(self, shape: torch.Size) -> Tensor:
        return self._destinations.as_strided(shape, (1, *[0] * (len(shape) - 1)))

    @staticmethod
    def _per_row(values: Tensor, axes: int) -> Tensor:
        return values.view(-1, *[1] * (axes - 1))

    def _checked(self, x: Tensor, domain: int, method: str) -> Tensor:
        if x.shape[0] != self._rows[domain]:
            Extent(self.graph).require(domain, x.shape[0], f"the tensor given to v.{method}")
        return x
