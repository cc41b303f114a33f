"""Torch's elementwise functions, in terms of the IR's operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fanin.program import ir
from fanin.program.ir import EDGE, SHARED, Node, apply, where
from fanin.program.tracing.operands import broadcast_nodes, lead_of, promoted
from fanin.program.tracing.standin import (
    RULES,
    StandIn,
    Unfusable,
    floating,
    function,
    method,
    overwrite,
    rule,
    standing,
)

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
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


def _unary(build: Callable[[Node], Node], *names: str, takes_inplace: bool = False) -> None:
    build = ir.cached(build)

    def handler(input: Any) -> StandIn:
        return floating(input).trace.make(build(input.node), input.kind)

    rule(*names)(handler)
    if takes_inplace:
        RULES[getattr(F, names[0])] = lambda input, inplace=False: (
            overwrite(input, handler(input)) if inplace else handler(input)
        )


def _tensors(*operands: Any) -> tuple[Any, ...]:
    if not all(isinstance(operand, Tensor) for operand in operands):
        raise Unfusable
    return operands


def _numbers(*settings: Any) -> tuple[Any, ...]:
    if any(isinstance(setting, Tensor) for setting in settings):
        raise Unfusable
    return settings


def _subtract(input: Any, other: Any) -> StandIn:
    result = pointwise(_op("sub"), input, other)
    if any(x is True or x is False or getattr(x, "dtype", None) is torch.bool for x in (input, other)):
        raise Unfusable
    return result


def _binary(build: Callable[[Node, Node], Node], *names: str) -> None:
    rule(*names)(lambda input, other: pointwise(build, input, other))


def _op(name: str) -> Callable[..., Node]:
    return functools.partial(apply, name)


def _activation(build: Callable[..., Node], inplace: bool, input: Any, *settings: Any) -> StandIn:
    result = pointwise(build, floating(input), *_numbers(*settings))
    return overwrite(input, result) if inplace else result


def _softplus(x: Node) -> Node:
    return where(x > 20, x, apply("log1p", apply("exp", where(x > 20, 0.0, x))))


def _elu(x: Node, alpha: ir.Operand, scaled: Node) -> Node:
    return where(x > 0, x, apply("expm1", where(x > 0, 0.0, scaled)) * alpha)


def _is(value: Node) -> Node:
    return apply("ne", value, 0.0)


for _name in (
    *("floor", "ceil", "round", "trunc", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf"),
    *("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan"),
):
    _unary(_op(_name), _name)
_unary(_op("abs"), "abs", "__abs__", "absolute")
_unary(_op("sigmoid"), "sigmoid", "expit")
_unary(_op("relu"), "relu", takes_inplace=True)
_unary(lambda x: -x, "neg", "negative", "__neg__")
_unary(lambda x: x * x, "square")
_unary(lambda x: 1 / x, "reciprocal")
_unary(lambda x: 1 / apply("sqrt", x), "rsqrt")
_unary(lambda x: (x > 0) - (x < 0) + apply("floor", where(x < x, x, 0.0)), "sign", "sgn")
_unary(lambda x: apply("log", x) * (1 / math.log(2)), "log2")
_unary(lambda x: apply("log", x) * (1 / math.log(10)), "log10")
_unary(lambda x: x * apply("sigmoid", x), "silu", takes_inplace=True)
_unary(lambda x: x * apply("tanh", _softplus(x)), "mish", takes_inplace=True)
_unary(lambda x: -_softplus(-x), "logsigmoid")
_unary(lambda x: x / (apply("abs", x) + 1), "softsign")
_unary(lambda x: _elu(x, _SELU_ALPHA, x) * _SELU_SCALE, "selu", takes_inplace=True)
_unary(lambda x: where(x <= 0, 0.0, where(x >= 6, 6.0, x)), "relu6", takes_inplace=True)

_binary(_op("add"), "__add__")
_binary(lambda a, b: b + a, "__radd__")
rule("__sub__")(_subtract)
rule("__rsub__", "rsub")(lambda input, other: _subtract(other, input))
_binary(_op("mul"), "mul", "multiply", "__mul__")
_binary(lambda a, b: b * a, "__rmul__")
_binary(_op("div"), "div", "divide", "true_divide", "__truediv__")
_binary(lambda a, b: b / a, "__rtruediv__")
_binary(lambda a, b: apply("pow", b, a), "__rpow__")
rule("atan2")(lambda input, other: pointwise(_op("atan2"), *_tensors(input, other)))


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
    _comparison(_op(_name), _name)
_comparison(lambda a, b: a > b, "gt")
_comparison(lambda a, b: a >= b, "ge")


def _predicate(build: Callable[..., Node], name: str) -> None:
    rule(name)(lambda *operands: pointwise(build, *_tensors(*operands), result=torch.bool))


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


_on_truths(_op("mul"), "__and__")
_on_truths(_op("maximum"), "__or__")
_on_truths(lambda a: 1 - a, "__invert__")


def _extreme(op: str, *names: str) -> None:
    rule(*names)(lambda input, other: pointwise(_op(op), *_tensors(input, other)))


_extreme("maximum", "maximum", "max")
_extreme("minimum", "minimum", "min")


@rule("add")
def _add(input: Any, other: Any, *, alpha: float = 1) -> StandIn:
    if _numbers(alpha) == (1,):
        return pointwise(_op("add"), input, other)
    return pointwise(lambda a, b, c: a + b * c, floating(input), other, alpha)


@rule("sub", "subtract")
def _sub(input: Any, other: Any, *, alpha: float = 1) -> StandIn:
    return _subtract(input, other) if _numbers(alpha) == (1,) else _add(input, other, alpha=-alpha)


@rule("addcmul")
def _addcmul(input: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> StandIn:
    return pointwise(lambda a, b, c, d: a + b * c * d, *_tensors(input, tensor1, tensor2), *_numbers(value))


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
    return pointwise(_op("pow"), input, exponent)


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


@rule("hardtanh")
def _hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> StandIn:
    if _numbers(min_val) > _numbers(max_val):
        raise Unfusable
    return _activation(
        lambda x, a, b: where(x <= a, a, where(x >= b, b, x)), inplace, input, min_val, max_val
    )


@rule("leaky_relu")
def _leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> StandIn:
    return _activation(_op("leaky_relu"), inplace, input, negative_slope)


@rule("prelu")
def _prelu(input: Any, weight: Tensor) -> StandIn:
    rank = len(standing(input).node.shape)
    if not rank or weight.shape not in ((1,), input.node.shape[:1]) or weight.dtype != input.kind:
        raise Unfusable
    return pointwise(_op("leaky_relu"), input, weight.reshape(-1, *[1] * (rank - 1)))


@rule("elu")
def _elu_rule(input: Any, alpha: float = 1.0, inplace: bool = False) -> StandIn:
    return _activation(lambda x, a: _elu(x, a, x), inplace, input, alpha)


@rule("celu")
def _celu(input: Any, alpha: float = 1.0, inplace: bool = False) -> StandIn:
    if _numbers(alpha) == (0,):
        raise Unfusable
    return _activation(lambda x, a: _elu(x, a, x / a), inplace, input, alpha)


@rule("softplus")
def _softplus_rule(input: Any, beta: float = 1.0, threshold: float = 20.0) -> StandIn:
    if threshold != 20:
        raise Unfusable
    return (
        pointwise(_softplus, input)
        if beta == 1
        else pointwise(lambda x, b: _softplus(x * b) / b, input, beta)
    )


@rule("gelu")
def _gelu(input: Any, approximate: str = "none") -> StandIn:
    if approximate == "none":
        return pointwise(lambda x: x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1), input)
    if approximate != "tanh":
        raise Unfusable
    return pointwise(
        lambda x: x * apply("sigmoid", (x + x * x * x * 0.044715) * math.sqrt(8 / math.pi)), input
    )


@rule("dropout")
def _dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> StandIn:
    if 0 <= p <= 1 and (p == 0 or not training):
        return input
    if not 0 < p <= 1 or floating(input).node.domain != EDGE:
        raise Unfusable
    seed = input.trace.load(torch.randint(1 << 62, (), device=input.device), SHARED)
    draw = ir.random(seed, input.node.shape)
    return _activation(
        lambda x, p, gain: x * where(draw < p, 0.0, gain), inplace, input, p, 1 / (1 - p) if p < 1 else 0
    )
