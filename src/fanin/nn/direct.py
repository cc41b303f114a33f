"""A `Vertex` on real tensors, with the kernels' meaning for ties, empty rows and large means."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.graph.graph import DESTINATION, SOURCE
from fanin.program.ir import EDGE
from fanin.program.tracing.extent import Extent


def _in_float32(reduce: Callable[[Any, Tensor], Tensor]) -> Callable[[Any, Tensor], Tensor]:
    def widened(v: Any, values: Tensor) -> Tensor:
        return reduce(v, values.float()).to(values.dtype) if values.itemsize == 2 else reduce(v, values)

    return widened


class Scatter:
    """The reductions, for which each edge's destination is enough."""

    __slots__ = ("count", "destinations")

    def __init__(self, destinations: Tensor, count: int) -> None:
        self.destinations, self.count = destinations, count

    @property
    def degree(self) -> Tensor:
        if self.destinations.is_cpu:
            return self.destinations.bincount(minlength=self.count)
        # The length of that result depends on the values, so the host would have to wait for them.
        return self.sum(torch.ones_like(self.destinations))

    def own(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.destinations)

    def vertices(self, x: Tensor) -> Tensor:
        return x

    @_in_float32
    def sum(self, messages: Tensor) -> Tensor:
        shape = messages.shape
        return messages.new_zeros(self.count, *shape[1:]).scatter_add_(0, self._spread(shape), messages)

    @_in_float32
    def mean(self, messages: Tensor) -> Tensor:
        def count() -> Tensor:
            return _per_row(self.degree.clamp_(min=1), messages)

        return self.sum(messages) / self._derived(("count", messages.dtype, messages.dim()), count)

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
        lowest = scores.new_full((self.count, *scores.shape[1:]), torch.finfo(scores.dtype).min)
        weights = (scores - lowest.scatter_reduce_(0, index, scores.detach(), "amax").gather(0, index)).exp()
        # The largest weight is 1, so this changes only the total of scores that are all minus infinity.
        return weights / self.sum(weights).clamp(min=0.5).gather(0, index)

    def _extreme(self, messages: Tensor, kind: str) -> Tensor:
        shape = messages.shape
        start = messages.new_zeros(self.count, *shape[1:])
        if messages.requires_grad:
            # Torch's gradient counts the value that it started from among the ties, and NaN never ties.
            start.index_fill_(0, self.destinations, torch.nan)
        return start.scatter_reduce_(0, self._spread(shape), messages, kind, include_self=False)

    def _derived(self, key: Hashable, build: Callable[[], Tensor]) -> Tensor:
        return build()

    def _spread(self, shape: torch.Size) -> Tensor:
        return self.destinations.as_strided(shape, (*self.destinations.stride(), *[0] * (len(shape) - 1)))


def _per_row(values: Tensor, model: Tensor) -> Tensor:
    return values.to(model.dtype).view(-1, *[1] * (model.dim() - 1))


class DirectVertex(Scatter):
    __slots__ = ("_rows", "_sources", "graph")

    def __init__(self, graph: Graph) -> None:
        self.graph, self._rows = graph, (*graph._sizes, graph.num_edges)
        self._sources, self.destinations = graph.derived("wide ends", lambda: graph._ends.long().unbind())
        self.count = self._rows[DESTINATION]

    def neighbors(self, x: Tensor) -> Tensor:
        return self._checked(x, SOURCE, "neighbors").index_select(0, self._sources)

    def own(self, x: Tensor) -> Tensor:
        return self._checked(x, DESTINATION, "own").index_select(0, self.destinations)

    def edges(self, x: Tensor) -> Tensor:
        return self._checked(x, EDGE, "edges")

    def vertices(self, x: Tensor) -> Tensor:
        return self._checked(x, DESTINATION, "vertices")

    def sources(self, x: Tensor) -> Tensor:
        return self._checked(x, SOURCE, "sources")

    def _derived(self, key: Hashable, build: Callable[[], Tensor]) -> Tensor:
        return self.graph.derived(key, build)

    def _checked(self, x: Tensor, domain: int, method: str) -> Tensor:
        if x.shape[0] != self._rows[domain]:
            Extent(self.graph).require(domain, x.shape[0], f"the tensor given to v.{method}")
        return x
