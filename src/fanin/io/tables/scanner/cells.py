"""A table's cells, scanned anew for each request: a part of the file on each thread, block by block."""

import codecs
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from fanin.io.tables.cells import Cells, Irregular
from fanin.io.tables.coded import Coded
from fanin.io.tables.rows import Layout
from fanin.io.tables.scanner import digits, splitting
from fanin.io.tables.scanner.ranking import in_threads, ranked, translate
from fanin.io.tables.scanner.texts import TextTable
from fanin.io.tables.scanner.words import GAVE_UP, LINE_FEED

# A block and its cells stay in a core's own cache.
BLOCK_BYTES = 1 << 17
# Each column of a block is a call from Python.
LEAST_BLOCK_BYTES_PER_COLUMN = 1 << 11
# Each thread has its own table of ids, and merging those is serial.
_MOST_THREADS = 8
_PADDING = 16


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
        lines = in_threads(splitting.count_lines, [self._bytes[a : b - 1] for a, b in self._parts])
        self._first_rows = np.cumsum([0, *(count + 1 for count in lines)]).tolist()

    def integers(self, columns: Sequence[int]) -> np.ndarray | None:
        return (found := self._integers(columns)) and found[0]

    def _integers(self, columns: Sequence[int]) -> tuple[np.ndarray, int] | None:
        """And the largest."""
        largest = [0]

        def fill(_: int, text: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
            for column, own in zip(columns, out, strict=True):
                largest.append(found := digits.integers(text, cells, self._layout.width, column, own))
                if found == GAVE_UP:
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
        distinct, tables = ranked(pieces, largest)
        return Coded(_texts_translating(digits.spelled(distinct), pieces, tables), values, True)

    def coded(self, columns: Sequence[int]) -> Coded:
        tables, width = [TextTable() for _ in range(len(self._parts) or 1)], self._layout.width

        def fill(part: int, text: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
            if list(columns) != list(range(width)):
                cells = cells.reshape(-1, width, 2).take(columns, axis=1).reshape(-1, 2)
            out[:] = tables[part].codes(text, cells).reshape(-1, len(columns)).T

        codes, bounds = self._scan(len(columns), np.int64, fill)
        # The first part's codes stand, and the others' texts join its table.
        new_codes = [new for other in tables[1:] for new in [tables[0].absorb(other)] * len(columns)]
        later, lines = [own[a:b] for a, b in bounds[1:] for own in codes], tables[0].lines()
        coded = Coded(_texts_translating(lines, later, new_codes), codes)
        return coded if lines.max(initial=0) < 0x80 else coded.stripped()

    def numbers(self, columns: Sequence[int], mark: str | None) -> dict[int, np.ndarray]:
        worded: set[int] = set()

        def fill(_: int, text: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
            for column, own in zip(columns, out, strict=True):
                arguments = text, cells, self._layout.width, column, ord(mark or "\n"), own
                if column not in worded and digits.reals(*arguments) == GAVE_UP:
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

        filled = in_threads(scan, range(len(self._parts)), self._first_rows)
        ends = np.cumsum([0, *(part.shape[1] for part in filled)]).tolist()
        if ends != self._first_rows:  # empty rows and comments have left gaps
            out = np.concatenate(filled, axis=1)
        return out, list(itertools.pairwise(ends))

    def _blocks(self, start: int, end: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        width, separator = self._layout.width, ord(self._layout.separator)
        text, cells = np.empty(0, np.uint8), np.empty((0, 2), np.int64)
        while start < end:
            stop = min(self._line_end(start + max(BLOCK_BYTES, width * LEAST_BLOCK_BYTES_PER_COLUMN)), end)
            if (size := stop - start) + _PADDING > len(text):
                # Every cell takes a byte, and an empty row may be written down before it is dropped.
                text = np.empty(2 * size + _PADDING, np.uint8)
                cells = np.empty((2 * size + width + 1, 2), np.int64)
            text[:size], text[size : size + _PADDING] = self._bytes[start:stop], LINE_FEED
            rows = splitting.split(text, size, separator, self._comments, width, cells)
            if rows == GAVE_UP:
                raise Irregular
            yield text[: size + _PADDING], cells[: rows * width]
            start = stop

    def _line_end(self, position: int) -> int:
        return self._data.find(b"\n", position) + 1 or len(self._data)


class _NotIntegers(Exception):
    pass


def _texts_translating(lines: np.ndarray, codes: list[np.ndarray], tables: list[np.ndarray]) -> list[str]:
    """Making strings holds Python's lock, so other threads translate each array of codes meanwhile."""
    with ThreadPoolExecutor(max(len(tables), 1)) as pool:
        done = pool.map(translate, codes, tables)
        try:
            texts = str(lines.data, "utf-8").replace('""', '"').split("\n")
        except UnicodeDecodeError:
            raise Irregular from None
        list(done)
    texts.pop()
    return texts
