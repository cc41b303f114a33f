"""Rows of an edge list that are no edges. Anything can be an id, so they pass unless they are looked for."""

import logging
import re
from collections.abc import Callable

import numpy as np

from fanin.io import names
from fanin.io.ids import why_unusable
from fanin.io.tables.coded import Coded
from fanin.io.tables.numbers import integer_readings, is_missing, is_rounded, whole_number
from fanin.io.tables.table import Table

_WORDS = re.compile(r"[^\W\d]+([ .-][^\W\d]+)*\d?")
_PEOPLE = re.compile("(user|customer|buyer|author|actor|student)(id)?")
_THINGS = re.compile("(item|product|movie|film|book|song|paper|course|business)(id)?")
_MOST_STRAYS, _LEAST_IDS_FOR_A_STRAY, _MARGIN_ROWS, _SAMPLE_IDS = 4, 20, 3, 1000
_log = logging.getLogger(__name__)


def check_rows(table: Table, columns: tuple[int, int], ends: Coded) -> None:
    if table.has_header:
        _check_repeated_header(table, columns, ends)
    else:
        _check_first_row(table, ends)
    _check_words_among_numbers(table, ends)
    table.check_comments(ends.texts)


def _check_repeated_header(table: Table, columns: tuple[int, int], ends: Coded) -> None:
    header = [table.names[column] for column in columns]
    if all(name in ends.texts for name in header):
        is_header = np.equal(ends.codes.T, [ends.texts.index(name) for name in header]).all(axis=1)
        if is_header.any():
            problem = "the header is repeated; if that is an edge, pass --header"
            raise table.error(int(is_header.argmax()), problem)


def _check_first_row(table: Table, ends: Coded) -> None:
    """Two words that no other edge touches, in a graph where such edges are rare."""
    first_row = [ends.texts[code] for code in ends.codes[:, 0]]
    if all(map(_WORDS.fullmatch, first_row)) and ends.codes.shape[1] > _MARGIN_ROWS:
        is_alone = (ends.counts() == 1)[ends.codes].all(axis=0)
        if is_alone[0] and is_alone[1:].mean() < 0.25:
            problem = f"{first_row} could be a header or an edge, as neither comes up again"
            raise table.error(0, f"{problem}; pass --header or --no-header")


def _check_words_among_numbers(table: Table, ends: Coded) -> None:
    """A title, a total or a commented-out row among ids that are otherwise integers."""
    if len(ends.texts) < _LEAST_IDS_FOR_A_STRAY:
        return
    strays = []
    for code, text in enumerate(ends.texts):
        if not (text.isascii() and text.lstrip("-").isdigit()):
            strays.append(code)
            if len(strays) > _MOST_STRAYS:
                return
    for code in strays:
        text, rows = ends.texts[code], np.flatnonzero((ends.codes == code).any(axis=0))
        row, problem = int(rows[0]), f"{text!r} stands among ids that are integers"
        is_at_margin = min(row, ends.codes.shape[1] - 1 - row) < _MARGIN_ROWS
        is_whole = whole_number(text) is not None or integer_readings(text)
        may_be_an_id = len(rows) > 1 or is_missing(text) or is_whole
        if not may_be_an_id and (text[0] in "#%" or is_at_margin):
            flag = "--header" if table.has_header else "--no-header"
            raise table.error(row, f"{problem}; remove the row, or pass {flag} to keep it")
        _log.warning("%s: %s", table.locate(row), problem)


def check_sides(table: Table, columns: tuple[int, int], ends: Coded) -> None:
    """Users and items are often numbered apart, and user 1 is then not item 1."""
    header = [table.names[column] for column in columns]
    if not all(any(kind.fullmatch(names.simplified(name)) for name in header) for kind in (_PEOPLE, _THINGS)):
        return
    sources, targets = (np.bincount(side, minlength=len(ends.texts)) > 0 for side in ends.codes)
    if (shared := sources & targets).any():
        relation = f"{header[0]}:to:{header[1]}={table.source.file_name}"
        raise ValueError(
            f"{table.source}: {ends.texts[shared.argmax()]!r} is under both {header[0]!r} and {header[1]!r}. "
            f"If those are two vertices, pass --relation {relation!r}; "
            f"if one, pass --source-column {header[0]!r} --target-column {header[1]!r}"
        )


def check_spellings(ids: np.ndarray, locate: Callable[[int], str]) -> None:
    """Ids are text, so a number format would double the vertices, or merge those that it rounds."""
    sample = dict.fromkeys([*ids[:_SAMPLE_IDS], *ids[:: len(ids) // _SAMPLE_IDS + 1]])
    formatted = [text for text in sample if text[:1].isdigit() and not text.isdigit()]
    every = set(ids) if any(map(integer_readings, formatted)) else set()
    twins = {text: own for text in formatted for own in integer_readings(text).values() if own in every}
    if rounded := [*filter(is_rounded, formatted)]:
        text, problem = rounded[0], why_unusable(rounded[0])
    elif len(twins) > 1:
        text = next(iter(twins))
        problem = f"{text!r} and {twins[text]!r} would be two vertices, as ids are text; spell them alike"
    else:
        return
    where = locate(int(np.argmax(ids == text)))
    raise ValueError(f"{where} {problem}, or pass --header or --no-header to keep the ids as they are")
