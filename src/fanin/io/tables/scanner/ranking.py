"""Replacing integers from 0 up by their ranks among the distinct ones, on a thread for each piece."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from fanin.io.tables.coded import is_dense
from fanin.io.tables.scanner.words import MIXER, U, inlined, low_zeros
from fanin.native.compiled import compiled, prefetch

T = TypeVar("T")

_BATCH, _AHEAD = 2048, 64


def in_threads(work: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
    """`map`, with a thread for each call."""
    with ThreadPoolExecutor(max(len(arguments[0]), 1)) as pool:
        return list(pool.map(work, *arguments))


def ranked(pieces: list[np.ndarray], largest: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct integers in order, and a table to `translate` each piece by, unless none is needed.

    Integers that lie far apart are first replaced by codes.
    """
    if is_dense(largest, sum(map(len, pieces))):
        is_used = np.zeros(largest + 1, bool)
        in_threads(_mark, pieces, [is_used] * len(pieces))
        return np.flatnonzero(is_used), [] if is_used.all() else [np.cumsum(is_used) - 1] * len(pieces)
    tables = in_threads(_IntegerTable, pieces)
    own = in_threads(_IntegerTable.integers, tables)
    every = np.concatenate(own)
    every.sort(kind="stable")  # which merges the sorted runs
    distinct = every[np.diff(every, prepend=-1) > 0]
    return distinct, in_threads(_IntegerTable.ranks, tables, own, [distinct] * len(tables))


class _IntegerTable:
    """A hash table that replaces integers by codes, numbered from 1 as they come.

    A slot holds an integer beside its code, or 0 for none, so that a look-up misses the cache only once.
    """

    def __init__(self, values: np.ndarray) -> None:
        # The seed changes no result. It keeps a file from being made to collide.
        self._seed, self._count = U(secrets.randbits(64)), 0
        self._slots = np.zeros((16 * _BATCH, 2), np.int64)
        while len(values := values[self._encode(values) :]):
            self._slots, old = np.zeros((2 * len(self._slots), 2), np.int64), self._slots
            _move(old, self._slots, self._seed)

    def integers(self) -> np.ndarray:
        """In order."""
        return np.sort(self._slots[:, 0].compress(self._slots[:, 1]))

    def ranks(self, own: np.ndarray, distinct: np.ndarray) -> np.ndarray:
        """For each code. `own` is `integers()`."""
        ranks, codes = np.empty(self._count + 1, np.int64), own.copy()
        _encode(codes, self._slots, self._seed, 0)
        ranks[codes] = distinct.searchsorted(own)
        return ranks

    def _encode(self, values: np.ndarray) -> int:
        done, self._count = _encode(values, self._slots, self._seed, self._count)
        return done


@inlined
def _home(value: int, slots: np.ndarray, seed: np.uint64) -> np.uint64:
    """From the hash's high bits, so that slots keep their order when the table grows."""
    mixed = (U(value) ^ seed) * MIXER
    return (mixed ^ mixed >> U(32)) * MIXER >> U(64 - low_zeros(U(len(slots))))


@compiled
def _encode(values: np.ndarray, slots: np.ndarray, seed: np.uint64, count: int) -> tuple[int, int]:
    """In place, until half of the slots are full. Returns the numbers of values done and of codes.

    Each round tries one slot for every value of a batch that has not found its own. So the slots can be
    fetched ahead, and no branch depends on a collision.
    """
    places, waiting = np.empty(_BATCH, np.uint64), np.empty(_BATCH, np.uint64)
    for first in range(0, len(values), _BATCH):
        if 2 * count > len(slots):
            return first, count
        size = min(_BATCH, len(values) - first)
        for i in range(size):
            places[i], waiting[i] = _home(values[U(first + i)], slots, seed), first + i
        while size:
            left = 0
            for i in range(size):
                prefetch(slots, np.int64(places[U(min(i + _AHEAD, size - 1))]))
                at, index = places[i], waiting[i]
                value = values[index]
                if not slots[at, 1]:
                    count += 1
                    slots[at, 0], slots[at, 1] = value, count
                is_found = slots[at, 0] == value
                values[index] += (slots[at, 1] - value) * is_found
                places[U(left)], waiting[U(left)] = at + U(1) & U(len(slots) - 1), index
                left += not is_found
            size = left
    return len(values), count


@compiled
def _move(old: np.ndarray, slots: np.ndarray, seed: np.uint64) -> None:
    for index in range(len(old)):
        if old[index, 1]:
            at = _home(old[index, 0], slots, seed)
            while slots[at, 1]:
                at = at + U(1) & U(len(slots) - 1)
            slots[at, 0], slots[at, 1] = old[index, 0], old[index, 1]


@compiled
def translate(codes: np.ndarray, table: np.ndarray) -> None:
    for index in range(len(codes)):
        codes[index] = table[U(codes[index])]


@compiled
def _mark(values: np.ndarray, is_used: np.ndarray) -> None:
    for value in values:
        # Threads share the table, and a store would take its cache line from the others.
        if not is_used[U(value)]:
            is_used[U(value)] = True
