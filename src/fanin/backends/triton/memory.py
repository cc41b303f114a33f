"""Loads and stores. Rows are addressed in 64 bits, and every lane that has no element is masked."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import torch

from fanin.backends.triton import terms
from fanin.backends.triton.indices import Index
from fanin.backends.triton.terms import Axis, Term, given, term

_READ = "tl.load({0}, {1}, 0)"
# Values in a vector load, to which a value's place in a shared line is aligned.
_VECTOR = 4


class Place(NamedTuple):
    """Which row of a buffer, and whether there is one. A shared value has neither."""

    row: Term | None = None
    exists: Term | None = None


class Access(NamedTuple):
    """The elements at `index` in one row of the kernel's argument `pointer`."""

    pointer: str
    stride: int
    place: Place
    at: Index

    def _operands(self) -> list[Term]:
        address, (row, exists) = given(self.pointer), self.place
        if row is not None:
            address = term(f"{{0}} + {{1}}.to(tl.int64) * {self.stride}", address, row)
        if self.at != Index():
            address = term("{0} + {1}", address, self.at.as_term(), attr=self.at)
        masks = [terms.is_inside(axis) for axis in sorted(self.at.axes) if terms.is_padded(axis)]
        masks += [exists] if exists else []
        return [address, terms.both(masks)] if masks else [address]

    def read(self) -> Term:
        """In the buffer's own type."""
        operands = self._operands()
        return term(_READ if len(operands) > 1 else "tl.load({0})", *operands)

    def load(self, dtype: torch.dtype | None = None) -> Term:
        return terms.widened(self.read(), dtype)

    def store(self, value: Term) -> Term:
        address, *mask = self._operands()
        return term("tl.store({0}, {1}, {2})" if mask else "tl.store({0}, {1})", address, value, *mask)


def is_read(value: Term) -> bool:
    return value.op == _READ


def is_zero_off_edges(value: Term) -> bool:
    if value.attr == "widened":
        return is_read(value.args[0]) and terms.EDGES in value.axes
    return terms.is_operation(value, "mul") and all(map(is_zero_off_edges, value.args))


def steps_of(every: Iterable[Term]) -> dict[Axis, int]:
    """The most elements that one step along each axis moves any address."""
    steps: dict[Axis, int] = {}
    for index in (value.attr for value in every if isinstance(value.attr, Index)):
        for digit in index.digits:
            if digit.axis:
                steps[digit.axis] = max(steps.get(digit.axis, 0), digit.step)
    return steps


class Line:
    """A temporary buffer in whose rows several terms lie side by side."""

    def __init__(self, pointer: str, values: Iterable[Term]) -> None:
        self.pointer, self.width = pointer, 0
        self.indices: dict[Term, Index] = {}
        for value in values:
            axes = value.features
            index = Index.ravel([Index.along(axis) for axis in axes], [axis.size for axis in axes])
            self.width += -self.width % _VECTOR if index.last + 1 >= _VECTOR else 0
            self.indices[value] = index.shifted(self.width)
            self.width += index.last + 1
        self.width += -self.width % _VECTOR if self.width > _VECTOR else 0

    def access(self, value: Term, place: Place) -> Access:
        return Access(self.pointer, self.width, place, self.indices[value])
