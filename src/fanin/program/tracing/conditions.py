"""Torch's comparisons, logic and choices between values, in terms of the IR's operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fanin.program.ir import Node, apply, where
from fanin.program.tracing.operands import promoted
from fanin.program.tracing.pointwise import only_tensors, operation, pointwise
from fanin.program.tracing.standin import (
    StandIn,
    Unfusable,
    floating,
    function,
    method,
    rule,
)


def _is(value: Node) -> Node:
    return apply("ne", value, 0.0)


@functools.lru_cache(maxsize=256)
def _rounded(number: float, dtype: torch.dtype) -> float:
    return torch.tensor(number, dtype=dtype, device="cpu").item()


def _comparison(build: Callable[[Node, Node], Node], name: str) -> None:
    @rule(name, f"__{name}__")
    def handler(input: Any, other: Any) -> StandIn:
        # The program may compute in a wider dtype, where a stored 0.1 would not equal 0.1.
        if isinstance(other, float) and input.dtype.is_floating_point:
            other = _rounded(other, input.dtype)
        return pointwise(build, input, other, result=torch.bool)


for _name in ("lt", "le", "eq", "ne"):
    _comparison(operation(_name), _name)
_comparison(lambda a, b: a > b, "gt")
_comparison(lambda a, b: a >= b, "ge")


def _predicate(build: Callable[..., Node], name: str) -> None:
    rule(name)(lambda *operands: pointwise(build, *only_tensors(*operands), result=torch.bool))


_predicate(lambda a, b: _is(a) * _is(b), "logical_and")
_predicate(lambda a, b: apply("maximum", _is(a), _is(b)), "logical_or")
_predicate(lambda a: apply("eq", a, 0.0), "logical_not")
_predicate(lambda a: apply("ne", a, a), "isnan")
_predicate(lambda a: apply("eq", apply("abs", a), math.inf), "isinf")
_predicate(lambda a: apply("abs", a) < math.inf, "isfinite")


def _on_truths(build: Callable[..., Node], name: str) -> None:
    @rule(name)
    def handler(*operands: Any) -> StandIn:
        if promoted(operands) != torch.bool:
            raise Unfusable
        return pointwise(build, *operands, result=torch.bool)


_on_truths(operation("mul"), "__and__")
_on_truths(operation("maximum"), "__or__")
_on_truths(lambda a: 1 - a, "__invert__")


def _where(condition: Any, input: Any, other: Any) -> StandIn:
    operands = (condition, input, other)
    if not isinstance(condition, Tensor) or condition.dtype != torch.bool:
        raise Unfusable
    return pointwise(where, *operands)


function("where", _where)
method("where", lambda input, condition, other: _where(condition, input, other))


@rule("masked_fill")
def _masked_fill(input: Any, mask: Any, value: Any) -> StandIn:
    result = _where(mask, value, input)
    if result.kind != input.dtype or getattr(value, "ndim", 0):
        raise Unfusable
    return result


@rule("clamp", "clip")
def _clamp(input: Any, min: Any = None, max: Any = None) -> StandIn:
    # Torch's gradient at a bound that is a tensor has more cases than are worth fusing.
    if isinstance(min, Tensor) or isinstance(max, Tensor) or (min is None and max is None):
        raise Unfusable
    if min is not None:
        input = pointwise(lambda x, bound: where(x < bound, bound, x), floating(input), min)
    return (
        input if max is None else pointwise(lambda x, bound: where(x > bound, bound, x), floating(input), max)
    )


rule("clamp_min")(lambda input, min: _clamp(input, min))
rule("clamp_max")(lambda input, max: _clamp(input, None, max))
