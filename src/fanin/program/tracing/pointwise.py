"""Torch's elementwise arithmetic, in terms of the IR's operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fanin.program import ir
from fanin.program.ir import Node, apply, where
from fanin.program.tracing.operands import broadcast_nodes, lead_of, promoted
from fanin.program.tracing.standin import (
    RULES,
    StandIn,
    Unfusable,
    floating,
    overwrite,
    rule,
)

_LARGEST_MULTIPLIED_POWER = 8


def _are_alike(left: Any, right: Any) -> bool:
    return (
        type(left) is type(right) is StandIn
        and left.trace is right.trace
        and left.kind is right.kind
        and left.kind.is_floating_point
        and len(left.node.shape) == len(right.node.shape)
    )


def pointwise(build: Callable[..., Node], *operands: Any, result: torch.dtype | None = None) -> StandIn:
    if len(operands) == 2 and _are_alike(*operands):  # the commonest case, at a third of the cost
        left, right = operands
        return left.trace.make(build(left.node, right.node), result or left.kind)
    lead, kind = lead_of(operands), promoted(operands)
    if not kind.is_floating_point and not (kind == result == torch.bool):
        raise Unfusable
    return lead.trace.make(build(*broadcast_nodes(lead, operands, kind)), result or kind)


def unary(build: Callable[[Node], Node], *names: str, takes_inplace: bool = False) -> None:
    build = ir.cached(build)

    def handler(input: Any) -> StandIn:
        return floating(input).trace.make(build(input.node), input.kind)

    rule(*names)(handler)
    if takes_inplace:
        RULES[getattr(F, names[0])] = lambda input, inplace=False: (
            overwrite(input, handler(input)) if inplace else handler(input)
        )


def only_tensors(*operands: Any) -> tuple[Any, ...]:
    if not all(isinstance(operand, Tensor) for operand in operands):
        raise Unfusable
    return operands


def only_numbers(*settings: Any) -> tuple[Any, ...]:
    if any(isinstance(setting, Tensor) for setting in settings):
        raise Unfusable
    return settings


def _subtract(input: Any, other: Any) -> StandIn:
    result = pointwise(operation("sub"), input, other)
    if any(x is True or x is False or getattr(x, "dtype", None) is torch.bool for x in (input, other)):
        raise Unfusable
    return result


def _binary(build: Callable[[Node, Node], Node], *names: str) -> None:
    rule(*names)(lambda input, other: pointwise(build, input, other))


def operation(name: str) -> Callable[..., Node]:
    return functools.partial(apply, name)


for _name in (
    *("floor", "ceil", "round", "trunc", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf"),
    *("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan"),
):
    unary(operation(_name), _name)
unary(operation("abs"), "abs", "__abs__", "absolute")
unary(lambda x: -x, "neg", "negative", "__neg__")
unary(lambda x: x * x, "square")
unary(lambda x: 1 / x, "reciprocal")
unary(lambda x: 1 / apply("sqrt", x), "rsqrt")
unary(lambda x: (x > 0) - (x < 0) + apply("floor", where(x < x, x, 0.0)), "sign", "sgn")
unary(lambda x: apply("log", x) * (1 / math.log(2)), "log2")
unary(lambda x: apply("log", x) * (1 / math.log(10)), "log10")

_binary(operation("add"), "__add__")
_binary(lambda a, b: b + a, "__radd__")
rule("__sub__")(_subtract)
rule("__rsub__", "rsub")(lambda input, other: _subtract(other, input))
_binary(operation("mul"), "mul", "multiply", "__mul__")
_binary(lambda a, b: b * a, "__rmul__")
_binary(operation("div"), "div", "divide", "true_divide", "__truediv__")
_binary(lambda a, b: b / a, "__rtruediv__")
_binary(lambda a, b: apply("pow", b, a), "__rpow__")
rule("atan2")(lambda input, other: pointwise(operation("atan2"), *only_tensors(input, other)))


def _extreme(op: str, *names: str) -> None:
    rule(*names)(lambda input, other: pointwise(operation(op), *only_tensors(input, other)))


_extreme("maximum", "maximum", "max")
_extreme("minimum", "minimum", "min")


@rule("add")
def _add(input: Any, other: Any, *, alpha: float = 1) -> StandIn:
    if only_numbers(alpha) == (1,):
        return pointwise(operation("add"), input, other)
    return pointwise(lambda a, b, c: a + b * c, floating(input), other, alpha)


@rule("sub", "subtract")
def _sub(input: Any, other: Any, *, alpha: float = 1) -> StandIn:
    return _subtract(input, other) if only_numbers(alpha) == (1,) else _add(input, other, alpha=-alpha)


@rule("addcmul")
def _addcmul(input: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> StandIn:
    return pointwise(
        lambda a, b, c, d: a + b * c * d, *only_tensors(input, tensor1, tensor2), *only_numbers(value)
    )


@rule("lerp")
def _lerp(input: Any, end: Any, weight: Any) -> StandIn:
    if input.dtype != end.dtype or getattr(weight, "dtype", input.dtype) != input.dtype:
        raise Unfusable
    return pointwise(lambda a, b, w: a + (b - a) * w, input, end, weight)


@ir.cached
def _fixed_power(x: Node, exponent: float) -> Node:
    if exponent < 0:
        return 1 / apply("sqrt", x) if exponent == -0.5 else _fixed_power(1 / x, -exponent)
    if exponent == 0.5:
        return apply("sqrt", x)
    return x if exponent == 1 else _fixed_power(x, exponent // 2) * _fixed_power(x, exponent - exponent // 2)


@rule("pow", "__pow__")
def _pow(input: Any, exponent: Any) -> StandIn:
    if type(exponent) in (int, float) and (
        exponent in (0.5, -0.5, -1, -2) or exponent in range(1, _LARGEST_MULTIPLIED_POWER + 1)
    ):
        return floating(input).trace.make(_fixed_power(input.node, exponent), input.kind)
    return pointwise(operation("pow"), input, exponent)
