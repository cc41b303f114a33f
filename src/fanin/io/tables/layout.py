"""Finding a text table's separator, header and first row from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from fanin.io import names
from fanin.io.sources import Source
from fanin.io.tables.coded import stripped
from fanin.io.tables.formulas import unescaped
from fanin.io.tables.headers import IsId, Row, is_header
from fanin.io.tables.numbers import is_number
from fanin.io.tables.rows import SPACE, Layout, is_comment, reader, split_lines

_SEPARATORS = ("\t", ";", "|", ",", SPACE)
_MARKS = "#%"
_MOST_TITLE_LINES, _MOST_FULL_TITLE_LINES = 100, 2
# Wide tables are sampled by fewer rows.
_SAMPLE_CHARACTERS, _LEAST_SAMPLE_LINES = 30_000, 30


@dataclass(frozen=True)
class _Line:
    index: int
    end: int
    text: str
    cells: Row

    @cached_property
    def filled(self) -> int:
        """The number of cells up to the last one that is not empty."""
        return max((position + 1 for position, cell in enumerate(self.cells) if cell), default=0)

    @property
    def starts_with_numbers(self) -> bool:
        return all(map(is_number, self.cells[:2]))


class _Reading:
    """The first lines, split at one separator. `share` of the `data` lines have the usual `width`."""

    def __init__(self, lines: list[str], separator: str) -> None:
        self.separator = separator
        every = [line for line in _split(lines, separator) if line.filled]
        marked = next((i for i, line in enumerate(every) if line.text[0] not in _MARKS), len(every))
        uncommented = [line for line in every if not is_comment(line.text, _MARKS)]
        # "#python #java" above other names is an edge. Above numbers, it is a comment.
        rest = every[marked:]
        has_numbers = bool(rest) and is_number(rest[-1].cells[0])
        self.lines = [
            line
            for line in uncommented
            if (rest and line.index >= rest[0].index)
            or not (has_numbers or line.text[:2] in ("##", "%%") or len(line.cells) != len(every[-1].cells))
        ]
        self.header = self._usual_header(every[:marked])
        self.data = [line for line in self.lines if not self.header or line.index > self.header.index]
        self.width = _usual_width(self.data) or (self.header.filled if self.header else 0)
        fitting = sum(map(self.fits, self.data))
        self.share = 0 if self.width < 2 else fitting / len(self.data) if self.data else 1

    def fits(self, line: _Line) -> bool:
        return line.filled <= self.width <= len(line.cells)

    def _usual_header(self, comments: list[_Line]) -> _Line | None:
        """A row with two usual names that has nothing but a title above it, or else such a comment."""
        for position, line in enumerate(self.lines[:_MOST_TITLE_LINES]):
            if line.starts_with_numbers and len(line.cells) > 1:
                break
            if self._heads(line, self.lines[position + 1 :], is_strict=self.separator == SPACE):
                above = self.lines[:position]
                is_apart = not above or above[-1].end < line.index
                if is_apart or sum(other.filled == line.filled for other in above) <= _MOST_FULL_TITLE_LINES:
                    return _without_mark(line, self.separator)
        for line in reversed(comments):
            bare, below = _without_mark(line, self.separator), [o for o in self.lines if o.index > line.index]
            if self._heads(bare, below, is_strict=True):
                return bare
        return None

    def _heads(self, line: _Line, below: list[_Line], is_strict: bool) -> bool:
        if names.count_usual(line.cells) < 2:
            return False
        width = _usual_width(below)
        return not below or (width == line.filled if is_strict else max(len(o.cells) for o in below) > 1)

    def strays(self) -> int:
        """How many of the rows' first two cells hold another separator, as no id is likely to."""
        others = re.compile(r"[\t;|]|,(?! )")
        return sum(bool(others.search(cell)) for line in self.data for cell in line.cells[:2])


def find_layout(
    source: Source, encoding: str, separator: str | None, header: bool | None, is_id: IsId | None = None
) -> Layout:
    lines = _sampled(source.first_lines(encoding))
    if declared := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):  # Excel's note to itself
        separator, lines = separator or declared[1], ["", *lines[1:]]
    reading = _Reading(lines, separator) if separator else _best_reading(source, lines)
    top, data = reading.header, reading.data
    if top and header is False:
        data = [line for line in reading.lines if line.index >= top.index]
        top = None
    elif top is None:
        top, data = _other_header(reading, header, is_id)
    if top is None and not data:
        raise ValueError(f"{source}: the file is empty but for comments")
    width = max([top.filled, *(min(line.filled, len(top.cells)) for line in data)]) if top else reading.width
    skipped = top.end if top else data[0].index
    return Layout(
        reading.separator,
        width,
        skipped,
        unescaped(top.cells[:width]) if top else None,
        [line.cells[:width] for line in data if len(line.cells) >= width],
        [line for line in lines[: top.index if top else skipped] if line.strip()],
    )


