"""From cells to numbers, and from integers back to text."""

import numpy as np

from fanin.io.tables.scanner.words import GAVE_UP, LINE_FEED, ONES, U, inlined, word_at
from fanin.native.compiled import compiled

_PLUS, _MINUS, _ZERO = map(ord, "+-0")
_MOST_ABOVE_EIGHT_DIGITS = 2**63 // 10**8 - 1
_POWERS = 10.0 ** np.arange(23)


@inlined
def _eight_digits(word: np.uint64, length: int) -> int:
    """The number that the first 1 to 8 bytes spell, or a negative one."""
    digits = (word ^ ONES * U(_ZERO)) << U(64 - 8 * length)
    if (digits | digits + ONES * U(6)) & ONES * U(0xF0):
        return GAVE_UP
    pairs = (digits * U(10 << 8 | 1) >> U(8)) & U(0x00FF00FF00FF00FF)
    fours = (pairs * U(100 << 16 | 1) >> U(16)) & U(0x0000FFFF0000FFFF)
    return np.int64(fours * U(10000 << 32 | 1) >> U(32))  # type: ignore[return-value]


@compiled
def integers(text: np.ndarray, cells: np.ndarray, width: int, column: int, out: np.ndarray) -> int:
    """The largest, if each is 0 or up to 19 digits that start with another, and is safely below 2⁶³."""
    largest = 0
    for row in range(len(out)):
        place = U(row * width + column)
        start, length = np.int64(cells[place, 0]), np.int64(cells[place, 1])
        word = word_at(text, start)
        if not 0 < length <= 19 or (length > 1 and word & U(0xFF) == U(_ZERO)):
            return GAVE_UP
        first, stop = (length - 1 & 7) + 1, start + length
        value = faults = _eight_digits(word, first)
        if length > 16:
            further = _eight_digits(word_at(text, stop - 16), 8)
            value, faults = value * 10**8 + further, faults | further
        if length > 8:
            further = _eight_digits(word_at(text, stop - 8), 8)
            faults |= further | _MOST_ABOVE_EIGHT_DIGITS - value
            value = value * 10**8 + further
        if faults < 0:
            return GAVE_UP
        out[row], largest = value, max(largest, value)
    return largest


@compiled
def reals(text: np.ndarray, cells: np.ndarray, width: int, column: int, mark: int, out: np.ndarray) -> int:
    """Empty cells are NaN. Up to 15 digits give the nearest float64, and more are within a few roundings."""
    for row in range(len(out)):
        at = np.int64(cells[row * width + column, 0])
        stop = at + cells[row * width + column, 1]
        if at == stop:
            out[row] = np.nan
            continue
        is_negative = text[at] == _MINUS
        at += is_negative or text[at] == _PLUS
        digits = count = exponent = is_fraction = 0
        while at < stop and (_ZERO <= text[U(at)] <= _ZERO + 9 or (text[U(at)] == mark and not is_fraction)):
            if text[U(at)] == mark:
                is_fraction = 1
            elif digits < 10**17:
                digits, count, exponent = 10 * digits + text[U(at)] - _ZERO, 1, exponent - is_fraction
            else:
                exponent += 1 - is_fraction
            at += 1
        if at + 1 < stop and text[at] | 0x20 == ord("e"):
            sign = -1 if text[at + 1] == _MINUS else 1
            at += 1 + (text[at + 1] in (_MINUS, _PLUS))
            power = _eight_digits(word_at(text, at), stop - at) if 0 < stop - at <= 3 else GAVE_UP
            at, exponent = np.int64(GAVE_UP if power < 0 else stop), exponent + sign * power
        if at != stop or not count or abs(exponent) > 280:
            return GAVE_UP
        scale = _POWERS[abs(exponent)] if abs(exponent) < len(_POWERS) else 10.0 ** float(abs(exponent))
        value = digits / scale if exponent < 0 else digits * scale
        out[row] = -value if is_negative else value
    return 0


@compiled
def spelled(values: np.ndarray) -> np.ndarray:
    """Integers from 0 up, a line each."""
    out = np.empty(20 * len(values), np.uint8)
    at = len(out)
    for index in range(len(values) - 1, -1, -1):
        value = U(values[index])
        at -= 1
        out[at] = LINE_FEED
        while value or out[at] == LINE_FEED:
            at -= 1
            out[U(at)], value = value % U(10) + U(_ZERO), value // U(10)
    return out[at:]
