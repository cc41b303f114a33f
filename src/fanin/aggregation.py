"""The simplest vertex program."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from fanin.graph import edge_values
from fanin.program.tracing import Vertex
from fanin.replay import pure_program


def aggregate(graph: Any, x: Tensor, reduce: str = "sum", edge_weight: Tensor | None = None) -> Tensor:
    """For each vertex, reduces `edge_weight * x[source]` over its incoming edges. With none, it gets 0.

    Args:
        graph: a `Graph`, an `edge_index`, or a sparse `adj_t`, whose values are the default weights.
        x: one row per source, of any shape.
        reduce: "sum", "mean", "max", "min", "var" or "std".
        edge_weight: one row per edge. Its axes line up with the first axes of `x`.
    """
    if edge_weight is None and (values := edge_values(graph)) is not None:
        edge_weight = values.to(x.dtype) if isinstance(x, Tensor) and x.is_floating_point() else values
    return _aggregate(graph, x, reduce, edge_weight)


@pure_program
def _aggregate(v: Vertex, x: Tensor, reduce: str, edge_weight: Tensor | None) -> Tensor:
    messages = v.neighbors(x)
    if edge_weight is not None:
        weight = v.edges(edge_weight)
        sizes = zip(edge_weight.shape[1:], x.shape[1:], strict=False)
        if weight.dim() > x.dim() or any(1 not in pair and pair[0] != pair[1] for pair in sizes):
            raise ValueError(
                f"edge_weight of shape {tuple(weight.shape)} does not fit x of shape {tuple(x.shape)}"
            )
        for _ in range(x.dim() - weight.dim()):
            weight = weight.unsqueeze(-1)
        messages = messages * weight
    return v.reduce(reduce, messages)
