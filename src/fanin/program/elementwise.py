"""Every elementwise operation of the IR: its spelling for each back end, and its gradient.

`llvm` is written on `backends.llvm.lanes.Lanes`. `triton` is source text, in which `real` is the type of the
operands. `gradient(g, y, *operands)` gives each operand's share of `g`, the gradient of the result `y`. Truth
values are 0 and 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fanin.program.ir import Node, apply, constant, expand, where


class Operation(NamedTuple):
    torch: Callable[..., torch.Tensor]
    llvm: Callable[..., Any]
    triton: str
    gradient: Callable[..., tuple[Node | None, ...]] | None = None
    # One or two instructions: cheaper to repeat on every edge than to store for every vertex.
    is_cheap: bool = False


def _intrinsic(name: str) -> Callable[..., Any]:
    return lambda a, *others: a.intrinsic(name, *others)


def _truth(compare: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda a, b: compare(a, b).to(a.dtype)


def _flat(g: Node, y: Node, a: Node) -> tuple[Node]:
    return (expand(constant(0.0), g.domain, g.shape),)


def _divide_gradient(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    # A narrow divisor is inverted once instead of dividing every column.
    share = g * (1 / b) if b.size < y.size or b.domain != y.domain else g / b
    return share, -(share * y)


def _power_gradient(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    is_flat = apply("eq", b, 0.0)
    at_zero = apply("eq", a, 0.0) * (b >= 0)
    return where(is_flat, 0.0, g * b * apply("pow", a, b - 1)), where(at_zero, 0.0, g * y * apply("log", a))


def _shared_if_tied(g: Node, a: Node, b: Node) -> tuple[Node, Node]:
    """The gradient of the larger of `a` and `b`."""
    share = where(apply("eq", a, b), g * 0.5, g)
    return where(a < b, 0.0, share), where(b < a, 0.0, share)


def _angle_gradient(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    square = a * a + b * b
    share = g / where(square, square, 1.0)  # so that it is 0 at the origin, as in torch
    return share * b, -(share * a)


def _arcsine_slope(a: Node) -> Node:
    return 1 / apply("sqrt", 1 - a * a)


OPERATIONS: dict[str, Operation] = {
    "add": Operation(torch.add, lambda a, b: a + b, "{0} + {1}", lambda g, y, a, b: (g, g), True),
    "sub": Operation(torch.sub, lambda a, b: a - b, "{0} - {1}", lambda g, y, a, b: (g, -g), True),
    "mul": Operation(torch.mul, lambda a, b: a * b, "{0} * {1}", lambda g, y, a, b: (g * b, g * a), True),
    "div": Operation(torch.div, lambda a, b: a / b, "libdevice.div_rn({0}, {1})", _divide_gradient),
    "detach": Operation(lambda a: a, lambda a: a, "{0}", None, True),
    "lt": Operation(_truth(torch.lt), lambda a, b: (a < b).as_number(a), "({0} < {1}).to(real)", None, True),
    "le": Operation(
        _truth(torch.le), lambda a, b: (a <= b).as_number(a), "({0} <= {1}).to(real)", None, True
    ),
    "eq": Operation(
        _truth(torch.eq), lambda a, b: a.equals(b).as_number(a), "({0} == {1}).to(real)", None, True
    ),
    "ne": Operation(
        _truth(torch.ne), lambda a, b: a.differs(b).as_number(a), "({0} != {1}).to(real)", None, True
    ),
    "where": Operation(
        lambda c, a, b: torch.where(c.bool(), a, b),
        lambda c, a, b: c.differs(0.0).choose(a, b),
        "tl.where({0} != 0, {1}, {2})",
        lambda g, y, c, a, b: (None, where(c, g, 0.0), where(c, 0.0, g)),
        True,
    ),
    "maximum": Operation(
        torch.maximum,
        lambda a, b: a.maximum(b),
        "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
        lambda g, y, a, b: _shared_if_tied(g, a, b),
        True,
    ),
    "minimum": Operation(
        torch.minimum,
        lambda a, b: a.minimum(b),
        "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
        lambda g, y, a, b: _shared_if_tied(g, b, a),
        True,
    ),
    "relu": Operation(
        torch.relu,
        lambda a: (a < 0.0).choose(0.0, a),
        "tl.where({0} < 0, 0.0, {0})",
        lambda g, y, a: (where(a <= 0, 0.0, g),),
        True,
    ),
    "leaky_relu": Operation(
        lambda a, slope: torch.where(a > 0, a, a * slope),
        lambda a, slope: (a > 0.0).choose(a, a * slope),
        "tl.where({0} > 0, {0}, {0} * {1})",
        lambda g, y, a, slope: (g * where(a > 0, 1.0, slope), where(a > 0, 0.0, g * a)),
        True,
    ),
    "abs": Operation(
        torch.abs, _intrinsic("fabs"), "tl.abs({0})", lambda g, y, a: (g * ((a > 0) - (a < 0)),), True
    ),
    "floor": Operation(torch.floor, _intrinsic("floor"), "libdevice.floor({0})", _flat),
    "ceil": Operation(torch.ceil, _intrinsic("ceil"), "libdevice.ceil({0})", _flat),
    "round": Operation(torch.round, _intrinsic("rint"), "libdevice.rint({0})", _flat),
    "trunc": Operation(torch.trunc, _intrinsic("trunc"), "libdevice.trunc({0})", _flat),
    "sqrt": Operation(
        torch.sqrt, _intrinsic("sqrt"), "libdevice.sqrt_rn({0})", lambda g, y, a: (g * (0.5 / y),)
    ),
    "pow": Operation(torch.pow, _intrinsic("pow"), "libdevice.pow({0}, {1})", _power_gradient),
    "exp": Operation(torch.exp, lambda a: a.function("exp"), "libdevice.exp({0})", lambda g, y, a: (g * y,)),
    "expm1": Operation(
        torch.expm1, lambda a: a.function("expm1"), "libdevice.expm1({0})", lambda g, y, a: (g * (y + 1),)
    ),
    "log": Operation(torch.log, lambda a: a.function("log"), "libdevice.log({0})", lambda g, y, a: (g / a,)),
    "log1p": Operation(
        torch.log1p, lambda a: a.function("log1p"), "libdevice.log1p({0})", lambda g, y, a: (g / (a + 1),)
    ),
    "sigmoid": Operation(
        torch.sigmoid,
        lambda a: 1.0 / ((-a).function("exp") + 1.0),
        "libdevice.rcp_rn(libdevice.exp(-{0}) + 1)",
        lambda g, y, a: (g * (y * (1 - y)),),
    ),
    "tanh": Operation(
        torch.tanh, lambda a: a.function("tanh"), "libdevice.tanh({0})", lambda g, y, a: (g * (1 - y * y),)
    ),
    "erf": Operation(
        torch.erf,
        lambda a: a.function("erf"),
        "libdevice.erf({0})",
        lambda g, y, a: (g * (apply("exp", -(a * a)) * (2 / math.sqrt(math.pi))),),
    ),
    "sin": Operation(
        torch.sin, _intrinsic("sin"), "libdevice.sin({0})", lambda g, y, a: (g * apply("cos", a),)
    ),
    "cos": Operation(
        torch.cos, _intrinsic("cos"), "libdevice.cos({0})", lambda g, y, a: (g * -apply("sin", a),)
    ),
    "tan": Operation(torch.tan, _intrinsic("tan"), "libdevice.tan({0})", lambda g, y, a: (g * (1 + y * y),)),
    "sinh": Operation(
        torch.sinh, _intrinsic("sinh"), "libdevice.sinh({0})", lambda g, y, a: (g * apply("cosh", a),)
    ),
    "cosh": Operation(
        torch.cosh, _intrinsic("cosh"), "libdevice.cosh({0})", lambda g, y, a: (g * apply("sinh", a),)
    ),
    "asin": Operation(
        torch.asin, _intrinsic("asin"), "libdevice.asin({0})", lambda g, y, a: (g * _arcsine_slope(a),)
    ),
    "acos": Operation(
        torch.acos, _intrinsic("acos"), "libdevice.acos({0})", lambda g, y, a: (g * -_arcsine_slope(a),)
    ),
    "atan": Operation(
        torch.atan, _intrinsic("atan"), "libdevice.atan({0})", lambda g, y, a: (g / (1 + a * a),)
    ),
    "atan2": Operation(
        torch.atan2,
        _intrinsic("atan2"),
        "libdevice.atan2({0}, {1})",
        _angle_gradient,
    ),
}

# How reductions and folds combine two values, and what they start from.
COMBINE = {"sum": ("add", 0.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}

# The hash behind `random` nodes, the same in every back end: xor-shifts and these odd multipliers.
HASH_STEPS = ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1))
HASH_STRIDE = 0x9E3779B9
