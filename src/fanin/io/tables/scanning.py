"""Compiled loops that cut a block of UTF-8 text into cells, and turn cells into numbers or codes.

A block ends with a line feed, and at least 8 more bytes follow it, so that a word can be loaded anywhere.
`cells[row * width + column]` is a cell's start and length. Each loop gives up on what it does not know.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from fanin.graph.optimizer.compiled import compiled

GAVE_UP = -1
_TAB, _LINE_FEED, _RETURN, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO = map(ord, '\t\n\r "+-0')
_U = np.uint64
_ONES = _U(0x0101010101010101)
_MIXER = _U(0x9E3779B97F4A7C15)
_POWERS = 10.0 ** np.arange(23)
# A slot holds a text's hash above these bits, and its place in the store below them.
_PLACE_BITS = _U(36)
_PLACE_MASK = _U((1 << 36) - 1)
_BATCH = 64
# LLVM inlines these, and then drops the counting of references to their arrays.
_inlined: Any = numba.njit(forceinline=True, _nrt=False)  # type: ignore[call-overload]


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _load_word(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(
            builder.bitcast(_address(context, builder, *call), ir.IntType(64).as_pointer()), align=1
        )

    return numba.uint64(array, numba.int64), generate


def _fetch_ahead(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(
            prefetch, [builder.bitcast(_address(context, builder, *call), pointer), *map(number, (0, 3, 1))]
        )
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate


def _count_low_zeros(_: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(0))


_word: Any = intrinsic(_load_word)
_prefetch: Any = intrinsic(_fetch_ahead)
_low_zeros: Any = intrinsic(_count_low_zeros)


@compiled
def count_lines(data: np.ndarray) -> int:
    count = 0
    for index in range(len(data)):
        count += data[index] == _LINE_FEED
    return count


@_inlined
def _next_stop(text: np.ndarray, at: int, separators: np.uint64) -> int:
    """The next separator, control character, space or quote, found eight bytes at a time."""
    while True:
        word = _word(text, at)
        other = word ^ separators
        found = ((word - _ONES * _U(_QUOTE + 1)) & ~word | (other - _ONES) & ~other) & _ONES * _U(0x80)
        if found:
            return at + (_low_zeros(found) >> 3)
        at += 8


@compiled
def split(
    text: np.ndarray, end: int, separator: int, comments: np.ndarray, width: int, cells: np.ndarray
) -> int:
    """The number of rows, less the empty ones and comments."""
    separators, is_spaced = _ONES * _U(separator), separator == _SPACE
    at = rows = 0
    while at < end:
        first = text[_U(at)]
        if comments[first] and (
            text[at + 1] in (_SPACE, _LINE_FEED, _RETURN) or (is_spaced and text[at + 1] == _TAB)
        ):
            while text[at] != _LINE_FEED:
                if text[at] == _RETURN and text[at + 1] != _LINE_FEED:
                    return GAVE_UP
                at += 1
            at += 1
            continue
        column = filled = 0
        while True:
            start, at = at, _next_stop(text, at, separators)
            stop, ending = at, text[_U(at)]
            if (ending != separator and ending != _LINE_FEED) or (is_spaced and at == start):
                start, stop, at = _padded_cell(text, start, separator)
                if at == GAVE_UP:
                    return GAVE_UP
                ending = text[at]
            at += 1
            if column < width:
                place = _U(rows * width + column)
                cells[place, 0], cells[place, 1] = start, stop - start
            elif stop > start:
                return GAVE_UP
            filled += stop - start
            column += stop > start or not is_spaced
            if ending == _LINE_FEED:
                break
        if filled and column < width:
            return GAVE_UP
        rows += filled > 0
    return rows


@_inlined
def _is_padding(byte: int, separator: int) -> bool:
    return byte == _SPACE or (byte == _TAB and separator != _TAB)


@_inlined
def _padded_cell(text: np.ndarray, at: int, separator: int) -> tuple[int, int, int]:
    """A cell's start and stop inside its spaces and quotes, and where it ends. Inner quotes stay doubled."""
    is_spaced = separator == _SPACE
    while _is_padding(text[_U(at)], separator):
        at += 1
    start = at
    if text[_U(at)] == _QUOTE:
        start = at = at + 1
        while text[_U(at)] != _QUOTE or text[_U(at + 1)] == _QUOTE:
            if text[_U(at)] < _SPACE:
                return 0, 0, GAVE_UP
            at += 2 if text[_U(at)] == _QUOTE else 1
        stop, at = at, at + 1
        if is_spaced and stop == start:
            return 0, 0, GAVE_UP
        while not is_spaced and _is_padding(text[_U(at)], separator):
            at += 1
    else:
        while True:
            at = _next_stop(text, at, _ONES * _U(separator))
            byte = text[_U(at)]
            if byte in (separator, _LINE_FEED, _RETURN) or (is_spaced and byte == _TAB):
                break
            if (byte < _SPACE and byte != _TAB) or (byte == _QUOTE and text[at + 1] == _QUOTE):
                return 0, 0, GAVE_UP
            at += 1
        stop = at
    while start < stop and text[_U(start)] <= _SPACE:
        start += 1
    while start < stop and text[_U(stop - 1)] <= _SPACE:
        stop -= 1
    at += text[_U(at)] == _RETURN and text[_U(at + 1)] == _LINE_FEED
    byte = text[_U(at)]
    is_ended = byte in (separator, _LINE_FEED) or (is_spaced and byte == _TAB)
    return start, stop, at if is_ended else GAVE_UP


