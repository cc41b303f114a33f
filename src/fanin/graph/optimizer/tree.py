"""The CBM format (Alves et al., 2024): each row as its parent's sum, plus and minus some neighbours.

Parents come from a minimum spanning tree over the rows and one empty row. The paper measures all pairs of
rows; here each row has a fixed number of candidates, so the time is linear in the edges.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from fanin.graph.optimizer.lines import PARTIAL, Lines
from fanin.native.compiled import compiled

# Rounding errors pass from parent to child, so a row this far from the root starts a new tree.
DEEPEST = 16
# Candidates are the latest few rows that share each of a few of the row's neighbours.
_SAMPLED_NEIGHBORS, _LATEST_ROWS, _CANDIDATES = 16, 32, 8


def delta_tree(pointers: np.ndarray, neighbors: np.ndarray, scratch: np.ndarray, alpha: int) -> Lines:
    """The lines for the rows between `pointers`. `scratch` is all -1, with an item for each neighbour."""
    order, parents = spanning_tree(pointers, neighbors, scratch, alpha)
    return Lines(*_deltas(pointers, neighbors, scratch, order, parents, DEEPEST))


def spanning_tree(
    pointers: np.ndarray, neighbors: np.ndarray, scratch: np.ndarray, alpha: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows depth first, and each one's parent. A parent must save over `alpha` entries; else it is -1."""
    root = len(pointers) - 1
    distances = _candidate_distances(pointers, neighbors, scratch)
    # SciPy reads a weight of 0 as no edge, and half a step more breaks ties in favour of the root.
    weights = np.where(distances < 0, 0, distances + alpha + 1.5)
    weights[root, :root] = np.diff(pointers) + 1
    tree = csgraph.minimum_spanning_tree(scipy.sparse.csr_array(weights))
    order, parents = csgraph.depth_first_order(tree, root, directed=False)
    return order[1:], np.where(parents == root, -1, parents)[:root]


@compiled
def _candidate_distances(pointers: np.ndarray, neighbors: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """How many neighbours two rows differ in, or -1 if they were not compared."""
    rows, first = len(pointers) - 1, pointers[0]
    distances, votes = np.empty((rows + 1, rows + 1), np.int64), np.zeros((rows, rows), np.int64)
    distances[:] = -1
    # For each edge, the latest of an earlier row with the same neighbour.
    earlier, row_of = np.empty(pointers[-1] - first, np.int64), np.empty(pointers[-1] - first, np.int64)
    for row in range(rows):
        for edge in range(pointers[row] - first, pointers[row + 1] - first):
            latest, row_of[edge] = scratch[neighbors[first + edge]], row
            earlier[edge] = earlier[latest] if latest >= 0 and row_of[latest] == row else latest
            scratch[neighbors[first + edge]] = edge
    for edge in range(first, pointers[-1]):
        scratch[neighbors[edge]] = -1

    for row in range(1, rows):
        start, stop = pointers[row], pointers[row + 1]
        for edge in range(start - first, stop - first, (stop - start) // _SAMPLED_NEIGHBORS + 1):
            for _ in range(_LATEST_ROWS):
                edge = earlier[edge]
                if edge < 0:
                    break
                votes[row, row_of[edge]] += 1
        for edge in range(start, stop):
            scratch[neighbors[edge]] += 1
        for _ in range(_CANDIDATES):
            other = 0
            for candidate in range(row):
                other = candidate if votes[row, candidate] >= votes[row, other] else other
            if not votes[row, other]:
                break
            votes[row, other] = common = 0
            for edge in range(pointers[other], pointers[other + 1]):
                common += scratch[neighbors[edge]] >= 0
                scratch[neighbors[edge]] -= 1
            for edge in range(pointers[other], pointers[other + 1]):
                scratch[neighbors[edge]] += 1
            distances[row, other] = stop - start + pointers[other + 1] - pointers[other] - 2 * common
        for edge in range(start, stop):
            scratch[neighbors[edge]] = -1
    return distances


@compiled
def _deltas(
    pointers: np.ndarray,
    neighbors: np.ndarray,
    scratch: np.ndarray,
    order: np.ndarray,
    parents: np.ndarray,
    deepest: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A parent's sum goes to a slot, and a second line copies it from there to its row."""
    count = len(order)
    depth, children = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for row in order:
        if parents[row] >= 0 and depth[parents[row]] < deepest:
            depth[row] = depth[parents[row]] + 1
            children[parents[row]] += 1
    rows, ends = np.empty(2 * count, np.int64), np.zeros(2 * count + 1, np.int64)
    entries, line_of = np.empty(pointers[-1] - pointers[0] + 2 * count, np.int64), np.empty(count, np.int64)
    lines = size = 0
    for row in order:
        start = stop = 0
        if depth[row]:
            start, stop = pointers[parents[row]], pointers[parents[row] + 1]
            entries[size], size = PARTIAL + line_of[parents[row]], size + 1
        for edge in range(start, stop):
            scratch[neighbors[edge]] += 1
        for edge in range(pointers[row], pointers[row + 1]):
            if scratch[neighbors[edge]] >= 0:
                scratch[neighbors[edge]] -= 1
            else:
                entries[size], size = neighbors[edge], size + 1
        for edge in range(start, stop):
            if scratch[neighbors[edge]] >= 0:
                scratch[neighbors[edge]] -= 1
                entries[size], size = ~neighbors[edge], size + 1
        if children[row]:
            rows[lines], ends[lines + 1], line_of[row] = -1, size, lines
            entries[size] = PARTIAL + lines
            lines, size = lines + 1, size + 1
        rows[lines], ends[lines + 1] = row, size
        lines += 1
    return rows[:lines], ends[: lines + 1], entries[:size]
