"""The expressions of a kernel. Each is a block with one dimension for each axis that it depends on.

Terms are interned, so a value that is asked for twice is computed once.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from fanin.program.elementwise import OPERATIONS


class Axis(NamedTuple):
    """A run of features. `ordinal` tells apart the axes of one size."""

    size: int
    ordinal: int


# The rows that a program works on together, and the edges of each that one turn of a loop takes.
EDGES, ROWS = Axis(0, 0), Axis(0, 1)


class Term:
    """`op` is source text with a field for each operand, or one of these:

    - "given": the variable `attr`, which the loops around the term set.
    - "lanes": the positions along the axis `attr`.
    - "fold": the sum, max or min along an axis; `attr` is (kind, axis). The kind "pairs" is a sum in a fixed
      order, where Triton's own order follows the layout that it picks for each kernel.
    - "reduce": the sum, max or min, by `attr`, over a row's edges.
    - "weighted": the sum over a row's edges of `args[0] * exp(score - peak)`, where the peak, `args[1]`, is
      the max of the scores. One loop makes both.
    """

    __slots__ = ("__weakref__", "args", "attr", "axes", "loops_before", "op")

    def __init__(self, op: str, args: tuple[Term, ...], attr: Any, axes: frozenset[Axis]) -> None:
        self.op, self.args, self.attr, self.axes = op, args, attr, axes
        self.loops_before: int = max((arg.loops_before for arg in args), default=0) + (op == "reduce")

    @property
    def features(self) -> list[Axis]:
        return sorted(self.axes - {EDGES, ROWS})

    @property
    def is_reduction(self) -> bool:
        return self.op in ("reduce", "weighted")


_interned: weakref.WeakValueDictionary[Any, Term] = weakref.WeakValueDictionary()


def term(op: str, *args: Term, attr: Any = None, axes: Iterable[Axis] | None = None) -> Term:
    spanned = frozenset(axes if axes is not None else (axis for arg in args for axis in arg.axes))
    key = (op, tuple(map(id, args)), attr, spanned)
    return _interned.get(key) or _interned.setdefault(key, Term(op, args, attr, spanned))


def rebuild(old: Term, args: Iterable[Term]) -> Term:
    """The same operation on other operands with the same axes."""
    return term(old.op, *args, attr=old.attr, axes=old.axes)


def given(name: str, *axes: Axis) -> Term:
    return term("given", attr=name, axes=axes)


JOB, ROW, IS_ROW, LENGTH = (given(name, ROWS) for name in ("job", "row", "is_row", "length"))
POSITION, IS_EDGE = given("position", EDGES, ROWS), given("is_edge", EDGES, ROWS)


def lanes(axis: Axis) -> Term:
    return term("lanes", attr=axis, axes=[axis])


def is_padded(axis: Axis) -> bool:
    return axis.size & (axis.size - 1) != 0


def is_inside(axis: Axis) -> Term:
    return term(f"{{0}} < {axis.size}", lanes(axis))


def both(conditions: list[Term]) -> Term:
    return functools.reduce(lambda left, right: term("{0} & {1}", left, right), conditions)


def apply(name: str, *args: Term) -> Term:
    return term(OPERATIONS[name].triton, *args)


def is_operation(value: Term, name: str) -> bool:
    return value.op == OPERATIONS[name].triton


def choose(condition: Term, yes: Term, no: Term) -> Term:
    return term("tl.where({0}, {1}, {2})", condition, yes, no)


def literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def constant(value: float) -> Term:
    # Triton turns a literal -0.0 into 0.0.
    is_negative_zero = value == 0 and math.copysign(1, value) < 0
    return term(f"tl.full((), {literal(value)}, real)" + " * -1" * is_negative_zero)


def reduce(kind: str, message: Term) -> Term:
    return term("reduce", message, attr=kind, axes=message.axes - {EDGES} | {ROWS})


def weighted(message: Term, peak: Term) -> Term:
    return term("weighted", message, peak, attr="sum", axes=message.axes - {EDGES} | peak.axes)


def unless_alone(value: Term) -> Term:
    """Zero for a row without edges."""
    return choose(term("{0} > 0", LENGTH), value, constant(0.0))


def widened(value: Term, dtype: torch.dtype | None) -> Term:
    """From the type of a buffer to the one that the kernel computes in."""
    text = "from_bfloat16({0})" if dtype == torch.bfloat16 else "{0}"
    return term(f"{text}.to(real)", value, attr="widened")


def rounded(value: Term, dtype: torch.dtype) -> Term:
    """In the type of a buffer. As in torch, a double reaches half precision through single."""
    if dtype == torch.bfloat16:
        return term("to_bfloat16({0}.to(tl.float32))", value)
    if dtype == torch.float16:
        return term("{0}.to(tl.float32).to(tl.float16)", value)
    name = "int1" if dtype == torch.bool else str(dtype).removeprefix("torch.")
    return term(f"{{0}}.to(tl.{name})", value)
