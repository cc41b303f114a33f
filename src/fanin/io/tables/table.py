"""A table of any storage: its columns by name, and their cells as ids, texts or numbers."""

import codecs
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from fanin.io import names
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables import numbers, parquet
from fanin.io.tables.cells import ArrayCells, Cells, Irregular, TextCells
from fanin.io.tables.coded import Coded
from fanin.io.tables.formulas import unescaped
from fanin.io.tables.headers import IsId
from fanin.io.tables.layout import find_layout
from fanin.io.tables.rows import SPACE, Layout, is_comment, line_of

T = TypeVar("T")

# Below this size, loading the compiled scanner takes longer than it saves.
LEAST_SCANNED_BYTES = 6 << 20
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "white space"}
_SPREADSHEETS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")
_PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".gpickle")
_OTHER_GRAPHS = (".graphml", ".gexf", ".gml", ".dot", ".gv", ".net", ".xml", ".json", ".mat", ".h5", ".pdb")


class Table:
    """Only the first lines are read until cells are asked for."""

    def __init__(
        self,
        source: Source,
        options: Options,
        *,
        layout: Layout | None = None,
        cells: ArrayCells | None = None,
        header: bool | None = None,
        is_id: IsId | None = None,
    ) -> None:
        self.source, self._options = source, options
        if layout is None and cells is None and is_parquet(source):
            cells = parquet.read_parquet(source)
        self._cells: Cells | None = cells
        if cells is not None:
            layout = cells.layout
        elif layout is None and (advice := why_unreadable(source)):
            raise ValueError(f"{source}: {advice}")
        self.layout = layout or find_layout(source, options.encoding, options.separator, header, is_id)
        # No method, since a dataset keeps it, and must not keep the cells with it.
        self.locate: Callable[[int], str] = partial(_locate, source, options.encoding, self.layout)
        options.note_columns(lambda name: self.named(name) is not None)

    @property
    def has_header(self) -> bool:
        return self.layout.names is not None

    @cached_property
    def names(self) -> list[str]:
        return self.layout.names or [f"column {position + 1}" for position in range(self.layout.width)]

    @cached_property
    def columns(self) -> list[int]:
        """All but an index that has no name, and any empty margin."""
        if self.has_header:
            return [i for i, name in enumerate(self.names) if name and not name.startswith("Unnamed: ")]
        return [i for i in range(self.layout.width) if not self.layout.sample or any(self.sample(i))]

    def describe(self) -> str:
        if not self.layout.separator:
            return "Parquet" if is_parquet(self.source) else "arrays"
        separator = _SEPARATOR_NAMES.get(self.layout.separator, repr(self.layout.separator))
        header = f"header on line {self.layout.skipped}" if self.has_header else "no header"
        if self.layout.skipped and not self.has_header:
            header += f", data from line {self.layout.skipped + 1}"
        return f"text separated by {separator}, {header}"

    def sample(self, column: int) -> list[str]:
        return [row[column] for row in self.layout.sample]

    def error(self, row: int, message: str) -> ValueError:
        return ValueError(f"{self.locate(row)}: {message}")

    def named(self, name: str) -> int | None:
        """The column of that name, in any letter case, or at that position from 1."""
        for same in (str, names.folded, names.simplified):
            if found := [i for i, own in enumerate(self.names) if same(own) == same(name) != ""]:
                if len(found) > 1:
                    raise ValueError(
                        f"{self.source}: {len(found)} columns are named {name!r}; give a position"
                    )
                return found[0]
        return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= self.layout.width else None

    def require(self, name: str) -> int:
        if (column := self.named(name)) is None:
            raise ValueError(f"{self.source}: no column named {name!r}; {self.listing()}")
        return column

    def listing(self) -> str:
        shown = ", ".join(map(repr, self.names[:12])) + ", ..." * (len(self.names) > 12)
        return (
            f"the header has {shown}"
            if self.has_header
            else f"it has no header, and {len(self.names)} columns"
        )

    def find(self, role: str, given: str | None, taken: Sequence[int | None] = ()) -> int | None:
        """The column that the user named for a role, or else the one with a usual name for it."""
        if given is not None:
            return (
                None if given.lower() == "none" and role not in ("source", "target") else self.require(given)
            )
        found = names.matches(["" if i in taken else name for i, name in enumerate(self.names)], role)
        if len(found) > 1:
            rivals = " and ".join(repr(self.names[column]) for column in found)
            raise ValueError(
                f"{self.source}: {rivals} could each be the {role}; name one with --{role}-column"
            )
        return found[0] if found else None

    def texts(self, column: int) -> Coded:
        """In order of first appearance."""
        return self._coded([column]).flat()

    def ids(self, columns: Sequence[int]) -> Coded:
        """The ids of several columns together: in numeric order if all are integers, else as they appear."""
        if (plain := self._use(lambda cells: cells.integer_ids(columns))) is not None:
            return plain
        coded = self._coded(columns)
        if "" in coded.texts:
            row, column, _ = coded.first([not text for text in coded.texts])
            raise self.error(row, f"{self.names[columns[column]]} '' is empty; every row needs its ids")
        return coded.merging_lookalikes().in_numeric_order()

    def check_comments(self, ids: list[str]) -> None:
        """A row that starts with an id such as "# 1" passes for a comment, and would be lost."""
        lines, separator = "\n".join(["", *ids]), self.layout.separator
        if not separator or not any(f"\n{mark}" in lines for mark in self.layout.comments):
            return
        suspects = {text for text in ids if is_comment(text, self.layout.comments)}
        text = self.source.text(self._options.encoding) if suspects else ""
        for number, line in enumerate(text.split("\n")[self.layout.skipped :], self.layout.skipped + 1):
            if is_comment(line, self.layout.comments):
                cells = line.split(None if separator == SPACE else separator)
                if len(cells) == self.layout.width and (first := cells[0].strip()) in suspects:
                    raise ValueError(
                        f"{self.source}, line {number}: could be a comment or a row for the id {first!r}; "
                        "put the id in double quotes, or delete the line"
                    )

    def integers(self, columns: Sequence[int]) -> np.ndarray:
        """Int64 (columns, rows)."""
        if (plain := self._use(lambda cells: cells.integers(columns))) is not None:
            return plain
        coded = self._coded(columns)
        values = list(map(numbers.whole_number, coded.texts))
        if any(is_bad := [value is None or abs(value) >> 63 > 0 for value in values]):
            row, _, text = coded.first(is_bad)
            raise self.error(row, f"{text!r} is not a whole number in the range of an id")
        return np.array(values, np.int64)[coded.codes]

    def plain_numbers(self, columns: Sequence[int]) -> dict[int, np.ndarray]:
        """Those of the columns that can be read as numbers without going through their texts."""
        if not columns:
            return {}
        return self._use(lambda cells: cells.numbers(columns, self._usual_mark))

    def numbers(self, column: int, plain: dict[int, np.ndarray] | None = None) -> np.ndarray:
        """Float64, with NaN where missing. A word is an error."""
        plain = self.plain_numbers([column]) if plain is None else plain
        if column in plain:
            return plain[column]
        coded = self.texts(column)
        values, is_word = self.parse(column, coded)
        if is_word.any():
            row, _, text = coded.first(is_word)
            raise self.error(row, f"{self.names[column]} {text!r} is not a number")
        return values[coded.codes]

    def parse(self, column: int, coded: Coded) -> tuple[np.ndarray, np.ndarray]:
        """The value of each of a column's texts, and whether it is a word: neither a number nor missing."""
        if self._usual_mark == "." and (plain := numbers.parse_plain(coded.texts)) is not None:
            return plain, np.zeros(len(plain), bool)
        found = [numbers.readings(text) if len(text) < 400 else {} for text in coded.texts]
        is_word = np.array(
            [not (f or numbers.is_missing(t)) for f, t in zip(found, coded.texts, strict=True)], bool
        )
        shown = {mark for each in found if len(each) == 1 for mark in each}
        mark = self._options.decimal or (
            min(shown) if len(shown) == 1 else None if shown else self._shown_mark
        )
        is_open = [len(set(each.values())) > 1 for each in found]
        if mark is None and any(is_open):
            has_commas = any("," in text for text, each in zip(coded.texts, found, strict=True) if each)
            if (has_commas or self._usual_mark is None) and is_word.sum() < len(found) / 2:
                row, _, text = coded.first(is_open)
                low, high = sorted(numbers.readings(text).values(), key=abs)
                raise self.error(
                    row,
                    f"{self.names[column]} {text!r} could be {low:g} or {high:g}; "
                    "name the decimal mark with --decimal . or --decimal ,",
                )
        values = [each.get(mark or ".", next(iter(each.values()), np.nan)) for each in found]
        return np.array(values, np.float64), is_word

    @cached_property
    def _shown_mark(self) -> str | None:
        shown = numbers.marks_shown({cell for row in self.layout.sample for cell in row[:100]})
        return min(shown) if len(shown) == 1 else None

    @cached_property
    def _usual_mark(self) -> str | None:
        """Semicolons come from the places where a point may group thousands, so there it is not assumed."""
        return self._options.decimal or self._shown_mark or (None if self.layout.separator == ";" else ".")

    def _coded(self, columns: Sequence[int]) -> Coded:
        coded = self._use(lambda cells: cells.coded(columns))
        return coded.renamed(unescaped(coded.texts)) if self.layout.separator else coded

    def _use(self, ask: Callable[[Cells], T]) -> T:
        encoding = self._options.encoding
        if self._cells is None:
            data = self.source.read()
            is_usual = codecs.lookup(encoding).name == "utf-8" and not self.layout.keeps_empty_rows
            if len(data) >= LEAST_SCANNED_BYTES and is_usual:
                from fanin.io.tables.scanner.cells import ScannedCells

                self._cells = ScannedCells(data, self.layout)
            else:
                self._cells = TextCells(self.source, self.source.decoded(data, encoding), self.layout)
        try:
            return ask(self._cells)
        except Irregular:
            self._cells = TextCells(self.source, self.source.text(encoding), self.layout)
            return ask(self._cells)


def is_parquet(source: Source) -> bool:
    return source.suffix in (".parquet", ".pq") or (
        not source.suffix and source.head()[0][:4] == parquet.MAGIC
    )


def why_unreadable(source: Source) -> str | None:
    if source.suffix in _SPREADSHEETS:
        return "a spreadsheet's own format is not read; save the sheet as 'CSV UTF-8'"
    if source.suffix in _PICKLES:
        return "a pickle can run code, so it is never opened; save the arrays with numpy.savez"
    if source.suffix in _OTHER_GRAPHS:
        return f"graphs are not read from {source.suffix} files; export an edge list as CSV"
    return None


def _locate(source: Source, encoding: str, layout: Layout, row: int) -> str:
    if not layout.separator:
        return f"{source}, row {row + 1}"
    return f"{source}, line {line_of(source, encoding, layout, row)}"
