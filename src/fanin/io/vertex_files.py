"""A file about vertices, whatever its format: whom each row is about, and what it holds."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fanin.io import arrays, features, names
from fanin.io.dataset import Attributes
from fanin.io.formats.matrices import label_table
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables.cells import ArrayCells
from fanin.io.tables.coded import Coded, as_objects
from fanin.io.tables.numbers import integer_readings
from fanin.io.tables.table import Table
from fanin.io.vertices import Vertices


@dataclass(eq=False)
class VertexFile:
    source: Source
    count: int
    ids: Coded | None
    """Each row's id. Without ids, a row's number says which vertex it is."""
    locate: Callable[[int], str]
    table: Table | None = None
    free: list[int] = field(default_factory=list)
    """The table's columns that have no role yet."""
    matrix: Attributes = field(default_factory=Attributes)
    key: str = "row number"

    def take(self, columns: list[int]) -> list[int]:
        self.free = [column for column in self.free if column not in columns]
        return columns

    def vertices(self, vertices: Vertices) -> np.ndarray:
        """Each row's vertex."""
        if self.ids is None:
            return np.arange(self.count)
        found = vertices.find(self.ids.texts)
        if (found < 0).any():
            row, _, text = self.ids.first(found < 0)
            raise ValueError(f"{self.locate(row)}: node {vertices.why_unknown(text)}")
        return found[self.ids.codes]

    def rows(self, vertices: Vertices, what: str, *values: np.ndarray) -> np.ndarray:
        """Each vertex's first row, or -1. A further row must repeat the first one's values."""
        owners = self.vertices(vertices)
        rows = np.full(len(vertices), -1)
        rows[owners[::-1]] = np.arange(self.count)[::-1]
        again = np.flatnonzero(rows[owners] != np.arange(self.count))
        is_same = np.full(len(again), bool(values))
        for each in values if again.size else ():
            first, later = (each[at].reshape(len(again), -1) for at in (rows[owners[again]], again))
            is_same &= ((first == later) | ((first != first) & (later != later))).all(axis=1)
        if not is_same.all():
            row = int(again[is_same.argmin()])
            raise ValueError(f"{self.locate(row)}: node {vertices.ids[owners[row]]} has {what} further up")
        return rows


def open_features(source: Source, vertices: Vertices, options: Options) -> VertexFile:
    if source.suffix in arrays.SUFFIXES:
        matrix = features.read_features(source)
        return VertexFile(source, matrix.shape[0], None, _row_of(source), matrix=Attributes(matrix))
    if source.suffix == ".json":
        ids, lists = features.read_json(source, options.encoding)
        file = _of_json(source, ids)
        file.matrix = features.json_features(source, ids, lists)
        return file
    return open_table(source, vertices, options)


def open_labels(source: Source, vertices: Vertices, options: Options) -> VertexFile:
    if source.suffix in arrays.SUFFIXES:
        values = arrays.Arrays(source).matrix()
        table = label_table(source, values, options)
        return VertexFile(source, values.shape[0], None, table.locate, table, list(range(table.layout.width)))
    if source.suffix != ".json":
        return open_table(source, vertices, options)
    ids, labels = features.read_json(source, options.encoding)
    are_lists = all(isinstance(label, list) and len(label) == len(labels[0]) for label in labels)
    if are_lists and all(flag in (0, 1) for label in labels for flag in label):
        columns = list(np.array(labels, np.int64).T)
    else:
        columns = [
            as_objects(["|".join(map(str, each)) if isinstance(each, list) else each for each in labels])
        ]
    file = _of_json(source, ids)
    file.table, file.free = Table(source, options, cells=ArrayCells(columns)), list(range(len(columns)))
    return file


def _of_json(source: Source, ids: list[str]) -> VertexFile:
    coded = Coded.of(ids).merging_lookalikes().flat()
    return VertexFile(source, len(ids), coded, _row_of(source, "entry"), key="key")


def _row_of(source: Source, word: str = "row") -> Callable[[int], str]:
    return lambda row: f"{source}, {word} {row + 1}"


def open_table(source: Source, vertices: Vertices, options: Options, is_list: bool = False) -> VertexFile:
    """`is_list` says that a lone column holds ids, not values."""
    table = Table(source, options, is_id=vertices.has)
    column = 0 if is_list and table.layout.width == 1 else _id_column(table, vertices, options)
    free = [other for other in table.columns if other != column]
    if column is None:
        file = VertexFile(source, len(table.texts(0).codes), None, table.locate, table, free)
    else:
        ids = table.ids([column]).flat()
        file = VertexFile(
            source, len(ids.codes), ids, table.locate, table, free, key=repr(table.names[column])
        )
    if not file.count:
        raise ValueError(f"{source}: the table has a header and no rows")
    return file


def _id_column(table: Table, vertices: Vertices, options: Options) -> int | None:
    """The column with a usual name for ids, unless only another one holds the graph's."""
    if options.id_column is not None and (table.has_header or options.id_column.isdecimal()):
        return table.require(options.id_column)

    def holds_ids(column: int) -> bool:
        cells = table.sample(column)
        known = int((vertices.find([*set(cells)]) >= 0).sum())
        return (
            known > 0
            and 2 * len(set(cells)) > len(cells)
            and 2 * known >= min(len(set(cells)), len(vertices))
        )

    usual = names.matches(table.names, "id")
    if len(usual) > 1 and len(usual := [column for column in usual if holds_ids(column)] or usual) > 1:
        return table.find("id", None)
    if usual and (holds_ids(usual[0]) or any(vertices.find(table.sample(usual[0])) >= 0)):
        return usual[0]
    if table.layout.width == 1 and not usual:
        return 0 if holds_ids(0) and not names.matches(table.names, "label") and _is_distinct(table) else None
    unnamed = [0] if table.has_header and 0 not in table.columns else []
    labelled = names.matches(table.names, "label")
    candidates = [c for c in table.columns[: None if table.has_header else 1] if c not in labelled] + unnamed
    found = next((column for column in candidates if holds_ids(column)), usual[0] if usual else None)
    if found is None and not _may_go_by_rows(table, vertices):
        if not table.has_header:
            return table.columns[0]
        example = f", such as {vertices.ids[0]!r}" if len(vertices) else ""
        raise ValueError(
            f"{table.source}: no column holds the graph's ids{example}; {table.listing()}. "
            "Name one with --id-column"
        )
    return found


def _is_distinct(table: Table) -> bool:
    return len(set(table.sample(0))) == len(table.sample(0))


def _may_go_by_rows(table: Table, vertices: Vertices) -> bool:
    """Whether the vertices are numbers, and the table has enough rows and starts with no list of keys."""
    first = table.texts(table.columns[0]) if table.columns else table.texts(0)
    has_fractions = any(("." in text or "," in text) and not integer_readings(text) for text in first.texts)
    is_key = len(first.texts) == len(first.codes) and not has_fractions
    is_numbered = vertices.closed_by is not None or all(map(str.isdigit, vertices.ids[:100]))
    return is_numbered and len(first.codes) >= len(vertices) and not is_key
