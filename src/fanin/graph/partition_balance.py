"""Moves a few vertices between parts until no part has too much work.

Partitioners take balance as a wish: hubs and small graphs defeat them. Here it is made certain.
"""

from __future__ import annotations

import heapq

import numpy as np
import scipy.sparse

TOLERANCE = 0.03


def giants(weights: np.ndarray, parts: int) -> np.ndarray:
    """The vertices that outweigh an even share of what the heavier ones leave, and so deserve a part each."""
    heaviest = np.argsort(-weights, kind="stable")[: parts - 1]
    left = weights.sum() - np.cumsum(weights[heaviest]) + weights[heaviest]
    is_giant = weights[heaviest] * (parts - np.arange(len(heaviest))) >= left
    return heaviest[: np.logical_and.accumulate(is_giant).sum()]


def heaviest_first(weights: np.ndarray, parts: int) -> np.ndarray:
    """Each vertex in turn joins the lightest part."""
    owner = np.empty(len(weights), np.int64)
    loads = [(0, part) for part in range(min(parts, len(weights)))]
    for vertex in np.argsort(-weights, kind="stable"):
        load, part = loads[0]
        owner[vertex] = part
        heapq.heapreplace(loads, (load + int(weights[vertex]), part))
    return owner


def rebalanced(
    owner: np.ndarray, weights: np.ndarray, parts: int, neighbors: scipy.sparse.csr_array
) -> np.ndarray:
    """Parts within the tolerance of the mean, unless the heavy vertices could not be packed so well."""
    total = int(weights.sum())
    limit = max(int(total / parts * (1 + TOLERANCE)), -(-total // parts))
    if _loads(owner, weights, parts).max() <= limit:
        return owner
    owner = owner.copy()
    # While a part is over the limit, the lightest is under the mean, and has room for any other vertex.
    is_heavy = weights > limit - (total - 1) // parts
    owner[is_heavy] = _packed(owner[is_heavy], weights[is_heavy], parts, limit)
    loads = _loads(owner, weights, parts)
    for part in np.flatnonzero(loads > limit):
        members = np.flatnonzero((owner == part) & ~is_heavy)
        rows = neighbors[members]
        inside = rows @ (owner == part).astype(np.int64)
        for vertex in members[np.argsort((2 * inside - rows.sum(1)) / weights[members], kind="stable")]:
            if loads[part] <= limit:
                break
            near = owner[neighbors.indices[neighbors.indptr[vertex] : neighbors.indptr[vertex + 1]]]
            near = near[loads[near] + weights[vertex] <= limit]
            owner[vertex] = np.bincount(near).argmax() if len(near) else loads.argmin()
            loads[owner[vertex]] += weights[vertex]
            loads[part] -= weights[vertex]
    return owner


def _loads(owner: np.ndarray, weights: np.ndarray, parts: int) -> np.ndarray:
    return np.bincount(owner, weights, parts).astype(np.int64)


def _packed(owner: np.ndarray, weights: np.ndarray, parts: int, limit: int) -> np.ndarray:
    """Near the given parts if that meets the limit, and otherwise from scratch if that is better."""
    near, load = _swapped(owner, weights, parts, limit)
    if load <= limit:
        return near
    fresh, fresh_load = _swapped(heaviest_first(weights, parts), weights, parts, limit)
    return fresh if fresh_load < load else near


def _swapped(owner: np.ndarray, weights: np.ndarray, parts: int, limit: int) -> tuple[np.ndarray, int]:
    """The heaviest part trades a vertex for a lighter one for as long as that helps. Also gives its load."""
    # A weightless vertex in each part makes a plain move one more trade.
    count, padding = len(owner), np.arange(parts)
    owner, weights = np.append(owner, padding), np.append(weights, 0 * padding)
    loads = _loads(owner, weights, parts)
    while loads[top := loads.argmax()] > limit:
        members = np.flatnonzero(owner == top)
        shed = weights[members, None] - weights
        after = np.maximum(loads[top] - shed, loads[owner] + shed)
        row, taken = np.unravel_index(after.argmin(), after.shape)
        if after[row, taken] >= loads[top]:
            break
        loads[top] -= shed[row, taken]
        loads[owner[taken]] += shed[row, taken]
        owner[members[row]], owner[taken] = owner[taken], top
        owner[count:] = padding
    return owner[:count], int(loads.max())
