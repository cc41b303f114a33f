"""Cutting a block of text into cells."""

import numpy as np

from fanin.io.tables.scanner.words import GAVE_UP, LINE_FEED, ONES, U, inlined, low_zeros, word_at
from fanin.native.compiled import compiled

_TAB, _RETURN, _SPACE, _QUOTE = map(ord, '\t\r "')


@compiled
def count_lines(data: np.ndarray) -> int:
    count = 0
    for index in range(len(data)):
        count += data[index] == LINE_FEED
    return count


@inlined
def _next_stop(text: np.ndarray, at: int, separators: np.uint64) -> int:
    """The next separator, control character, space or quote, found eight bytes at a time."""
    while True:
        word = word_at(text, at)
        other = word ^ separators
        found = ((word - ONES * U(_QUOTE + 1)) & ~word | (other - ONES) & ~other) & ONES * U(0x80)
        if found:
            return at + (low_zeros(found) >> 3)
        at += 8


@compiled
def split(
    text: np.ndarray, end: int, separator: int, comments: np.ndarray, width: int, cells: np.ndarray
) -> int:
    """The number of rows, less the empty ones and comments."""
    separators, is_spaced = ONES * U(separator), separator == _SPACE
    at = rows = 0
    while at < end:
        first = text[U(at)]
        if comments[first] and (
            text[at + 1] in (_SPACE, LINE_FEED, _RETURN) or (is_spaced and text[at + 1] == _TAB)
        ):
            while text[at] != LINE_FEED:
                if text[at] == _RETURN and text[at + 1] != LINE_FEED:
                    return GAVE_UP
                at += 1
            at += 1
            continue
        column = filled = 0
        while True:
            start, at = at, _next_stop(text, at, separators)
            stop, ending = at, text[U(at)]
            if (ending != separator and ending != LINE_FEED) or (is_spaced and at == start):
                start, stop, at = _padded_cell(text, start, separator)
                if at == GAVE_UP:
                    return GAVE_UP
                ending = text[at]
            at += 1
            if column < width:
                place = U(rows * width + column)
                cells[place, 0], cells[place, 1] = start, stop - start
            elif stop > start:
                return GAVE_UP
            filled += stop - start
            column += stop > start or not is_spaced
            if ending == LINE_FEED:
                break
        if filled and column < width:
            return GAVE_UP
        rows += filled > 0
    return rows


@inlined
def _is_padding(byte: int, separator: int) -> bool:
    return byte == _SPACE or (byte == _TAB and separator != _TAB)


@inlined
def _padded_cell(text: np.ndarray, at: int, separator: int) -> tuple[int, int, int]:
    """A cell's start and stop inside its spaces and quotes, and where it ends. Inner quotes stay doubled."""
    is_spaced = separator == _SPACE
    while _is_padding(text[U(at)], separator):
        at += 1
    start = at
    if text[U(at)] == _QUOTE:
        start = at = at + 1
        while text[U(at)] != _QUOTE or text[U(at + 1)] == _QUOTE:
            if text[U(at)] < _SPACE:
                return 0, 0, GAVE_UP
            at += 2 if text[U(at)] == _QUOTE else 1
        stop, at = at, at + 1
        if is_spaced and stop == start:
            return 0, 0, GAVE_UP
        while not is_spaced and _is_padding(text[U(at)], separator):
            at += 1
    else:
        while True:
            at = _next_stop(text, at, ONES * U(separator))
            byte = text[U(at)]
            if byte in (separator, LINE_FEED, _RETURN) or (is_spaced and byte == _TAB):
                break
            if (byte < _SPACE and byte != _TAB) or (byte == _QUOTE and text[at + 1] == _QUOTE):
                return 0, 0, GAVE_UP
            at += 1
        stop = at
    while start < stop and text[U(start)] <= _SPACE:
        start += 1
    while start < stop and text[U(stop - 1)] <= _SPACE:
        stop -= 1
    at += text[U(at)] == _RETURN and text[U(at + 1)] == LINE_FEED
    byte = text[U(at)]
    is_ended = byte in (separator, LINE_FEED) or (is_spaced and byte == _TAB)
    return start, stop, at if is_ended else GAVE_UP