@_inlined
def _eight_digits(word: np.uint64, length: int) -> int:
    """The number that the first 1 to 8 bytes spell, or a negative one."""
    digits = (word ^ _ONES * _U(_ZERO)) << _U(64 - 8 * length)
    if (digits | digits + _ONES * _U(6)) & _ONES * _U(0xF0):
        return GAVE_UP
    pairs = (digits * _U(10 << 8 | 1) >> _U(8)) & _U(0x00FF00FF00FF00FF)
    fours = (pairs * _U(100 << 16 | 1) >> _U(16)) & _U(0x0000FFFF0000FFFF)
    return np.int64(fours * _U(10000 << 32 | 1) >> _U(32))  # type: ignore[return-value]


@compiled
def integers(text: np.ndarray, cells: np.ndarray, width: int, column: int, out: np.ndarray) -> int:
    """The largest, if each is 0 or up to 19 digits that start with another, and is safely below 2⁶³."""
    largest = 0
    for row in range(len(out)):
        place = _U(row * width + column)
        start, length = np.int64(cells[place, 0]), np.int64(cells[place, 1])
        word = _word(text, start)
        if not 0 < length <= 19 or (length > 1 and word & _U(0xFF) == _U(_ZERO)):
            return GAVE_UP
        first = (length - 1 & 7) + 1
        value = _eight_digits(word, first)
        for at in range(start + first, start + length, 8):
            further = _eight_digits(_word(text, at), 8)
            value = GAVE_UP if min(value, further) < 0 or value >= 92233720368 else value * 10**8 + further
        if value < 0:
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
        while at < stop and (
            _ZERO <= text[_U(at)] <= _ZERO + 9 or (text[_U(at)] == mark and not is_fraction)
        ):
            if text[_U(at)] == mark:
                is_fraction = 1
            elif digits < 10**17:
                digits, count, exponent = 10 * digits + text[_U(at)] - _ZERO, 1, exponent - is_fraction
            else:
                exponent += 1 - is_fraction
            at += 1
        if at + 1 < stop and text[at] | 0x20 == ord("e"):
            sign = -1 if text[at + 1] == _MINUS else 1
            at += 1 + (text[at + 1] in (_MINUS, _PLUS))
            power = _eight_digits(_word(text, at), stop - at) if 0 < stop - at <= 3 else GAVE_UP
            at, exponent = np.int64(GAVE_UP if power < 0 else stop), exponent + sign * power
        if at != stop or not count or abs(exponent) > 280:
            return GAVE_UP
        scale = _POWERS[abs(exponent)] if abs(exponent) < len(_POWERS) else 10.0 ** float(abs(exponent))
        value = digits / scale if exponent < 0 else digits * scale
        out[row] = -value if is_negative else value
    return 0


@_inlined
def _part(text: np.ndarray, start: int, length: int, offset: int) -> np.uint64:
    """Up to eight bytes of a cell, filled up with zeros."""
    word, left = _word(text, start + offset), length - offset
    return word if left >= 8 else word & (_U(1) << _U(8 * left)) - _U(1)


@_inlined
def _hashed(text: np.ndarray, start: int, length: int, seed: np.uint64) -> np.uint64:
    state = seed + _U(length)
    for offset in range(0, length, 8):
        state = (state ^ _part(text, start, length, offset)) * _MIXER
        state ^= state >> _U(32)
    state *= _MIXER
    return state ^ state >> _U(32)


