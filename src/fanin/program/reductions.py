"""Mean, variance and softmax over a vertex's edges, in terms of sums and maxima."""

from __future__ import annotations

import math

import torch

from fanin.program import ir
from fanin.program.ir import DESTINATION, Node

REDUCTIONS = ("sum", "mean", "max", "min", "var", "std")


def _over_edges(kind: str, x: Node) -> Node:
    return ir.reduce(kind, DESTINATION, DESTINATION, x)


def _own(x: Node) -> Node:
    return ir.gather(DESTINATION, x)


@ir.cached
def reduction(kind: str, x: Node) -> Node:
    if kind == "mean":
        return _over_edges("sum", x) / ir.apply("maximum", ir.degree(DESTINATION, DESTINATION), 1.0)
    if kind == "std":
        return root_flat_at_zero(_over_edges("var", x))
    return _over_edges(kind, x)


def root_flat_at_zero(square: Node) -> Node:
    """The square root, with gradient 0 at 0."""
    is_zero = square <= 0
    return ir.where(is_zero, 0.0, ir.apply("sqrt", ir.where(is_zero, 1.0, square)))


def variance(x: Node, dtype: torch.dtype) -> Node:
    """Two passes, so that a large mean cancels nothing; the second also corrects the mean's rounding."""
    # The cast rounds nothing, but stops the rewrites from summing the two terms apart.
    deviation = ir.cast(x - _own(ir.apply("detach", reduction("mean", x))), dtype)
    drift = reduction("mean", deviation)
    result = reduction("mean", deviation * deviation) - drift * drift
    # Equal messages leave only the drift's own rounding, whose root would have a steep gradient.
    return ir.where(result < drift * drift * 2.0**-12, 0.0, result)


@ir.cached
def softmax(x: Node) -> Node:
    """A vertex whose scores are all minus infinity gets zeros."""
    peak = ir.apply("detach", _over_edges("max", x))
    weight = ir.apply("exp", x - _own(ir.where(peak <= -math.inf, 0.0, peak)))
    total = _over_edges("sum", weight)
    return weight * _own(1 / ir.where(total <= 0, 1.0, total))
