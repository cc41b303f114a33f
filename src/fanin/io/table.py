"""Delimited text tables: columns found by name, cells kept as text, errors that give the line."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

Columns = Mapping[str, Sequence[str]]
"""The columns wanted from a table, each with the other names that a header may give it."""

_SEPARATORS = ",;\t| "
_HEADER_SEARCH_LINES = 100
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class _Layout:
    separator: str
    lines_before_data: int
    names: list[str]
    positions: dict[str, int]


class Table:
    """The wanted columns of a UTF-8 table, whatever its separator, column order and title lines.

    A table with no known header is read by position if it has exactly the wanted number of columns.
    Empty rows are dropped, and cells lose the white space around them.
    """

    def __init__(self, path: Path, columns: Columns) -> None:
        self.path = path
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'") from None
        self._layout = _find_layout(path, text, columns)
        self._body = f"{text}\n".split("\n", self._layout.lines_before_data)[-1]
        self._database = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._load()

    @property
    def other_columns(self) -> list[str]:
        """The names of the columns that were not asked for."""
        wanted = self._layout.positions.values()
        return [name for position, name in enumerate(self._layout.names) if name and position not in wanted]

    def texts(self, column: str) -> tuple[list[str], np.ndarray]:
        """A column's distinct texts in order of first appearance, and each row's index into them."""
        cell = f"coalesce(c{self._layout.positions[column]}, '')"
        self._database.execute(f"""
            CREATE OR REPLACE TABLE texts AS
            SELECT {cell} AS text, row_number() OVER (ORDER BY min(record)) - 1 AS code FROM filled GROUP BY 1
        """)
        texts = self._database.sql("SELECT text FROM texts ORDER BY code").fetchall()
        codes = self._database.sql(f"SELECT code FROM filled JOIN texts ON text = {cell} ORDER BY record")
        return [text.strip() for (text,) in texts], np.asarray(codes.fetchnumpy()["code"])

    def integers(self, column: str, parse: Callable[[str], int]) -> np.ndarray:
        """`parse` of every cell in a column. Its `ValueError` is reported at the first line at fault."""
        texts, codes = self.texts(column)
        values = np.empty(len(texts), np.int64)
        for code, text in enumerate(texts):
            try:
                values[code] = parse(text)
            except ValueError as error:
                raise self.error(int(np.argmax(codes == code)), f"{column} {error}") from None
        return values[codes]

    def error(self, row: int, message: str) -> ValueError:
        """An error to raise about a row, located by the line that an editor shows for it."""
        reader = csv.reader(io.StringIO(self._body), delimiter=self._layout.separator, skipinitialspace=True)
        lines = (reader.line_num for cells in reader if "".join(cells).strip(" \t"))
        return self._error_at(next(itertools.islice(lines, row, None), reader.line_num), message)

    def _error_at(self, data_line: int, message: str) -> ValueError:
        return ValueError(f"{self.path}, line {self._layout.lines_before_data + data_line}: {message}")

    def _load(self) -> None:
        layout = self._layout
        cells = [f"c{position}" for position in range(len(layout.names))]
        # DuckDB's own detection is off: on a ragged file it may drop the first rows as a title.
        self._database.read_csv(
            io.StringIO(self._body),
            auto_detect=False,
            header=False,
            sep=layout.separator,
            quotechar='"',
            escapechar='"',
            columns=dict.fromkeys(cells, "VARCHAR"),
            store_rejects=True,
        ).to_table("records")
        rejected = self._database.execute(
            "SELECT line, error_message FROM reject_errors WHERE trim(csv_line, ?) != '' ORDER BY line",
            [f"{layout.separator} \t\n"],
        ).fetchone()
        if rejected:
            raise self._error_at(rejected[0], f"the row does not fit the table ({rejected[1].rstrip('.')})")
        self._database.execute(f"""
            CREATE VIEW filled AS
            SELECT rowid AS record, * FROM records WHERE regexp_matches(concat({", ".join(cells)}), '[^ \t]')
        """)


def whole_number(text: str) -> int | None:
    """The integer that a cell holds, also as programs write one that passed through a float (3.0, 1e+05)."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if re.fullmatch(r"[-+]?\d{1,100}([.,]00?)?", text):
        return int(re.split("[.,]", text)[0])
    # 1.000 is one to some and a thousand to others.
    if not _NUMBER.fullmatch(text) or re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", text):
        return None
    return int(float(text)) if float(text).is_integer() else None


def simplified(name: str) -> str:
    """A name without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _find_layout(path: Path, text: str, columns: Columns) -> _Layout:
    """Look for the header, or failing that for the first row of data, among the first lines."""
    if not text.strip():
        raise ValueError(f"{path}: the file is empty")
    partial_header: _Layout | None = None
    first_row: _Layout | None = None
    in_order = {column: position for position, column in enumerate(columns)}
    for index, line in enumerate(text.split("\n", _HEADER_SEARCH_LINES)[:_HEADER_SEARCH_LINES]):
        if len(line) > csv.field_size_limit():
            break
        readings = []
        for separator in _SEPARATORS:
            cells = _split(line.lstrip("#% "), separator)
            readings.append(_Layout(separator, index + 1, cells, _positions(path, cells, columns)))
        best = max(readings, key=lambda reading: (len(reading.positions), len(reading.names) > 1))
        if len(best.positions) == len(columns):
            return best
        if line.startswith(("#", "%")):
            continue
        if best.positions and best.separator != " ":
            partial_header = best
        elif first_row is None and _may_be_data(best):
            first_row = _Layout(best.separator, index, [""] * len(best.names), in_order)
        # One number may be part of a title. Two are data, which a header further down must not cut off.
        if sum(bool(_NUMBER.fullmatch(cell)) for cell in best.names[:2]) == 2:
            break
    if partial_header is None and first_row is not None and len(first_row.names) == len(columns):
        return first_row
    if partial_header is not None:
        missing = " or ".join(repr(column) for column in columns if column not in partial_header.positions)
        raise ValueError(f"{path}: no column named {missing}; the header has {partial_header.names}")
    raise ValueError(f"{path}: cannot tell the columns apart; start with the header {','.join(columns)}")


def _may_be_data(row: _Layout) -> bool:
    """Whether a cell is a number. Between spaces only the first counts, since titles have years in them."""
    cells = row.names[:1] if row.separator == " " else row.names
    return any(_NUMBER.fullmatch(cell) for cell in cells)


def _split(line: str, separator: str) -> list[str]:
    (row,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _positions(path: Path, names: list[str], columns: Columns) -> dict[str, int]:
    """Where a header has each wanted column. A column's own name wins over its other names."""
    keys = [simplified(name) for name in names]
    found = {}
    for column, others in columns.items():
        accepted = [column] if column in keys else others
        if matches := [position for position, key in enumerate(keys) if key in accepted]:
            found[column] = matches
    for column, matches in found.items():
        if len(matches) > 1 and len(found) == len(columns):
            rivals = " and ".join(repr(names[position]) for position in matches)
            raise ValueError(f"{path}: {rivals} could each be the {column}; name just one column {column!r}")
    return {column: matches[0] for column, matches in found.items()}