def _best_reading(source: Source, lines: list[str]) -> _Reading:
    present = [s for s in _SEPARATORS if s == SPACE or any(s in line for line in lines)]
    readings = [_Reading(lines, separator) for separator in present]
    if headed := [reading for reading in readings if reading.header]:
        return max(
            headed, key=lambda reading: (reading.separator != SPACE or reading.share == 1, reading.share)
        )
    spaced, others = readings[-1], [reading for reading in readings[:-1] if reading.share >= 0.5]
    if not others:
        best = max(readings, key=lambda reading: reading.share)
        return best if best.share else _Reading(lines, "\t")
    best, *rivals = sorted(others, key=lambda reading: (reading.separator != "\t", reading.strays()))
    if _is_spaced(best, spaced):
        return spaced
    if (
        rivals
        and best.separator != "\t"
        and (rivals[0].strays(), rivals[0].share) == (best.strays(), best.share)
    ):
        if best.strays() == 0 or all(is_number(cell) for cell in best.data[-1].cells):
            return best
        raise ValueError(
            f"{source}, line {best.data[0].index + 1}: either {best.separator!r} or {rivals[0].separator!r} "
            "could separate the cells; name one with --separator"
        )
    return best


def _is_spaced(best: _Reading, spaced: _Reading) -> bool:
    """Whether tabs only stand in for spaces, or commas are only decimal marks."""
    if spaced.share < best.share:
        return False
    if spaced.share > best.share and any(line.text.startswith('"') for line in spaced.data):
        return True
    if best.separator == "\t":
        is_aligned = spaced.width < best.width and not any(" " in line.text.strip() for line in best.data)
        has_pairs = all(line.starts_with_numbers for line in spaced.data) and " " in best.data[-1].cells[0]
        return spaced.share > best.share or has_pairs or (is_aligned and spaced.share == 1)
    ends = [cell for line in spaced.data for cell in line.cells[:2]]
    decimals = [cell for line in spaced.data for cell in line.cells[2:] if "," in cell]
    is_decimal = bool(decimals) and all(map(is_number, decimals)) and not any("," in cell for cell in ends)
    return best.separator == "," and is_decimal and spaced.width > best.width


def _other_header(
    reading: _Reading, header: bool | None, is_id: IsId | None
) -> tuple[_Line | None, list[_Line]]:
    """A header that has none of the usual names, and the lines of data."""
    lines = reading.lines
    full = [i for i, line in enumerate(lines) if reading.fits(line) and line.filled >= min(reading.width, 2)]
    if not full:
        return None, lines
    # A title may by chance fit the table, but then an empty line sets it apart.
    apart = [i for i in full[1 : _MOST_FULL_TITLE_LINES + 1] if lines[i - 1].end < lines[i].index]
    for position in [*apart, full[0]] if header is not False else []:
        row, below = lines[position].cells[: reading.width], [line.cells for line in lines[position + 1 :]]
        if any(line.starts_with_numbers for line in lines[:position]):
            continue
        if (header and position == full[0]) or is_header(row, below, is_id):
            return lines[position], lines[position + 1 :]
    first = full[0]
    if (
        apart
        and lines[apart[0]].starts_with_numbers
        and not any(is_number(o.cells[0]) for o in lines[: apart[0]])
    ):
        first = apart[0] if any(" " in line.text.strip() for line in lines[: apart[0]]) else first
    # What is left above must look like a title, lest a damaged first row be dropped.
    is_set_off = first > 0 and (lines[first - 1].end < lines[first].index or lines[first].starts_with_numbers)
    is_title = all(
        not is_number(line.cells[0])
        and (is_set_off or (reading.separator != SPACE and line.filled == 1 and " " in line.cells[0]))
        and not (is_id and is_id(line.cells[0]))
        and not any(line.cells[0] in other.cells for other in lines[first:])
        for line in lines[:first]
    )
    return None, lines[first:] if is_title else lines


def _sampled(lines: list[str]) -> list[str]:
    characters = 0
    for count, line in enumerate(lines):
        characters += len(line) * (line[:1] not in _MARKS)
        if characters > _SAMPLE_CHARACTERS and count >= _LEAST_SAMPLE_LINES:
            return lines[:count]
    return lines


def _split(lines: list[str], separator: str) -> list[_Line]:
    """A line with a misplaced quote is one cell here. The fault is reported if it is among the data."""
    ready, found, index = split_lines("\n".join(lines), separator), [], 0
    while index < len(lines):
        records = reader(ready[index : index + 1 if is_comment(lines[index], _MARKS) else None], separator)
        try:
            cells, end = next(records), index + records.line_num
        except csv.Error:
            cells, end = [lines[index]], index + 1
        found.append(_Line(index, end, lines[index], [stripped(cell) for cell in cells]))
        index = end
    return found


def _usual_width(lines: list[_Line]) -> int:
    """The commonest number of cells, less any that are always empty at the end. Later lines break a tie."""
    if not lines:
        return 0
    ((count, _),) = Counter(len(line.cells) for line in reversed(lines)).most_common(1)
    return max(line.filled for line in lines if len(line.cells) == count)


def _without_mark(line: _Line, separator: str) -> _Line:
    first = line.cells[0].lstrip(_MARKS + " ") if line.text[0] in _MARKS else line.cells[0]
    is_dropped = first == "" and line.cells[0] != "" and separator == SPACE
    return _Line(line.index, line.end, line.text, line.cells[1:] if is_dropped else [first, *line.cells[1:]])
