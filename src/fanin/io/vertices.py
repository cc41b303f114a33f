"""A set of vertices, and the search for the ids that other files name."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from fanin.io import names
from fanin.io.ids import IdIndex, in_digits, why_unusable
from fanin.io.sources import Source
from fanin.io.tables.coded import Coded, as_objects, counting
from fanin.io.tables.numbers import integer_readings, whole_number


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
    def _index(self) -> IdIndex:
        return IdIndex(self.ids)

    def has(self, text: str) -> bool:
        return bool(self.find([text])[0] >= 0)

    def find(self, texts: Sequence[str]) -> np.ndarray:
        """Each id's position, or -1. Where vertices are numbered rows, 3.0 and 003 are row 3."""
        found = self._index.find(texts)
        if self.closed_by and len(unknown := np.flatnonzero(found < 0)):
            numbers = [whole_number(texts[row]) for row in unknown.tolist()]
            found[unknown] = self._index.find_as_spelled(["" if n is None else str(n) for n in numbers])
        return found

    def reconciled(self, ids: Coded) -> Coded:
        """Another file's ids. If it spells the graph's numbers in another way, both change to digits."""
        if self.closed_by:  # its order is that of a file's rows
            return ids
        as_spelled = self._index.find_as_spelled(ids.texts)
        if as_spelled.min() >= 0 or np.array_equal(as_spelled, self._index.find(ids.texts)):
            return ids
        self._become_ordered(in_digits(self.ids) or [])
        return ids.renamed(in_digits(ids.texts) or [])

    def why_unknown(self, text: str) -> str:
        if reason := why_unusable(text):
            return reason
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
        self._become_ordered([*self.ids.tolist(), *texts])

    def number_by_rows(self, source: Source, count: int, listed: Sequence[str] | None = None) -> None:
        """Make the vertices the rows of a file that has no ids. `listed` is a table's ids, in its order."""
        if self.closed_by:
            if count != len(self):
                raise ValueError(
                    f"{source}: has {count:,} rows, but {self.closed_by} has {len(self):,} vertices"
                )
            return
        rows = [whole_number(text) for text in in_digits(self.ids) or self.ids]
        is_row = np.array([row is not None and 0 <= row < count for row in rows], bool)
        if is_row.all():
            self._become(counting(count), np.array(rows, np.int64))
        elif listed is not None and len(listed) == count and set(listed) >= set(self.ids.tolist()):
            position_of = {text: position for position, text in enumerate(listed)}
            self._become(as_objects(listed), np.array([position_of[text] for text in self.ids.tolist()]))
        elif len(rows) == count and set(rows) == set(range(1, count + 1)):
            self._become(counting(count, 1), np.array(rows, np.int64) - 1)
        else:
            vertex = int(is_row.argmin())
            problem = _no_such_row(self.ids[vertex], source.file_name, 0, count - 1)
            advice = (
                "" if rows[vertex] is not None else "; for other ids, list them in its order in nodes.csv"
            )
            raise ValueError(f"{self._locate(vertex)} {problem}{advice}")
        self.closed_by = source.file_name

    def _become_ordered(self, texts: list[str]) -> None:
        """`texts` starts with an id for each present vertex."""
        ordered = Coded(texts, np.arange(len(self))).in_numeric_order()
        self._become(as_objects(ordered.texts), ordered.codes)

    def _become(self, ids: np.ndarray, new_positions: np.ndarray) -> None:
        self.ids = ids
        if self.moved is not None or not np.array_equal(new_positions, np.arange(len(new_positions))):
            self.moved = new_positions if self.moved is None else new_positions[self.moved]
        for cached in ("_index", "_by_loose_spelling"):
            self.__dict__.pop(cached, None)


def _no_such_row(text: str, file: str, first: int, last: int) -> str:
    hint = " (do the ids count from 1?)" if first == 0 and whole_number(text) == last + 1 else ""
    return f"{text!r} is not a row of {file}; ids run from {first} to {last}{hint}"


def _loose(text: str) -> str:
    """The same for every spelling of a number, and for a name in any letter case and spacing."""
    if (number := whole_number(text)) is not None:
        return str(number)
    return max(integer_readings(text).values(), key=len, default=re.sub(r"\s+", " ", names.folded(text)))
