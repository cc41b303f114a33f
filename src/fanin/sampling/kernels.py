"""The sampler's inner loops. They hold no lock, and each is compiled when it is first needed.

A row's random numbers depend on a key and on the row alone, never on the thread that draws them.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numpy import int64, uint64

from fanin.native.compiled import prefetch
from fanin.sampling.parallel import Parallel

_STEP = uint64(0x9E3779B97F4A7C15)
_TRIES = 8
_AHEAD = 48

# Leaving out the wrappers that nothing calls shortens compilation.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_kernel: Any = numba.njit(**_OPTIONS)
_inner: Any = numba.njit(**dict[str, Any](_OPTIONS, no_cpython_wrapper=True))


@_inner
def _mix(state: Any) -> Any:
    """SplitMix64's output for a state."""
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@_inner
def _fraction(state: Any) -> float:
    return int64(_mix(state) >> uint64(11)) * 2.0**-53


@Parallel
def draw_uniformly(
    low: int, high: int, key: int, replace: int, names: Any, starts: Any, stops: Any, offsets: Any, picks: Any
) -> None:
    """Fills each row's run of `picks` with positions from `starts[row]` up to `stops[row]`."""
    for row in range(low, high):
        start, degree = starts[row], stops[row] - starts[row]
        first, count = offsets[row], offsets[row + 1] - offsets[row]
        state = _mix(uint64(key ^ names[row]))
        if replace:
            for i in range(count):
                state += _STEP
                picks[first + i] = start + int64(_fraction(state) * degree)
        elif count == degree:
            for i in range(count):
                picks[first + i] = start + i
        elif degree <= 64:  # Floyd's algorithm, with a bit for each neighbour
            taken = int64(0)
            for i in range(count):
                state += _STEP
                last = degree - count + i
                pick = int64(_fraction(state) * (last + 1))
                pick = last if taken >> pick & 1 else pick
                taken |= 1 << pick
                picks[first + i] = start + pick
        elif count * count <= 8 * degree:  # Floyd's, with a search
            for i in range(count):
                state += _STEP
                last = degree - count + i
                pick, is_taken = start + int64(_fraction(state) * (last + 1)), False
                for j in range(i):
                    is_taken |= picks[first + j] == pick
                picks[first + i] = start + last if is_taken else pick
        else:  # Knuth's selection sampling: one pass over the row
            found = seen = 0
            while found < count:
                state += _STEP
                picks[first + found] = start + seen
                found += _fraction(state) * (degree - seen) < count - found
                seen += 1


@Parallel
def draw_by_weight(
    low: int,
    high: int,
    key: int,
    replace: int,
    names: Any,
    starts: Any,
    stops: Any,
    offsets: Any,
    picks: Any,
    weights: Any,
    sums: Any,
) -> None:
    """As `draw_uniformly`, in proportion to positive `weights`, whose running sums in each row are `sums`."""
    for row in range(low, high):
        start, stop, first, last = starts[row], stops[row], offsets[row], offsets[row + 1]
        state = _mix(uint64(key ^ names[row]))
        for end in range(first, last):  # without replacement, picks[first:end] stay sorted
            pick, place = -1, end
            if not replace and last - first == stop - start:
                picks[end] = start + end - first
                continue
            for _ in range(_TRIES):
                state += _STEP
                pick = _first_above(sums, start, stop - 1, _fraction(state) * sums[stop - 1])
                place = end if replace else _first_above(picks, first, end, pick)
                if replace or place == first or picks[place - 1] != pick:
                    break
                pick = -1
            if pick < 0:
                state += _STEP
                pick = _draw_from_rest(weights, start, stop, picks, first, end, _fraction(state))
                place = _first_above(picks, first, end, pick)
            for i in range(end, place, -1):
                picks[i] = picks[i - 1]
            picks[place] = pick


@_inner
def _first_above(values: Any, low: int, high: int, bound: Any) -> int:
    while low < high:
        middle = (low + high) >> 1
        if values[middle] > bound:
            high = middle
        else:
            low = middle + 1
    return low


@_inner
def _draw_from_rest(weights: Any, start: int, stop: int, picks: Any, first: int, end: int, at: float) -> int:
    """For a row whose weight is nearly all taken: one pass adds up the rest, and a second draws from it."""
    bound, pick = np.inf, -1
    for _ in range(2):
        total, skipped = 0.0, first
        for position in range(start, stop):
            if skipped < end and picks[skipped] == position:
                skipped += 1
                continue
            total, pick = total + weights[position], position
            if total > bound:
                break
        bound = at * total
    return pick


@Parallel
def read_edges(
    low: int,
    high: int,
    first_row: int,
    offsets: Any,
    picks: Any,
    neighbors: Any,
    sources: Any,
    destinations: Any,
) -> None:
    """The source of each pick, as the graph numbers it, and its destination, as the batch does."""
    for edge in range(offsets[low], offsets[high]):  # free of branches, so that its cache misses overlap
        sources[edge] = neighbors[picks[edge]]
    for row in range(low, high):
        for edge in range(offsets[row], offsets[row + 1]):
            destinations[edge] = first_row + row


@_kernel
def renumber(sources: np.ndarray, marks: np.ndarray, base: int, count: int, found: np.ndarray) -> int:
    """Replaces vertex ids by rows of the batch, which has `count`, and lists those that get a new row.

    `marks[id]` is `base + row`. Marks below `base` are left from earlier batches.
    """
    new, last = 0, len(sources) - 1
    for edge in range(len(sources)):
        prefetch(marks, sources[uint64(min(edge + _AHEAD, last))])
        vertex = uint64(sources[edge])
        row = marks[vertex] - base
        is_new = row >> 63
        row ^= (row ^ (count + new)) & is_new
        marks[vertex] = base + row
        sources[edge] = row
        found[uint64(new)] = vertex
        new -= is_new
    return new


@_kernel
def renumber_keys(keys: np.ndarray, count: int, slots: np.ndarray, sources: np.ndarray) -> int:
    """As `renumber`, through a hash table of rows, all -1. The first `count` keys are those of the batch's
    rows, and the rest those of the edges' sources. The new rows' keys end up behind the old."""
    mask, rows = len(slots) - 1, 0
    for position in range(len(keys)):
        key = keys[position]
        slot = int64(_mix(uint64(key))) & mask
        while slots[slot] >= 0 and keys[slots[slot]] != key:
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], keys[rows] = rows, key
            rows += 1
        if position >= count:
            sources[position - count] = slots[slot]
    return rows - count


@_kernel
def cut_at_time(times: np.ndarray, starts: np.ndarray, stops: np.ndarray, limits: np.ndarray) -> None:
    """Moves each stop back to the row's first edge that is later than its limit."""
    for row in range(len(starts)):
        stops[row] = _first_above(times, starts[row], stops[row], limits[row])


@_kernel
def add_up_rows(pointers: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(pointers) - 1):
        total = 0.0
        for position in range(pointers[row], pointers[row + 1]):
            total += weights[position]
            sums[position] = total
