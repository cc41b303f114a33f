"""Matching ids between files. They are text, but a spreadsheet or pandas may have written 1300 as 1,300.0."""

import itertools
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fanin.io.tables.coded import Coded, appearance, joined
from fanin.io.tables.numbers import integer_readings, is_rounded

Ids = Sequence[str] | np.ndarray


class IdIndex:
    """Finds ids by their text or, where both sides have only whole numbers, by their value."""

    def __init__(self, ids: Ids) -> None:
        self._ids = list(ids)
        self._position_of = dict(zip(map(appearance, self._ids), itertools.count()))

    @cached_property
    def _position_of_digits(self) -> dict[str, int]:
        digits = in_digits(self._ids)
        return self._position_of if digits == self._ids else dict(zip(digits or (), itertools.count()))

    def find(self, texts: Ids) -> np.ndarray:
        """Each one's position, or -1."""
        found = self.find_as_spelled(texts)
        if (found < 0).any() and (digits := in_digits(texts)):
            return np.where(found < 0, _positions(self._position_of_digits, digits), found)
        return found

    def find_as_spelled(self, texts: Ids) -> np.ndarray:
        return _positions(self._position_of, [*map(appearance, texts)])


def _positions(position_of: dict[str, int], keys: list[str]) -> np.ndarray:
    return np.fromiter(map(position_of.get, keys, itertools.repeat(-1)), np.int64, len(keys))


def in_digits(texts: Ids) -> list[str] | None:
    """Each id in plain digits, if they are whole numbers in one notation and no two have the same value."""
    if all(map(re.compile("[0-9]+").fullmatch, texts)):
        return list(texts)
    each = list(itertools.takewhile(bool, map(integer_readings, texts)))
    if len(each) < len(texts):
        return None
    ways = {tuple(own[mark] for own in each) for mark in ".," if all(mark in own for own in each)}
    if len(ways) > 1 and any(map(str.isdigit, texts)):
        # Beside 5, 1.000 is a thousand: a format with three decimals would have given 5.000.
        ways = {max(ways, key=lambda way: sum(map(len, way)))}
    if len(ways) != 1:
        return None
    digits = list(ways.pop())
    return digits if len(set(digits)) == len(set(texts)) else None


def joined_ids(parts: Sequence[Coded]) -> Coded:
    """Several files' ids as one set, in digits if the files spell a number in different ways."""
    ids = joined(parts).merging_lookalikes().in_numeric_order()
    if ids.is_numeric or not all(digits := [in_digits(part.texts) for part in parts]):
        return ids
    plain = joined([part.renamed(own or ()) for part, own in zip(parts, digits, strict=True)])
    return plain.in_numeric_order() if len(plain.texts) < len(ids.texts) else ids


def why_unusable(text: str) -> str | None:
    """What keeps an id that has been through a spreadsheet from being matched by its value."""
    advice = "save the column as text, or as plain digits"
    if is_rounded(text):
        return f"{text!r} is a long id that has been rounded, so that it may stand for several; {advice}"
    if len(values := sorted(set(integer_readings(text).values()), key=len)) > 1:
        return f"{text!r} could be the id {values[0]} or {values[1]}; {advice}"
    return None
