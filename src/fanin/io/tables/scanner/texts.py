"""Numbering the distinct texts among cells."""

import secrets

import numpy as np

from fanin.io.tables.scanner.words import LINE_FEED, MIXER, U, inlined, word_at
from fanin.native.compiled import compiled, prefetch

# A slot holds a text's hash above these bits, and its place in the store below them.
_PLACE_BITS = U(36)
_PLACE_MASK = U((1 << 36) - 1)
_BATCH = 64


class TextTable:
    """A growing hash table that numbers texts as they come."""

    def __init__(self) -> None:
        self._slots, self._store = np.zeros(16, np.uint64), np.zeros(2, np.uint64)
        # The seed changes no result. It keeps a file from being made to collide.
        self._state = np.array([0, 1, secrets.randbits(63)])

    def codes(self, text: np.ndarray, cells: np.ndarray) -> np.ndarray:
        count, used, _ = self._state.tolist()
        out = np.empty(len(cells), np.int64)
        if (words := used + 2 * len(cells) + len(text) // 8 + 2) > len(self._store):
            self._store, old = np.empty(2 * words, np.uint64), self._store
            self._store[:used] = old[:used]
        if 2 * (count + len(cells)) > len(self._slots):
            self._slots = np.zeros(4 << (count + len(cells)).bit_length(), np.uint64)
            known = self._contents()
            self._state[:2] = 0, 1
            _intern(*known, self._slots, self._store, self._state, np.empty(count, np.int64))
        _intern(text, cells, self._slots, self._store, self._state, out)
        return out

    def absorb(self, other: "TextTable") -> np.ndarray:
        """The codes here of another table's texts. They come in pieces, lest room be made for them all."""
        text, cells = other._contents()
        pieces = np.array_split(cells, len(cells) // (1 << 16) + 1) if len(cells) else []
        codes = [self.codes(text[p[0, 0] : p[-1].sum() + 8], p - [p[0, 0], 0]) for p in pieces]
        return np.concatenate([np.zeros(0, np.int64), *codes])

    def lines(self) -> np.ndarray:
        """The texts' bytes, a line each."""
        text, cells = self._contents()
        lines = np.empty(cells[:, 1].sum() + len(cells), np.uint8)
        _as_lines(text, cells, lines)
        return lines

    def _contents(self) -> tuple[np.ndarray, np.ndarray]:
        """Bytes, and the cells among them."""
        return self._store.view(np.uint8), _stored_cells(self._store, self._state[0])


@inlined
def _part(text: np.ndarray, start: int, length: int, offset: int) -> np.uint64:
    """Up to eight bytes of a cell, filled up with zeros."""
    word, left = word_at(text, start + offset), length - offset
    return word if left >= 8 else word & (U(1) << U(8 * left)) - U(1)


@inlined
def _hashed(text: np.ndarray, start: int, length: int, seed: np.uint64) -> np.uint64:
    state = seed + U(length)
    for offset in range(0, length, 8):
        state = (state ^ _part(text, start, length, offset)) * MIXER
        state ^= state >> U(32)
    state *= MIXER
    return state ^ state >> U(32)


@inlined
def _is_stored(store: np.ndarray, place: int, text: np.ndarray, start: int, length: int) -> bool:
    difference = store[U(place)] & U(0xFFFFFFFF) ^ U(length)
    for offset in range(0, 0 if difference else length, 8):
        difference |= store[U(place + 1 + (offset >> 3))] ^ _part(text, start, length, offset)
    return difference == 0


@compiled
def _intern(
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
    count, used, seed = state[0], state[1], U(state[2])
    mask = len(slots) - 1
    hashes = np.empty(_BATCH, np.uint64)
    for first in range(0, len(cells), _BATCH):
        size = min(_BATCH, len(cells) - first)
        for i in range(size):
            hashes[i] = _hashed(text, cells[first + i, 0], cells[first + i, 1], seed)
            prefetch(slots, np.int64(hashes[i]) & mask)
        for i in range(size):
            position = np.int64(hashes[i]) & mask
            slot = slots[U(position)]
            slot = slot if (slot ^ hashes[i]) >> _PLACE_BITS == 0 else slots[U(position + 1 & mask)]
            prefetch(store, np.int64(slot & _PLACE_MASK))
            prefetch(store, np.int64(slot & _PLACE_MASK) + (cells[first + i, 1] + 7 >> 3))
        for i in range(size):
            start, length = np.int64(cells[first + i, 0]), np.int64(cells[first + i, 1])
            position = np.int64(hashes[i]) & mask
            while True:
                slot = slots[U(position)]
                place = np.int64(slot & _PLACE_MASK)
                if place == 0:
                    break
                if (slot ^ hashes[i]) >> _PLACE_BITS == 0 and _is_stored(store, place, text, start, length):
                    break
                position = position + 1 & mask
            if place == 0:
                place, slots[position] = used, hashes[i] & ~_PLACE_MASK | U(used)
                store[place] = U(count << 32 | length)
                for offset in range(0, length, 8):
                    store[place + 1 + (offset >> 3)] = _part(text, start, length, offset)
                count, used = count + 1, used + 1 + (length + 7 >> 3)
            out[first + i] = store[U(place)] >> U(32)
    state[0], state[1] = count, used


@compiled
def _stored_cells(store: np.ndarray, count: int) -> np.ndarray:
    """Where the texts are among the store's bytes."""
    cells, place = np.empty((count, 2), np.int64), np.int64(1)
    for code in range(count):
        length = np.int64(store[place] & U(0xFFFFFFFF))
        cells[code, 0], cells[code, 1] = 8 * (place + 1), length
        place += 1 + (length + 7 >> 3)
    return cells


@compiled
def _as_lines(text: np.ndarray, cells: np.ndarray, out: np.ndarray) -> None:
    at = 0
    for cell in range(len(cells)):
        for offset in range(cells[cell, 1]):
            out[U(at + offset)] = text[U(cells[cell, 0] + offset)]
        out[at + cells[cell, 1]] = LINE_FEED
        at += cells[cell, 1] + 1