@_inlined
def _is_stored(store: np.ndarray, place: int, text: np.ndarray, start: int, length: int) -> bool:
    difference = store[_U(place)] & _U(0xFFFFFFFF) ^ _U(length)
    for offset in range(0, 0 if difference else length, 8):
        difference |= store[_U(place + 1 + (offset >> 3))] ^ _part(text, start, length, offset)
    return difference == 0


@compiled
def intern(
    text: np.ndarray,
    cells: np.ndarray,
    slots: np.ndarray,
    store: np.ndarray,
    state: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each cell's code in a hash table that has room for them all, with new texts numbered as they come.

    A text is stored as a word of its code and length, then its bytes. `state` is the number of texts, the
    words in use and the seed. A batch's slots, then its texts, are fetched together, so the misses overlap.
    """
    count, used, seed = state[0], state[1], _U(state[2])
    mask = len(slots) - 1
    hashes = np.empty(_BATCH, np.uint64)
    for first in range(0, len(cells), _BATCH):
        size = min(_BATCH, len(cells) - first)
        for i in range(size):
            hashes[i] = _hashed(text, cells[first + i, 0], cells[first + i, 1], seed)
            _prefetch(slots, np.int64(hashes[i]) & mask)
        for i in range(size):
            position = np.int64(hashes[i]) & mask
            slot = slots[_U(position)]
            slot = slot if (slot ^ hashes[i]) >> _PLACE_BITS == 0 else slots[_U(position + 1 & mask)]
            _prefetch(store, np.int64(slot & _PLACE_MASK))
            _prefetch(store, np.int64(slot & _PLACE_MASK) + (cells[first + i, 1] + 7 >> 3))
        for i in range(size):
            start, length = np.int64(cells[first + i, 0]), np.int64(cells[first + i, 1])
            position = np.int64(hashes[i]) & mask
            while True:
                slot = slots[_U(position)]
                place = np.int64(slot & _PLACE_MASK)
                if place == 0:
                    break
                if (slot ^ hashes[i]) >> _PLACE_BITS == 0 and _is_stored(store, place, text, start, length):
                    break
                position = position + 1 & mask
            if place == 0:
                place, slots[position] = used, hashes[i] & ~_PLACE_MASK | _U(used)
                store[place] = _U(count << 32 | length)
                for offset in range(0, length, 8):
                    store[place + 1 + (offset >> 3)] = _part(text, start, length, offset)
                count, used = count + 1, used + 1 + (length + 7 >> 3)
            out[first + i] = store[_U(place)] >> _U(32)
    state[0], state[1] = count, used


@compiled
def stored_cells(store: np.ndarray, count: int) -> np.ndarray:
    """Where the texts are among the store's bytes."""
    cells, place = np.empty((count, 2), np.int64), np.int64(1)
    for code in range(count):
        length = np.int64(store[place] & _U(0xFFFFFFFF))
        cells[code, 0], cells[code, 1] = 8 * (place + 1), length
        place += 1 + (length + 7 >> 3)
    return cells


@compiled
def as_lines(text: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
    at = 0
    for cell in range(len(cells)):
        for offset in range(cells[cell, 1]):
            out[_U(at + offset)] = text[_U(cells[cell, 0] + offset)]
        out[at + cells[cell, 1]] = _LINE_FEED
        at += cells[cell, 1] + 1


@compiled
def translate(codes: np.ndarray, table: np.ndarray) -> None:
    for index in range(len(codes)):
        codes[index] = table[_U(codes[index])]


@compiled
def mark(values: np.ndarray, is_used: np.ndarray) -> None:
    for value in values:
        # Threads share the table, and a store would take its cache line from the others.
        if not is_used[_U(value)]:
            is_used[_U(value)] = True


@compiled
def spelled(values: np.ndarray) -> np.ndarray:
    """Integers from 0 up, a line each."""
    out = np.empty(20 * len(values), np.uint8)
    at = len(out)
    for index in range(len(values) - 1, -1, -1):
        value = _U(values[index])
        at -= 1
        out[at] = _LINE_FEED
        while value or out[at] == _LINE_FEED:
            at -= 1
            out[_U(at)], value = value % _U(10) + _U(_ZERO), value // _U(10)
    return out[at:]
