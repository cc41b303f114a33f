"""`v`, the first argument of a vertex program."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.graph.shard import Shard
from fanin.program import ir, reductions
from fanin.program.ir import DESTINATION, EDGE, SOURCE, Node
from fanin.program.tracing.operands import LOADABLE, is_plain
from fanin.program.tracing.standin import StandIn
from fanin.program.tracing.trace import Trace


class Vertex:
    """One vertex's view of the graph. With `src, dst = edge_index`, every method has a plain meaning."""

    __slots__ = ("_trace",)

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @property
    def graph(self) -> Graph:
        return self._trace.extent.graph()

    @property
    def degree(self) -> Tensor:
        """Each vertex's number of incoming edges, as int64."""
        return self.graph.in_degree

    def neighbors(self, x: Tensor) -> Tensor:
        """`x[src]`"""
        return self._gathered(x, SOURCE, "the tensor given to v.neighbors")

    def own(self, x: Tensor) -> Tensor:
        """`x[dst]`"""
        return self._gathered(x, DESTINATION, "the tensor given to v.own")

    def edges(self, x: Tensor) -> Tensor:
        """`x`, which has one row per edge in the caller's order."""
        return self._joined(x, EDGE, "the tensor given to v.edges")

    def vertices(self, x: Tensor) -> Tensor:
        """`x`, which has one row per destination. Work on the result joins the program."""
        return self._joined(x, DESTINATION, "the tensor given to v.vertices")

    def sources(self, x: Tensor) -> Tensor:
        """`x`, which has one row per source. Work on the result joins the program."""
        what = "the tensor given to v.sources"
        self._read(x, SOURCE, what)
        sources, destinations = self.graph.sizes
        return self._joined(x, DESTINATION if sources == destinations else SOURCE, what)

    def sum(self, messages: Tensor) -> Tensor:
        return self.reduce("sum", messages)

    def mean(self, messages: Tensor) -> Tensor:
        return self.reduce("mean", messages)

    def max(self, messages: Tensor) -> Tensor:
        """Tied maxima share the gradient equally."""
        return self.reduce("max", messages)

    def min(self, messages: Tensor) -> Tensor:
        return self.reduce("min", messages)

    def var(self, messages: Tensor) -> Tensor:
        """The population variance."""
        return self.reduce("var", messages)

    def std(self, messages: Tensor) -> Tensor:
        return self.reduce("std", messages)

    def reduce(self, name: str, messages: Tensor) -> Tensor:
        """Reduces over each vertex's incoming edges. A vertex without any gets 0."""
        if name not in reductions.REDUCTIONS:
            raise ValueError(f"unknown reduction {name!r}; choose from {', '.join(reductions.REDUCTIONS)}")
        node = self._read(messages, EDGE, "the tensor to reduce")
        if node is None or not messages.dtype.is_floating_point:
            return self._reduce_exactly(name, messages)
        return self._result(reductions.reduction(name, node), messages.dtype)

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalises over each vertex's incoming edges."""
        node = self._read(scores, EDGE, "the tensor given to v.softmax")
        if node is None or not scores.dtype.is_floating_point:
            raise TypeError(f"v.softmax needs a floating-point dtype, not {scores.dtype}")
        return self._result(reductions.softmax(node), scores.dtype)

    def _read(self, x: Any, domain: int, what: str) -> Node | None:
        """The node of a value with one row per item of `domain`, or None if kernels cannot read its dtype."""
        trace = self._trace
        if type(x) is StandIn:
            if x.trace is trace and x.node.domain == domain:
                return x.node
            if x.trace is trace and EDGE not in (domain, x.node.domain):
                if (rows := trace.extent.rows[domain]) is not None:
                    trace.extent.has_rows(x.node.domain, rows)
                trace.extent.require(domain, x.shape[0], what)
                return x.node
            if x.trace is trace:
                needed = (
                    "edge: did you mean v.neighbors or v.own of it?"
                    if domain == EDGE
                    else "vertex: reduce it first"
                )
                raise ValueError(f"{what} must have one row per {needed}")
            x.trace.realise([x])
        if not trace.is_lazy:
            trace.follow_autograd()
        is_readable = is_plain(x)
        if not is_readable and not (
            isinstance(x, Tensor) and not x.is_floating_point() and x.layout is torch.strided
        ):
            kind = f"{type(x).__name__} with layout {x.layout}" if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(f"{what} must be a dense tensor, not {kind}")
        if not (shape := x.shape):
            raise ValueError(f"{what} must have rows, but its shape is ()")
        if x.device != trace.extent.device:
            raise ValueError(f"{what} is on device {x.device}, but the graph is on {trace.extent.device}")
        trace.extent.require(domain, shape[0], what)
        return trace.load(x, domain) if is_readable and x.dtype in LOADABLE else None

    def _result(self, node: Node, kind: torch.dtype) -> Tensor:
        value = self._trace.make(node, kind)
        if not self._trace.is_lazy:
            self._trace.realise([value])
        return value

    def _gathered(self, x: Tensor, side: int, what: str) -> Tensor:
        node = self._read(x, side, what)
        if node is None:
            if side == SOURCE and isinstance(self.graph, Shard):
                x = self.graph.with_halo(x)
            return x.index_select(0, self.graph._ends[side])
        return self._result(ir.gather(side, node), x.dtype)

    def _joined(self, x: Tensor, domain: int, what: str) -> Tensor:
        node = self._read(x, domain, what)
        if node is None or type(x) is StandIn or not self._trace.is_lazy:
            return x
        value = self._trace.make(node, x.dtype)
        value.is_aliased = True
        return value

    def _reduce_exactly(self, name: str, messages: Tensor) -> Tensor:
        """Integers stay in torch, which keeps all their digits."""
        if messages.is_complex() or messages.is_floating_point() or name not in ("sum", "max", "min"):
            raise TypeError(f"cannot take the {name} of dtype {messages.dtype}; convert it to float32")
        messages = messages.long() if name == "sum" else messages
        index = (
            self.graph._ends[DESTINATION].long().view(-1, *[1] * (messages.dim() - 1)).expand(messages.shape)
        )
        result = messages.new_zeros(self.graph.num_destinations, *messages.shape[1:])
        return result.scatter_reduce_(
            0, index, messages, name if name == "sum" else f"a{name}", include_self=False
        )
