"""Gives the vertices of one type their rows in a batch, in the order in which they are met."""

from __future__ import annotations

import numpy as np

from fanin.sampling import kernels

_LARGEST_MARK = np.iinfo(np.int32).max


class Marks:
    """A number for each vertex of the graph, for one batch at a time.

    Each batch counts on from where the last one stopped, so nothing is cleared between them.
    """

    def __init__(self, size: int) -> None:
        self.values, self.base = np.zeros(size, np.int32), 1

    def make_room(self, seeds: int) -> None:
        if self.base + seeds + len(self.values) > _LARGEST_MARK:
            self.values[:], self.base = 0, 1


class Numbering:
    """One row for each vertex, and for each repeat of a seed."""

    trees: np.ndarray | None = None

    def __init__(self, seeds: np.ndarray, marks: Marks) -> None:
        marks.make_room(len(seeds))
        self._marks, self._base = marks, marks.base
        self.vertices = seeds
        distinct, first = np.unique(seeds, return_index=True)
        marks.values[distinct] = self._base + first
        marks.base += len(seeds)

    def add(self, sources: np.ndarray, trees: np.ndarray | None) -> None:
        """Turns the ids in `sources` into rows, and makes new rows where there are none."""
        count, found = len(self.vertices), np.empty(len(sources), np.int32)
        new = kernels.renumber(sources, self._marks.values, self._base, count, found)
        self._marks.base += new
        self.vertices = np.concatenate([self.vertices, found[:new]])

    def find(self, sources: np.ndarray, trees: np.ndarray | None) -> np.ndarray:
        """The rows of these vertices, negative where they have none."""
        return self._marks.values[sources] - np.int32(self._base)


class DisjointNumbering:
    """One row for each vertex in each seed's own tree."""

    def __init__(self, seeds: np.ndarray, trees: np.ndarray) -> None:
        self.vertices, self.trees = seeds, trees

    def add(self, sources: np.ndarray, trees: np.ndarray | None) -> None:
        keys = self._renumber(sources, trees)
        self.vertices, self.trees = keys & 0xFFFFFFFF, keys >> 32

    def find(self, sources: np.ndarray, trees: np.ndarray | None) -> np.ndarray:
        self._renumber(rows := sources.copy(), trees)
        return np.where(rows < len(self.vertices), rows, np.int32(-1))

    def _renumber(self, sources: np.ndarray, trees: np.ndarray | None) -> np.ndarray:
        assert trees is not None
        count = len(self.vertices)
        keys = np.concatenate([self.trees << 32 | self.vertices, trees << 32 | sources])
        slots = np.full(2 << len(keys).bit_length(), -1, np.int32)
        return keys[: count + kernels.renumber_keys(keys, count, slots, sources)]
