"""The rows of delimited text whose layout is known, split by the standard library's `csv`."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fanin.io.sources import Source
from fanin.io.tables.coded import stripped

SPACE = " "
"""As a separator, any run of spaces and tabs."""


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    skipped: int = 0
    """The number of lines above the data."""
    names: list[str] | None = None
    sample: list[list[str]] = field(default_factory=list)
    """The first rows of data."""
    preamble: list[str] = field(default_factory=list)
    comments: str = "#%"
    """A line is a comment if it starts with one of these, and a space or nothing follows."""
    keeps_empty_rows: bool = False
    """Whether a line of separators alone is a row of missing values."""


def is_comment(line: str, marks: str) -> bool:
    return line != "" and line[0] in marks and line[1:2] in ("", " ", "\n")


def split_lines(text: str, separator: str) -> list[str]:
    """Lines with their ends, fit for `reader`."""
    if separator == SPACE:
        return [f"{line.rstrip(' ')}\n" for line in text.replace("\t", " ").split("\n")]
    if '" ' in text or '"\t' in text or '\t"' in text:
        # The csv module knows no padding around a quoted cell but spaces before it.
        edge, padding = f"[^{re.escape(separator)}\n]", " *" if separator == "\t" else "[ \t]*"
        text = re.sub(f'(?<!{edge}){padding}("[^"]*(?:""[^"]*)*"){padding}(?!{edge})', r"\1", text)
    return [f"{line}\n" for line in text.split("\n")]


def reader(lines: Iterator[str] | Sequence[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def rows(source: Source, text: str, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells. Empty rows and comments are left out; a ragged row is an error."""
    lines = split_lines("".join(text.split("\n", layout.skipped)[layout.skipped :]), layout.separator)
    width, marks, start = layout.width, layout.comments, 0

    def uncommented() -> Iterator[str]:
        for index, line in enumerate(lines):
            yield "\n" if line[0] in marks and index == start and is_comment(line, marks) else line

    records = reader(uncommented(), layout.separator)
    try:
        for cells in records:
            line, start = layout.skipped + start + 1, records.line_num
            if len(cells) == width and cells[0].isalnum():
                yield line, cells
            elif any(filled := [stripped(cell) for cell in cells]) or (cells and layout.keeps_empty_rows):
                if len(cells) < width or any(filled[width:]):
                    raise ValueError(
                        f"{source}, line {line}: the row does not fit the table "
                        f"(it has {len(cells)} of {width} columns: {lines[start - 1].strip()[:60]!r})"
                    )
                yield line, cells[:width]
    except csv.Error as error:
        line = layout.skipped + start + 1
        raise ValueError(f"{source}, line {line}: a quote is misplaced or never closed ({error})") from None


def line_of(source: Source, encoding: str, layout: Layout, row: int) -> int:
    """The line that an editor shows for a row."""
    return next(itertools.islice(rows(source, source.text(encoding), layout), row, None))[0]
