"""From a side's rows to `Blocks`: cutting them into blocks, and giving each partial sum a slot."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from fanin.graph.layout import MOST_SLOTS, Blocks
from fanin.graph.rows import Rows
from fanin.native.compiled import AHEAD, compiled, prefetch

PARTIAL = 1 << 62
MOST_PARTIAL_SUMS = MOST_SLOTS
_MOST_ROWS, _FEWEST_ROWS = 512, 64
# A block runs on one thread, so there should be many, but smaller ones have less to share.
_FEWEST_BLOCKS, _FEWEST_EDGES, _MOST_EDGES = 32, 1 << 14, 1 << 18


class Lines(NamedTuple):
    """One block. Line `i` adds `entries[ends[i]:ends[i + 1]]`, for its row, or for later lines if that is -1.

    An entry is a neighbour, `~neighbour` to subtract it, or `PARTIAL` plus the number of an earlier line.
    """

    rows: np.ndarray
    ends: np.ndarray
    entries: np.ndarray


# Takes a block's row pointers and all the neighbours.
Compressor = Callable[[np.ndarray, np.ndarray], Lines]


class CutRows:
    """The rows that are not hubs, in blocks that part where neighbouring rows have the least in common."""

    def __init__(self, rows: Rows, far_count: int) -> None:
        degree, self.neighbors = np.diff(rows.pointers.numpy()), rows.neighbors.numpy()
        self.vertices = np.arange(rows.count) if rows.vertices is None else rows.vertices.numpy()
        if rows.longest > rows.hub_degree:
            is_plain = degree <= rows.hub_degree
            self.neighbors = self.neighbors[np.repeat(is_plain, degree)]
            degree, self.vertices = degree[is_plain], self.vertices[is_plain]
        self.pointers = np.concatenate([[0], degree.cumsum(dtype=np.int64)])
        self.dtype = rows.neighbors.dtype
        most_edges = min(max(rows.num_edges // _FEWEST_BLOCKS, _FEWEST_EDGES), _MOST_EDGES)
        self.bounds = _cut(self.pointers, self.neighbors, far_count, most_edges)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def edges_in(self, numbers: Sequence[int]) -> int:
        return int(np.diff(self.pointers[self.bounds])[numbers].sum())

    def compressed(self, compress: Compressor, numbers: Sequence[int]) -> Blocks:
        """The blocks with these numbers."""
        lines, sources, slots = ([np.empty(shape, np.int16)] for shape in ((0, 3), 0, 0))
        for number in numbers:
            first, stop = self.bounds[number : number + 2]
            block = compress(self.pointers[first : stop + 1], self.neighbors)
            targets = np.where(block.rows < 0, -1, self.vertices[first + block.rows]).astype(np.int64)
            packed = _give_slots(targets, block.ends, block.entries)
            for found, part in zip((lines, sources, slots), packed, strict=True):
                found.append(part.copy())
        table = np.concatenate(lines)
        starts = np.cumsum([list(map(len, parts)) for parts in zip(lines, sources, slots, strict=True)], 0)
        return Blocks(
            torch.from_numpy(starts).to(self.dtype),
            torch.from_numpy(table[:, 0].copy()).to(self.dtype),
            torch.from_numpy(table[:, 1:].astype(np.int16, order="C")),
            torch.from_numpy(np.concatenate(sources)).to(self.dtype),
            torch.from_numpy(np.concatenate(slots)),
        )


@compiled
def _cut(pointers: np.ndarray, neighbors: np.ndarray, far_count: int, most_edges: int) -> np.ndarray:
    rows = len(pointers) - 1
    # For each row, the neighbours that are used both shortly before it and from it on.
    crossing, last_use = np.zeros(rows + 2, np.int64), np.zeros(far_count, np.int64)
    for row in range(rows):
        near = 0
        for edge in range(pointers[row], pointers[row + 1]):
            prefetch(last_use, neighbors[min(edge + AHEAD, len(neighbors) - 1)])
            after = last_use[neighbors[edge]]
            last_use[neighbors[edge]] = row + 1
            if after and row - after < _FEWEST_ROWS:
                crossing[after] += 1
                near += 1
        crossing[row + 1] -= near
    for row in range(rows):
        crossing[row + 1] += crossing[row]

    bounds, count = np.zeros(rows + 1, np.int64), 0
    first = 0
    while first < rows:
        last = first + 1
        while last < min(first + _MOST_ROWS, rows) and pointers[last + 1] - pointers[first] <= most_edges:
            last += 1
        best = last
        for stop in range(last - 1, first + (last - first) // 4, -1):
            # A shorter block must be clearly better.
            if 2 * crossing[stop] < crossing[best]:
                best = stop
        count += 1
        bounds[count] = first = best
    return bounds[: count + 1]


@compiled
def _give_slots(
    targets: np.ndarray, ends: np.ndarray, entries: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each line's (target, sources, slots) and their entries. A slot is reused after its last reader."""
    count = len(targets)
    table, last_reader = np.zeros((count, 3), np.int64), np.zeros(count, np.int64)
    sources, slots = np.empty(len(entries), np.int64), np.empty(len(entries), np.int16)
    for at in range(len(entries)):
        if entries[at] >= PARTIAL:
            last_reader[entries[at] - PARTIAL] = at
    free = np.empty(count, np.int64)
    num_free = num_used = num_sources = num_slots = 0
    for line in range(count):
        if targets[line] >= 0:
            table[line, 0] = targets[line]
        elif num_free:
            num_free -= 1
            table[line, 0] = ~free[num_free]
        else:
            table[line, 0], num_used = ~num_used, num_used + 1
        for at in range(ends[line], ends[line + 1]):
            if entries[at] < PARTIAL:
                sources[num_sources], num_sources = entries[at], num_sources + 1
                table[line, 1] += 1
                continue
            slot = ~table[entries[at] - PARTIAL, 0]
            slots[num_slots], num_slots = slot, num_slots + 1
            table[line, 2] += 1
            if last_reader[entries[at] - PARTIAL] == at:
                free[num_free], num_free = slot, num_free + 1
    return table, sources[:num_sources], slots[:num_slots]
