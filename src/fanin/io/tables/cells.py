"""Where a table's cells are kept."""

import itertools
from collections.abc import Sequence

import numpy as np

from fanin.io.sources import Source
from fanin.io.tables.coded import Coded
from fanin.io.tables.rows import Layout, rows

_SAMPLE_ROWS = 100


class Irregular(Exception):
    """A shortcut has met something that only `TextCells` can read or explain."""


class Cells:
    """A table's cells. A subclass may offer shortcuts to numbers, which must agree with its texts."""

    def coded(self, columns: Sequence[int]) -> Coded:
        """Without padding, and in order of first appearance, row by row."""
        raise NotImplementedError

    def integers(self, columns: Sequence[int]) -> np.ndarray | None:
        """Int64 (columns, rows), if every cell is an integer in its one plain spelling."""
        return None

    def integer_ids(self, columns: Sequence[int]) -> Coded | None:
        """Those integers as ids, in numeric order."""
        values = self.integers(columns)
        return None if values is None else Coded.of_integers(values)

    def numbers(self, columns: Sequence[int], mark: str | None) -> dict[int, np.ndarray]:
        """Float64, for those columns whose every cell is empty or a plain number with this decimal mark."""
        return {}


class TextCells(Cells):
    def __init__(self, source: Source, text: str, layout: Layout) -> None:
        cells = itertools.chain.from_iterable(row for _, row in rows(source, text, layout))
        self._cells = np.fromiter(cells, object).reshape(-1, layout.width)

    def coded(self, columns: Sequence[int]) -> Coded:
        return Coded.of(self._cells[:, list(columns)].ravel().tolist(), len(columns)).stripped()


class ArrayCells(Cells):
    """Columns that already have types, masked where they are missing."""

    def __init__(self, columns: Sequence[np.ndarray], names: list[str] | None = None) -> None:
        self._columns = [np.ma.asarray(column) for column in columns]
        sample = zip(*(_texts(column[:_SAMPLE_ROWS]) for column in self._columns), strict=True)
        self.layout = Layout("", len(columns), names=names, sample=[list(row) for row in sample])

    def coded(self, columns: Sequence[int]) -> Coded:
        cells = zip(*(_texts(self._columns[column]) for column in columns), strict=True)
        return Coded.of([cell for row in cells for cell in row], len(columns)).stripped()

    def integers(self, columns: Sequence[int]) -> np.ndarray | None:
        arrays = [self._columns[column] for column in columns]
        if any(array.dtype.kind != "i" or np.ma.is_masked(array) for array in arrays):
            return None
        return np.stack([array.data for array in arrays], dtype=np.int64)

    def numbers(self, columns: Sequence[int], mark: str | None) -> dict[int, np.ndarray]:
        numeric = [column for column in columns if self._columns[column].dtype.kind in "biuf"]
        return {column: np.ma.filled(self._columns[column].astype(np.float64), np.nan) for column in numeric}


def _texts(column: np.ma.MaskedArray) -> list[str]:
    """A whole float is written as an integer: pandas turns a column of ids into floats at its first gap."""
    values = column.tolist()
    if column.dtype.kind == "f":
        return ["" if v is None or v != v else repr(v).removesuffix(".0") for v in values]
    return ["" if value is None else str(value) for value in values]
