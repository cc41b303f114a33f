"""Sums, norms and normalisations along the axes of a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fanin.program import ir
from fanin.program.ir import Node, Shape, apply
from fanin.program.reductions import root_flat_at_zero
from fanin.program.tracing.operands import shared
from fanin.program.tracing.pointwise import pointwise
from fanin.program.tracing.standin import RULES, StandIn, Unfusable, feature_axis, floating, method, rule

Fold = Callable[[Node, Shape], Node]


def _axes(x: Any, dim: Any) -> Shape:
    dims = dim if isinstance(dim, tuple | list) else (dim,)
    axes = tuple([feature_axis(one, len(floating(x).node.shape)) for one in dims])
    if not axes or len(set(axes)) < len(axes) or not x.node.size:
        raise Unfusable
    return axes


@ir.cached
def _folded_node(fold: Fold, x: Node, axes: Shape, keepdim: bool) -> Node:
    node = fold(x, axes)
    return (
        node if keepdim else ir.reshape(node, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))
    )


def _folded(fold: Fold, x: Any, dim: Any, keepdim: bool, dtype: Any = None) -> StandIn:
    if dtype is not None or type(keepdim) is not bool:
        raise Unfusable
    axes = _axes(x, dim)
    return x.trace.make(_folded_node(fold, x.node, axes, keepdim), x.kind)


def _sum(x: Node, axes: Shape) -> Node:
    return ir.fold("sum", x, axes)


def _mean(x: Node, axes: Shape) -> Node:
    return _sum(x, axes) / math.prod(x.shape[axis] for axis in axes)


def _length(x: Node, axes: Shape) -> Node:
    return root_flat_at_zero(_sum(x * x, axes))


def _shifted(x: Node, axes: Shape) -> Node:
    return x - apply("detach", ir.fold("max", x, axes))


_NORMS: dict[Any, Fold] = {
    **dict.fromkeys((2, None, "fro"), _length),
    1: lambda x, axes: _sum(apply("abs", x), axes),
}

for _name, _fold in {
    "sum": _sum,
    "mean": _mean,
    "amax": lambda x, axes: ir.fold("max", x, axes),
    "amin": lambda x, axes: ir.fold("min", x, axes),
}.items():
    rule(_name)(
        lambda input, dim=None, keepdim=False, *, dtype=None, fold=_fold: _folded(
            fold, input, dim, keepdim, dtype
        )
    )


def _norm(
    input: Any, p: Any = 2, dim: Any = None, keepdim: bool = False, out: Any = None, dtype: Any = None
) -> StandIn:
    if p not in _NORMS or out is not None:
        raise Unfusable
    return _folded(_NORMS[p], input, dim, keepdim, dtype)


def _vector_norm(x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False) -> StandIn:
    return _norm(x, ord, dim, keepdim)


method(
    "norm", lambda input, p=2, dim=None, keepdim=False, dtype=None: _norm(input, p, dim, keepdim, None, dtype)
)
RULES[torch.norm] = _norm
RULES[torch.linalg.vector_norm] = _vector_norm
# Over two axes it would be a matrix norm.
RULES[torch.linalg.norm] = lambda A, ord=None, dim=None, keepdim=False: _norm(A, ord, (dim,), keepdim)


@rule("normalize")
def _normalize(input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Any = None) -> Any:
    return input / _norm(input, p, dim, True, out).clamp_min(eps)


@rule("cosine_similarity")
def _cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    if floating(x1).shape != x2.shape:
        raise Unfusable

    def unit(x: Any) -> Any:
        # Torch raises a short length to `eps` without telling autograd.
        length = torch.linalg.vector_norm(x, dim=dim, keepdim=True)
        return x / (length + (length.clamp_min(eps) - length).detach())

    return (unit(x1) * unit(x2)).sum(dim)


@rule("vecdot")
def _vecdot(x: Any, y: Any, *, dim: int = -1) -> Any:
    return (x * y).sum(dim)


@rule("softmax")
def _softmax(input: Any, dim: int, _stacklevel: int = 3, dtype: Any = None) -> StandIn:
    if dtype is not None or type(_stacklevel) is not int:
        raise Unfusable
    axes = _axes(input, dim)
    weight = apply("exp", _shifted(input.node, axes))
    return input.trace.make(weight * (1 / _sum(weight, axes)), input.kind)


@rule("log_softmax")
def _log_softmax(input: Any, dim: int, _stacklevel: int = 3, dtype: Any = None) -> StandIn:
    if dtype is not None or type(_stacklevel) is not int:
        raise Unfusable
    axes = _axes(input, dim)
    shifted = _shifted(input.node, axes)
    return input.trace.make(shifted - apply("log", _sum(apply("exp", shifted), axes)), input.kind)


@rule("layer_norm")
def _layer_norm(
    input: Any, normalized_shape: Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> StandIn:
    shape = tuple(normalized_shape)
    axes = _axes(input, list(range(-len(shape), 0)))
    if input.node.shape[axes[0] :] != shape or any(
        t is not None and t.shape != shape for t in (weight, bias)
    ):
        raise Unfusable

    def build(x: Node, eps: Node) -> Node:
        centred = x - _mean(x, axes)
        result = centred * (1 / apply("sqrt", _mean(centred * centred, axes) + eps))
        result = result if weight is None else result * shared(input.trace, weight)
        return result if bias is None else result + shared(input.trace, bias)

    return pointwise(build, input, eps)
