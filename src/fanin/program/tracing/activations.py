"""Torch's activation functions and dropout, in terms of the IR's operations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fanin.graph.edge_positions import renaming
from fanin.graph.shard import Shard
from fanin.program import ir
from fanin.program.ir import EDGE, SHARED, Node, apply, where
from fanin.program.tracing.pointwise import only_numbers, operation, pointwise, unary
from fanin.program.tracing.standin import (
    StandIn,
    Unfusable,
    floating,
    overwrite,
    rule,
    standing,
)

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _activation(build: Callable[..., Node], inplace: bool, input: Any, *settings: Any) -> StandIn:
    result = pointwise(build, floating(input), *only_numbers(*settings))
    return overwrite(input, result) if inplace else result


def _softplus(x: Node) -> Node:
    return where(x > 20, x, apply("log1p", apply("exp", where(x > 20, 0.0, x))))


def _elu(x: Node, alpha: ir.Operand, scaled: Node) -> Node:
    return where(x > 0, x, apply("expm1", where(x > 0, 0.0, scaled)) * alpha)


unary(operation("sigmoid"), "sigmoid", "expit")
unary(operation("relu"), "relu", takes_inplace=True)
unary(lambda x: x * apply("sigmoid", x), "silu", takes_inplace=True)
unary(lambda x: x * apply("tanh", _softplus(x)), "mish", takes_inplace=True)
unary(lambda x: -_softplus(-x), "logsigmoid")
unary(lambda x: x / (apply("abs", x) + 1), "softsign")
unary(lambda x: _elu(x, _SELU_ALPHA, x) * _SELU_SCALE, "selu", takes_inplace=True)
unary(lambda x: where(x <= 0, 0.0, where(x >= 6, 6.0, x)), "relu6", takes_inplace=True)


@rule("hardtanh")
def _hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> StandIn:
    if only_numbers(min_val) > only_numbers(max_val):
        raise Unfusable
    return _activation(
        lambda x, a, b: where(x <= a, a, where(x >= b, b, x)), inplace, input, min_val, max_val
    )


@rule("leaky_relu")
def _leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> StandIn:
    return _activation(operation("leaky_relu"), inplace, input, negative_slope)


@rule("prelu")
def _prelu(input: Any, weight: Tensor) -> StandIn:
    rank = len(standing(input).node.shape)
    if not rank or weight.shape not in ((1,), input.node.shape[:1]) or weight.dtype != input.kind:
        raise Unfusable
    return pointwise(operation("leaky_relu"), input, weight.reshape(-1, *[1] * (rank - 1)))


@rule("elu")
def _elu_rule(input: Any, alpha: float = 1.0, inplace: bool = False) -> StandIn:
    return _activation(lambda x, a: _elu(x, a, x), inplace, input, alpha)


@rule("celu")
def _celu(input: Any, alpha: float = 1.0, inplace: bool = False) -> StandIn:
    if only_numbers(alpha) == (0,):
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
    key, graph = torch.randint(1 << 62, (), device=input.device), input.trace.extent._graph
    # The hash starts from the seed xor the edge's position, so a shard drops what the whole graph would.
    seed = input.trace.load(*((key ^ renaming(graph), EDGE) if isinstance(graph, Shard) else (key, SHARED)))
    draw = ir.random(seed, input.node.shape)
    return _activation(
        lambda x, p, gain: x * where(draw < p, 0.0, gain), inplace, input, p, 1 / (1 - p) if p < 1 else 0
    )
