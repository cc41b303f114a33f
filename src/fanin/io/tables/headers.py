"""Telling a header from a row of data."""

import re
from collections.abc import Callable, Sequence

from fanin.io import names
from fanin.io.tables.numbers import is_missing, is_number

Row = list[str]
IsId = Callable[[str], bool]

_ROWS_THAT_SHOW_A_PATTERN = 5
_WORDS = re.compile(r"[^\W\d]+([ .-][^\W\d]+)*")


def is_header(row: Row, below: Sequence[Row], is_id: IsId | None = None) -> bool:
    """Whether a row that fits the table heads it. `is_id` knows the vertices, if the table is about them."""
    below = [other for other in below if other != row and len(other) >= len(row)]
    usual = names.count_usual(row)
    if any(map(is_number, row)):
        # pandas numbers the columns that have no name.
        numbered = [cell for cell in row if is_number(cell)]
        counts_up = numbered == list(map(str, range(len(numbered))))
        if row[0] == "" and counts_up and below and all(other[0] for other in below):
            return True
        if not is_number(row[0]) and (names.matches(row[:1], "id") or (usual and counts_up and len(row) > 2)):
            return True
        return len(numbered) > 1 and counts_up and _heads_ids(row, below, is_id)
    # A vertex may well be called "id" or "node".
    if names.matches(row[:1], "id") and len(row) > 1 and _heads_own_row(row, below, is_id):
        return True
    if all(map(is_missing, row)) or (is_id and is_id(row[0])):
        return False
    if _heads_ids(row, below, is_id):
        return True
    if any(cell and cell in other for other in below for cell in row):
        return False
    columns = [[other[column] for other in below if other[column]] for column in range(len(row))]
    return bool(usual) or _are_names(row, below) or any(map(_stands_out, row, columns))


def _heads_own_row(row: Row, below: Sequence[Row], is_id: IsId | None) -> bool:
    """Whether it has a word above numbers, or the vertex that it would be about has another row."""
    if below and all(is_number(other[1]) for other in below):
        return not is_missing(row[1])
    return (
        is_id is not None
        and any(other[0] == row[0] for other in below)
        and all(row[1] != other[1] for other in below)
    )


def _heads_ids(row: Row, below: Sequence[Row], is_id: IsId | None) -> bool:
    """Whether it has a word where the rows below have vertices, and shares no word with them."""
    if is_id is None or not (ids := [sum(is_id(o[c]) for o in below[:20]) for c in range(min(len(row), 4))]):
        return False
    cell = row[ids.index(max(ids))]
    if not max(ids) or is_number(cell) or is_id(cell):
        return False
    return not any(word in other for other in below for word in row if word and not is_number(word))


def _are_names(row: Row, below: Sequence[Row]) -> bool:
    """Words such as "person", or one word twice as in "gene_a" and "gene_b"."""
    keys = [names.simplified(cell) for cell in row[:2]]
    if all(re.sub(r"(id|name|s|\d)$", "", key) in names.COMMON or key in names.COMMON for key in keys):
        stem = keys[0].rstrip("0123456789")
    elif len(keys) == 2 and len(keys[0]) > 3 and (keys[0][-1], keys[1]) in _twins(keys[0][:-1]):
        stem = keys[0][:-1]
    else:
        return False
    return not any(names.simplified(cell).startswith(stem) for other in below for cell in other[:2])


def _twins(stem: str) -> list[tuple[str, str]]:
    return [("1", f"{stem}2"), ("a", f"{stem}b")]


def _stands_out(cell: str, column: list[str]) -> bool:
    """A word above numbers, or above codes that all have digits."""
    column = [other for other in column if not is_missing(other)]
    if not column or is_missing(cell):
        return False
    if all(map(is_number, column)):
        return True
    has_digits = all(re.search(r"\d", other) for other in column)
    return has_digits and len(column) >= _ROWS_THAT_SHOW_A_PATTERN and bool(_WORDS.fullmatch(cell))
