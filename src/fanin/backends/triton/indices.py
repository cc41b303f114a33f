"""Positions in a flattened row, as sums of multiples of a block's axes.

Views only change such sums, so they move no data, and Triton can see which loads are contiguous.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from fanin.backends.triton.terms import Axis, Term, lanes, term


class Digit(NamedTuple):
    """`step * value`, for a value in `range(size)`."""

    step: int
    size: int
    value: Term

    @property
    def axis(self) -> Axis | None:
        return self.value.attr if self.value.op == "lanes" else None


class Refine(Exception):
    """Asks for an axis to become two, the inner of size `at`; or to be cut into the runs around `at`."""

    def __init__(self, axis: Axis, at: int, is_cut: bool) -> None:
        self.axis, self.at, self.is_cut = axis, at, is_cut


class Index(NamedTuple):
    """`start` plus the digits, largest step first."""

    start: int = 0
    digits: tuple[Digit, ...] = ()

    @staticmethod
    def of(start: int, digits: Iterable[Digit]) -> Index:
        kept = (digit for digit in digits if digit.size > 1)
        return Index(start, tuple(sorted(kept, key=lambda digit: -digit.step)))

    @staticmethod
    def along(axis: Axis) -> Index:
        return Index.of(0, [Digit(1, axis.size, lanes(axis))])

    @staticmethod
    def ravel(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        pairs = list(zip(coordinates, steps, strict=True))
        return Index.of(
            sum(index.start * step for index, step in pairs),
            (digit._replace(step=digit.step * step) for index, step in pairs for digit in index.digits),
        )

    @property
    def last(self) -> int:
        return self.start + sum(digit.step * (digit.size - 1) for digit in self.digits)

    @property
    def axes(self) -> set[Axis]:
        return {axis for digit in self.digits for axis in digit.value.axes}

    def shifted(self, by: int) -> Index:
        return Index(self.start + by, self.digits)

    def as_term(self) -> Term:
        parts = [f"{{{i}}}" + f" * {digit.step}" * (digit.step > 1) for i, digit in enumerate(self.digits)]
        if not parts:
            return term(f"tl.full((), {self.start}, tl.int32)")
        text = " + ".join(parts + [str(self.start)] * (self.start != 0))
        return self.digits[0].value if text == "{0}" else term(text, *(d.value for d in self.digits))

    def _computed(self, text: str, size: int) -> Index:
        return Index.of(0, [Digit(1, size, term(text, self.as_term()))])

    def divide(self, divisor: int, free: Collection[Axis]) -> tuple[Index, Index]:
        """The quotient and remainder. Raises `Refine` if a change to a `free` axis would spare a division."""
        whole = [
            digit._replace(step=digit.step // divisor) for digit in self.digits if digit.step % divisor == 0
        ]
        rest = Index.of(self.start % divisor, (digit for digit in self.digits if digit.step % divisor))
        if rest.last < divisor:
            return Index.of(self.start // divisor, whole), rest
        step, size, _ = leading = rest.digits[0]
        if leading.axis in free and divisor % step == 0 and rest.start < step:
            inner = divisor // step
            if leading.axis and inner < size and size % inner == 0:
                raise Refine(leading.axis, inner, is_cut=False)
        carry = rest._computed(f"{{0}} // {divisor}", rest.last // divisor + 1)
        # The two sizes bound each part alone, so a coordinate's `last` may exceed what it ever reaches.
        return Index.of(self.start // divisor, [*whole, *carry.digits]), rest._computed(
            f"{{0}} % {divisor}", divisor
        )

    def unravel(self, shape: Sequence[int], free: Collection[Axis]) -> list[Index]:
        coordinates, rest = [], self
        for size in reversed(shape[1:]):
            rest, coordinate = rest.divide(size, free)
            coordinates.append(coordinate)
        return [rest, *reversed(coordinates)] if shape else []

    def cut_at(self, boundary: int, free: Collection[Axis]) -> None:
        """Raises `Refine` if cutting a `free` axis would put each run on one side of the boundary."""
        step, size, _ = leading = self.digits[0]
        at = -(-(boundary - self.start) // step)
        is_clean = self.last - step * (size - at) < boundary
        if leading.axis and leading.axis in free and 0 < at < size and is_clean:
            raise Refine(leading.axis, at, is_cut=True)

    def within(self, start: int, stop: int) -> Index:
        """Counted from `start`, and held inside the run so that it is safe to read."""
        if start <= self.start and self.last < stop:
            return self.shifted(-start)
        return self._computed(f"tl.minimum(tl.maximum({{0}} - {start}, 0), {stop - start - 1})", stop - start)
