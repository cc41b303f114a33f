"""Matrix products and `einsum`."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import torch
from torch import Tensor

from fanin.program import ir
from fanin.program.ir import EDGE, Node
from fanin.program.tracing.operands import lead_of, rowwise, shared
from fanin.program.tracing.standin import RULES, StandIn, Unfusable, feature_axis, floating, rule

# Multiplications per row up to which a contraction is written out. Per vertex, torch's own is soon better.
_LARGEST_ON_EDGES, _LARGEST_ON_VERTICES = 4096, 256


def _product_dtype(lead: StandIn, *operands: Any) -> torch.dtype:
    if not all(isinstance(operand, Tensor) and operand.dtype.is_floating_point for operand in operands):
        raise Unfusable
    kinds, device = {operand.dtype for operand in operands}, lead.device.type
    if torch.is_autocast_enabled(device) and torch.float64 not in kinds:
        return torch.get_autocast_dtype(device)
    if len(kinds) > 1:
        raise Unfusable
    return kinds.pop()


@rule("linear")
def _linear(input: Any, weight: Any, bias: Any = None) -> StandIn:
    kind = _product_dtype(floating(input), input, weight, *(() if bias is None else (bias,)))
    if weight.dim() != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        raise Unfusable
    node = ir.matmul(input.node, ir.permute(shared(input.trace, weight), (1, 0)), kind)
    return input.trace.make(node if bias is None else node + shared(input.trace, bias), kind)


@rule("matmul", "__matmul__")
def _matmul(input: Any, other: Any) -> StandIn:
    lead = lead_of((input, other))
    kind = _product_dtype(lead, input, other)
    if not input.dim() or not other.dim():
        raise Unfusable
    if input.size(-1) != other.size(-min(other.dim(), 2)):  # `einsum` would broadcast a size of 1
        raise Unfusable
    if input.dim() >= 3 and other.dim() == input.dim():
        batch = "abcdef"[: input.dim() - 2]
        return _einsum(f"{batch}ij,{batch}jk->{batch}ik", input, other)
    if lead is not input or other.dim() not in (1, 2):
        raise Unfusable
    if other.dim() == 1:
        return _einsum("...i,i->...", input, other)
    return lead.trace.make(ir.matmul(lead.node, shared(lead.trace, other), kind), kind)


def _of_rank(rank: int) -> Any:
    def handler(input: Any, mat2: Any) -> StandIn:
        if input.dim() != rank or mat2.dim() != rank:
            raise Unfusable
        return _matmul(input, mat2)

    return handler


rule("mm")(_of_rank(2))
rule("bmm")(_of_rank(3))


def _cross(input: Any, other: Any, dim: int) -> Any:
    if (
        floating(lead_of((input, other))).size(dim) != 3
        or input.shape != other.shape
        or input.dtype != other.dtype
    ):
        raise Unfusable
    feature_axis(dim, input.dim() - 1)
    a, b = input.unbind(dim), other.unbind(dim)
    return torch.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim)


rule("cross")(_cross)
RULES[torch.linalg.cross] = lambda input, other, *, dim=-1: _cross(input, other, dim)


def _subscripts(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with digits in place of an ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if not arrow or any(map(str.isdigit, equation)) or len(terms) != len(ranks):
        raise Unfusable
    hidden = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    digits = "0123456789"[: max(hidden)]
    terms = [term.replace("...", digits[len(digits) - n :]) for term, n in zip(terms, hidden, strict=True)]
    result = result.replace("...", digits)
    is_simple = all(len(set(term)) == len(term) for term in (*terms, result)) and set(result) <= set(
        "".join(terms)
    )
    if not is_simple or not result or list(map(len, terms)) != ranks:
        raise Unfusable
    return terms, result


@rule("einsum")
def _einsum(equation: Any, *operands: Any) -> StandIn:
    if len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = tuple(operands[0])
    if not isinstance(equation, str):
        raise Unfusable
    lead = lead_of(operands)
    kind = _product_dtype(lead, *operands)
    terms, result = _subscripts(equation, [operand.dim() for operand in operands])
    row, kept = result[0], result[1:]
    # Letters stay in the order of the widest operand where they can, since moving an axis costs shuffles.
    by_width = sorted(zip(terms, operands, strict=True), key=lambda pair: -pair[1].dim())
    letters = list(dict.fromkeys("".join(term for term, _ in by_width).replace(row, "")))
    factors: list[Node] = []
    for term, operand in zip(terms, operands, strict=True):
        if row in term[1:]:
            raise Unfusable
        node = rowwise(lead, operand) if term.startswith(row) else shared(lead.trace, operand)
        own = term.removeprefix(row)
        node = ir.permute(node, tuple(own.index(letter) for letter in letters if letter in own))
        sizes = iter(node.shape)
        factors.append(ir.reshape(node, tuple(next(sizes) if letter in own else 1 for letter in letters)))
    node = functools.reduce(operator.mul, factors)
    if not 0 < math.prod(node.shape) <= (_LARGEST_ON_EDGES if node.domain == EDGE else _LARGEST_ON_VERTICES):
        raise Unfusable
    summed = tuple(axis for axis, letter in enumerate(letters) if letter not in kept)
    node = ir.permute(ir.fold("sum", node, summed), (*map(letters.index, kept), *summed))
    return lead.trace.make(ir.reshape(node, node.shape[: len(kept)]), kind)
