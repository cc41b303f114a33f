"""Large text tables, read on several threads with no Python object for any cell.

This is a shortcut: wherever it meets what `scanning` does not know, `TextCells` reads the table instead.
"""

import codecs
import itertools
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch

from fanin.io.tables import scanning
from fanin.io.tables.cells import Cells, Irregular
from fanin.io.tables.coded import Coded, is_dense
from fanin.io.tables.rows import Layout

T = TypeVar("T")

# A block and its cells stay in a core's own cache.
BLOCK_BYTES = 1 << 17
# Each column of a block is a call from Python.
LEAST_BLOCK_BYTES_PER_COLUMN = 1 << 11
# Each thread has its own table of ids, and merging those is serial.
_MOST_THREADS = 8
_PADDING = 16


class _Texts:
    """A growing hash table that numbers texts as they come."""

    def __init__(self) -> None:
        self._slots, self._store = np.zeros(16, np.uint64), np.zeros(2, np.uint64)
        # The seed changes no result. It keeps a file from being made to collide.
        self._state = np.array([0, 1, secrets.randbits(63)])

    def contents(self) -> tuple[np.ndarray, np.ndarray]:
        """Bytes, and the cells among them."""
        return self._store.view(np.uint8), scanning.stored_cells(self._store, self._state[0])

    def codes(self, text: np.ndarray, cells: np.ndarray) -> np.ndarray:
        count, used, _ = self._state.tolist()
        out = np.empty(len(cells), np.int64)
        if (words := used + 2 * len(cells) + len(text) // 8 + 2) > len(self._store):
            self._store, old = np.empty(2 * words, np.uint64), self._store
            self._store[:used] = old[:used]
        if 2 * (count + len(cells)) > len(self._slots):
            self._slots = np.zeros(4 << (count + len(cells)).bit_length(), np.uint64)
            known = self.contents()
            self._state[:2] = 0, 1
            scanning.intern(*known, self._slots, self._store, self._state, np.empty(count, np.int64))
        scanning.intern(text, cells, self._slots, self._store, self._state, out)
        return out

    def absorb(self, other: "_Texts") -> np.ndarray:
        """The codes here of another table's texts."""
        text, cells = other.contents()
        pieces = np.array_split(cells, len(cells) // (1 << 16) + 1) if len(cells) else []
        codes = [self.codes(text[p[0, 0] : p[-1].sum() + 8], p - [p[0, 0], 0]) for p in pieces]
        return np.concatenate([np.zeros(0, np.int64), *codes])


class ScannedCells(Cells):
    def __init__(self, data: Any, layout: Layout) -> None:
        self._data, self._layout = data, layout
        self._bytes = np.frombuffer(data, np.uint8)
        self._bytes.flags.writeable = False
        self._comments = np.isin(np.arange(256), list(layout.comments.encode()))
        start, end = 3 * (data[:3] == codecs.BOM_UTF8), len(data)
        for _ in range(layout.skipped):
            start = self._line_end(start)
        self._is_plain = layout.separator.isascii() and not re.search(rb"\r(?!\n)", data[:start])
        while end > start and data[end - 1] in b"\r\n":
            end -= 1
        count = min(torch.get_num_threads(), _MOST_THREADS)
        cuts = [min(self._line_end(start + (end - start) * part // count), end) for part in range(1, count)]
        self._parts = [part for part in itertools.pairwise([start, *cuts, end]) if part[0] < part[1]]
        lines = _each(
            lambda start, stop: scanning.count_lines(self._bytes[start : stop - 1]) + 1, self._parts
        )
        self._first_rows = np.cumsum([0, *lines]).tolist()

    def integers(self, columns: Sequence[int]) -> np.ndarray | None:
        return (found := self._integers(columns)) and found[0]

    def _integers(self, columns: Sequence[int]) -> tuple[np.ndarray, int] | None:
        """And the largest."""
        largest = [0]

        def fill(_: int, text: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
            for column, own in zip(columns, out, strict=True):
                largest.append(found := scanning.integers(text, cells, self._layout.width, column, own))
                if found == scanning.GAVE_UP:
                    raise _NotIntegers

        try:
            return self._scan(len(columns), np.int64, fill)[0], max(largest)
        except _NotIntegers:
            return None

    def integer_ids(self, columns: Sequence[int]) -> Coded | None:
        if (found := self._integers(columns)) is None:
            return None
        values, largest = found
        pieces = np.array_split(values.reshape(-1), max(len(self._parts), 1))
        if is_dense(largest, values.size):
            is_used = np.zeros(largest + 1, bool)
            _each(scanning.mark, [(piece, is_used) for piece in pieces])
            distinct = np.flatnonzero(is_used)
            tables = [] if is_used.all() else [np.cumsum(is_used) - 1] * len(pieces)
        else:
            texts, tables = _merged(_each(_code_in_place, [(piece,) for piece in pieces]))
            text, cells = texts.contents()
            distinct, rank = np.unique(text.view(np.int64)[cells[:, 0] // 8], return_inverse=True)
            tables = [rank[table] for table in tables]
        with ThreadPoolExecutor(len(pieces)) as pool:
            done = pool.map(scanning.translate, pieces, tables)
            ids = _lines(scanning.spelled(distinct))
            list(done)
        return Coded(ids, values, is_numeric=True)

    def coded(self, columns: Sequence[int]) -> Coded:
        tables, width = [_Texts() for _ in self._parts], self._layout.width

        def fill(part: int, text: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
            if list(columns) != list(range(width)):
                cells = cells.reshape(-1, width, 2).take(columns, axis=1).reshape(-1, 2)
            out[:] = tables[part].codes(text, cells).reshape(-1, len(columns)).T

        codes, bounds = self._scan(len(columns), np.int64, fill)
        texts, new_codes = _merged(tables or [_Texts()])
        text, cells = texts.contents()
        lines = np.empty(cells[:, 1].sum() + len(cells), np.uint8)
        scanning.as_lines(text, cells, lines)
        later = [
            (own[a:b], new) for (a, b), new in zip(bounds[1:], new_codes[1:], strict=True) for own in codes
        ]
        with ThreadPoolExecutor(max(len(later), 1)) as pool:
            done = pool.map(lambda pair: scanning.translate(*pair), later)
            coded = Coded(_lines(lines), codes)
            list(done)
        return coded if lines.max(initial=0) < 0x80 else coded.stripped()

    def numbers(self, columns: Sequence[int], mark: str | None) -> dict[int, np.ndarray]:
        worded: set[int] = set()

        def fill(_: int, text: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
            for column, own in zip(columns, out, strict=True):
                arguments = text, cells, self._layout.width, column, ord(mark or "\n"), own
                if column not in worded and scanning.reals(*arguments) == scanning.GAVE_UP:
                    worded.add(column)

        values, _ = self._scan(len(columns), np.float64, fill)
        return {column: own for column, own in zip(columns, values, strict=True) if column not in worded}

    def _scan(
        self, count: int, dtype: type, fill: Callable[[int, np.ndarray, np.ndarray, np.ndarray], None]
    ) -> tuple[np.ndarray, list[tuple[int, int]]]:
        """An array of (count, rows) that `fill` writes block by block, and each part's range of rows."""
        if not self._is_plain:
            raise Irregular
        out: np.ndarray = np.empty((count, self._first_rows[-1]), dtype)

        def scan(part: int, row: int) -> np.ndarray:
            for text, cells in self._blocks(*self._parts[part]):
                rows = len(cells) // self._layout.width
                fill(part, text, cells, out[:, row : row + rows])
                row += rows
            return out[:, self._first_rows[part] : row]

        filled = _each(scan, list(enumerate(self._first_rows[:-1])))
        ends = np.cumsum([0, *(part.shape[1] for part in filled)]).tolist()
        return out if ends == self._first_rows else np.concatenate(filled, axis=1), list(
            itertools.pairwise(ends)
        )

    def _blocks(self, start: int, end: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        width, separator = self._layout.width, ord(self._layout.separator)
        text, cells = np.empty(0, np.uint8), np.empty((0, 2), np.int64)
        while start < end:
            stop = min(self._line_end(start + max(BLOCK_BYTES, width * LEAST_BLOCK_BYTES_PER_COLUMN)), end)
            if (size := stop - start) + _PADDING > len(text):
                # Every cell takes a byte, and an empty row may be written down before it is dropped.
                text, cells = (
                    np.empty(2 * size + _PADDING, np.uint8),
                    np.empty((2 * size + width + 1, 2), np.int64),
                )
            text[:size], text[size : size + _PADDING] = self._bytes[start:stop], ord("\n")
            rows = scanning.split(text, size, separator, self._comments, width, cells)
            if rows == scanning.GAVE_UP:
                raise Irregular
            yield text[: size + _PADDING], cells[: rows * width]
            start = stop

    def _line_end(self, position: int) -> int:
        return self._data.find(b"\n", position) + 1 or len(self._data)


class _NotIntegers(Exception):
    pass


def _each(work: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
    with ThreadPoolExecutor(max(len(jobs), 1)) as pool:
        return list(pool.map(lambda job: work(*job), jobs))


def _merged(tables: list[_Texts]) -> tuple[_Texts, list[np.ndarray]]:
    """One table with all the texts, and its codes for each table's own."""
    first = np.arange(len(tables[0].contents()[1]))
    return tables[0], [first, *map(tables[0].absorb, tables[1:])]


def _code_in_place(values: np.ndarray) -> _Texts:
    """Integers that are far apart go through the hash table, as texts of eight bytes."""
    texts, step = _Texts(), BLOCK_BYTES // 8 + 1
    cells = np.stack([8 * np.arange(step), np.full(step, 8)], axis=1)
    for start in range(0, len(values), step):
        piece = values[start : start + step]
        piece[:] = texts.codes(piece.view(np.uint8), cells[: len(piece)])
    return texts


def _lines(text: np.ndarray) -> list[str]:
    try:
        lines = str(text.data, "utf-8").replace('""', '"').split("\n")
    except UnicodeDecodeError:
        raise Irregular from None
    lines.pop()
    return lines
