"""Runs `Blocks` on integers instead of features: to check them, and to find which line reads which."""

from __future__ import annotations

import numpy as np

from fanin.graph.graph import DESTINATION, SOURCE, Graph
from fanin.graph.layout import MOST_SLOTS, Blocks
from fanin.graph.rows import hub_degree
from fanin.native.compiled import AHEAD, compiled, prefetch


def _marks(count: int) -> np.ndarray:
    return np.random.PCG64(0).random_raw(count).view(np.int64)


def fingerprints(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """For each source and each destination, the sum of 64 random bits for each of its neighbours."""
    sums, marks = [np.zeros(size, np.int64) for size in graph.sizes], _marks(max(graph.sizes))
    _add_marks(graph._ends.numpy(), marks, *sums)
    return sums[SOURCE], sums[DESTINATION]


@compiled
def _add_marks(
    ends: np.ndarray, marks: np.ndarray, at_sources: np.ndarray, at_destinations: np.ndarray
) -> None:
    for edge in range(ends.shape[1]):
        later = min(edge + AHEAD, ends.shape[1] - 1)
        for side, sums in ((SOURCE, at_sources), (DESTINATION, at_destinations)):
            prefetch(marks, ends[side, later])
            prefetch(sums, ends[side, later])
        at_sources[ends[SOURCE, edge]] += marks[ends[DESTINATION, edge]]
        at_destinations[ends[DESTINATION, edge]] += marks[ends[SOURCE, edge]]


def check_blocks(graph: Graph, blocks: tuple[Blocks | None, Blocks | None]) -> None:
    for side, (own, expected) in enumerate(zip(blocks, fingerprints(graph), strict=True)):
        if own is not None and (fault := _fault_in(own, graph, side, expected)):
            raise ValueError(f"in the compressed sums, {fault}")


def _fault_in(blocks: Blocks, graph: Graph, side: int, expected: np.ndarray) -> str | None:
    """Why these blocks are not the sums of this side, whose fingerprints are `expected`; None if they are."""
    starts, targets, _, sources, slots = (array.numpy() for array in blocks.arrays)
    counts, firsts, far_count = blocks.entry_counts(), starts[:, 0], graph.sizes[1 - side]
    if len(starts) < 2 or firsts[0] or firsts[-1] != len(targets) or (firsts[1:] <= firsts[:-1]).any():
        return "the blocks do not cover the lines"
    ends = np.concatenate([[[0, 0]], counts.cumsum(0)])
    if len(counts) != len(targets) or ends[-1].tolist() != [len(sources), len(slots)]:
        return "the lines do not cover the entries"
    if not np.array_equal(starts[:, 1:], ends[firsts]):
        return "a block does not start at its first entry"
    for values, low, high in (
        (targets, -MOST_SLOTS, graph.sizes[side]),
        (sources, -far_count, far_count),
        (slots, 0, MOST_SLOTS),
    ):
        if len(values) and (values.min() < low or values.max() >= high):
            return "an index is out of range"
    vertices = targets[targets >= 0]
    is_plain = graph._degree(side).numpy() <= hub_degree(graph.num_edges)
    if not np.array_equal(np.bincount(vertices, minlength=len(is_plain)), is_plain):
        return "a row is missing or repeated"
    producers, _ = dependencies(blocks)
    if (producers < 0).any():
        return "a slot is read before it is written"
    sums = _run_lines(ends, sources, producers, _marks(far_count))
    return None if np.array_equal(sums[targets >= 0], expected[vertices]) else "a sum is not its row's"


def dependencies(blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """The line that wrote each slot that is read (or -1), and the longest chain of lines under each line."""
    starts, targets, _, _, slots = (array.numpy() for array in blocks.arrays)
    return _follow_slots(starts, targets, blocks.entry_counts(), slots)


@compiled
def _follow_slots(
    starts: np.ndarray, targets: np.ndarray, counts: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    writer, depth = np.zeros(MOST_SLOTS, np.int64), np.zeros(len(targets), np.int64)
    producers, at = np.empty(len(slots), np.int64), 0
    writer[:] = -1
    for block in range(len(starts) - 1):
        for line in range(starts[block, 0], starts[block + 1, 0]):
            for _ in range(counts[line, 1]):
                producer = writer[slots[at]]
                # A line may run in several tiles, so it must not write the slot that it reads.
                producers[at] = (
                    producer if producer >= starts[block, 0] and targets[line] != ~slots[at] else -1
                )
                depth[line] = max(depth[line], depth[producer] + 1)
                at += 1
            if targets[line] < 0:
                writer[~targets[line]] = line
    return producers, depth


@compiled
def _run_lines(ends: np.ndarray, sources: np.ndarray, producers: np.ndarray, marks: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(ends) - 1, np.int64)
    for line in range(len(sums)):
        for at in range(ends[line, 0], ends[line + 1, 0]):
            sums[line] += marks[sources[at]] if sources[at] >= 0 else -marks[~sources[at]]
        for at in range(ends[line, 1], ends[line + 1, 1]):
            sums[line] += sums[producers[at]]
    return sums
