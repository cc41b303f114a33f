"""A set of vertices, and the search for the ids that other files name."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from fanin.io import names
from fanin.io.sources import Source
from fanin.io.tables.coded import Coded, appearance, as_objects, counting
from fanin.io.tables.numbers import whole_number


class Vertices:
    """It starts as the graph's own, and other files may add to it or reorder it.

    Args:
        ids: the graph's.
        closed_by: the file that fixes how many there are, if one does.
        locate: where the graph first mentions one of its vertices, and in which role.
    """

    def __init__(self, ids: np.ndarray, closed_by: str | None, locate: Callable[[int], str]) -> None:
        self.ids, self.closed_by, self._locate = ids, closed_by, locate
        self.moved: np.ndarray | None = None
        """Where each of the graph's vertices is now, unless all are where they were."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _position_of(self) -> dict[str, int]:
        return dict(zip(map(appearance, self.ids.tolist()), range(len(self)), strict=True))

    def has(self, text: str) -> bool:
        return bool(self.find([text])[0] >= 0)

    def find(self, texts: Sequence[str]) -> np.ndarray:
        """Each id's position, or -1. Where vertices are numbered rows, 3.0 and 003 are row 3."""
        positions = map(self._position_of.get, map(appearance, texts), itertools.repeat(-1))
        found = np.fromiter(positions, np.int64, len(texts))
        if self.closed_by:
            for unknown in np.flatnonzero(found < 0).tolist():
                if (number := whole_number(texts[unknown])) is not None:
                    found[unknown] = self._position_of.get(str(number), -1)
        return found

    def why_unknown(self, text: str) -> str:
        if self.closed_by and len(self) and self.ids[0] in ("0", "1") and self.ids[-1].isdigit():
            return _no_such_row(text, self.closed_by, int(self.ids[0]), int(self.ids[-1]))
        if (similar := self.similar(text)) is not None:
            return f"{text!r} is not a vertex of the graph, though {similar!r} is; ids must be spelled alike"
        advice = "; to add vertices that have no edges, list them in nodes.csv or in a table of --features"
        return f"{text!r} is not a vertex of the graph{'' if self.closed_by else advice}"

    def similar(self, text: str) -> str | None:
        """An id that a spreadsheet or a typist could have turned into this one."""
        return self._by_loose_spelling.get(_loose(text))

    @cached_property
    def _by_loose_spelling(self) -> dict[str, str]:
        return {_loose(text): text for text in self.ids.tolist()}

    def add(self, texts: Sequence[str]) -> None:
        grown = Coded([*self.ids.tolist(), *texts], np.arange(len(self))).in_numeric_order()
        self._become(as_objects(grown.texts), grown.codes)

    def number_by_rows(self, source: Source, count: int, listed: Sequence[str] | None = None) -> None:
        """Make the vertices the rows of a file that has no ids. `listed` is a table's ids, in its order."""
        if self.closed_by:
            if count != len(self):
                raise ValueError(
                    f"{source}: has {count:,} rows, but {self.closed_by} has {len(self):,} vertices"
                )
            return
        rows = [whole_number(text) for text in self.ids.tolist()]
        is_row = np.array([row is not None and 0 <= row < count for row in rows], bool)
        if is_row.all():
            self._become(counting(count), np.array(rows, np.int64))
        elif listed is not None and len(listed) == count and set(listed) >= set(self.ids.tolist()):
            position_of = {text: position for position, text in enumerate(listed)}
            self._become(as_objects(listed), np.array([position_of[text] for text in self.ids.tolist()]))
        elif not np.array_equal(self.ids, counting(count, 1)):
            vertex = int(is_row.argmin())
            problem = _no_such_row(self.ids[vertex], source.file_name, 0, count - 1)
            advice = (
                "" if rows[vertex] is not None else "; for other ids, list them in its order in nodes.csv"
            )
            raise ValueError(f"{self._locate(vertex)} {problem}{advice}")
        self.closed_by = source.file_name

    def _become(self, ids: np.ndarray, new_positions: np.ndarray) -> None:
        self.ids = ids
        if self.moved is not None or not np.array_equal(new_positions, np.arange(len(new_positions))):
            self.moved = new_positions if self.moved is None else new_positions[self.moved]
        for cached in ("_position_of", "_by_loose_spelling"):
            self.__dict__.pop(cached, None)


def _no_such_row(text: str, file: str, first: int, last: int) -> str:
    hint = " (do the ids count from 1?)" if first == 0 and whole_number(text) == last + 1 else ""
    return f"{text!r} is not a row of {file}; ids run from {first} to {last}{hint}"


def _loose(text: str) -> str:
    number = whole_number(text)
    return re.sub(r"\s+", " ", names.folded(text)) if number is None else str(number)
