"""How many rows, edges and features one program holds at a time.

A warp's lanes cover the features of a few rows with 16-byte loads, and each lane adds up its own edges with
no exchange. The order of a block's dimensions is what brings that about.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import triton
from triton import next_power_of_2

from fanin.backends.triton.loops import Body, edge_terms
from fanin.backends.triton.memory import is_read, steps_of
from fanin.backends.triton.terms import EDGES, ROWS, Axis, Term

LANES = 32
_MOST_WARPS, _VECTOR_BYTES = 16, 16
# More than this many values of one row in each lane, and the row is shared among more warps.
_MOST_PER_LANE = 8
# Triton's limit on the elements of a block.
_LARGEST_BLOCK = 1 << 20
# After the contiguous dimension, Triton 3.6 deals out to lanes the first ones, and later releases the last.
_DEALS_FROM_FIRST = triton.__version__.startswith("3.6.")


@dataclass(frozen=True)
class Schedule:
    """The parameters that `python -m benchmarks.gpu` sweeps. The first three are powers of two.

    Args:
        warps: warps in a program, unless a row needs more. With one, no row waits for another warp's.
        columns: the features of a row that one program takes, where the row can be cut.
        in_flight: the registers in each lane that one turn of an edge loop loads into.
        hub_degree: rows longer than this are cut into pieces. By default it grows with the graph.
    """

    warps: int = 1
    columns: int = 128
    in_flight: int = 32
    hub_degree: int | None = None

    def __post_init__(self) -> None:
        for name in ("warps", "columns", "in_flight"):
            if (value := getattr(self, name)) != next_power_of_2(max(value, 1)):
                raise ValueError(f"{name} must be a power of two, not {value}")
        if self.hub_degree is not None and self.hub_degree < 1:
            raise ValueError(f"hub_degree must be at least 1, not {self.hub_degree}")


class Blocks(NamedTuple):
    # The length of each dimension, in the order of the dimensions.
    sizes: dict[Axis, int]
    # For each axis that is cut into tiles: the expression that picks its tile from the program's `tile`.
    tile_of: dict[Axis, str]
    tiles: int
    warps: int


def choose_blocks(body: Body, schedule: Schedule, itemsizes: tuple[int, int], most_edges: int) -> Blocks:
    """`itemsizes` are the bytes of a number as it is mostly loaded and as it is computed with."""
    every = body.terms
    steps = steps_of(every)
    axes = sorted({axis for value in every for axis in value.features}, key=lambda a: (-steps.get(a, 0), a))
    sizes = {axis: next_power_of_2(axis.size) for axis in axes}

    def width(value: Term) -> int:
        return math.prod(sizes[axis] for axis in value.features)

    vector, words = _VECTOR_BYTES // max(itemsizes[0], 2), itemsizes[1] // 4
    folded = {value.attr[1] for value in every if value.op == "fold"}
    columns = max(schedule.columns * vector // 4, 1)
    for axis in (axis for axis in axes if axis not in folded):
        widest = max(width(value) for value in every if axis in value.axes)
        # A narrow innermost axis stays whole: halving it would waste most of each cache line.
        least = min(sizes[axis], LANES, columns) if steps.get(axis) == 1 else 1
        sizes[axis] = max(sizes[axis] * columns // max(widest, columns), least)

    widest = max(map(width, every))
    warps = max(schedule.warps, min(widest * words // (LANES * _MOST_PER_LANE), _MOST_WARPS))
    lanes = warps * LANES
    rows = max(lanes * min(vector, widest) // widest, 1)

    def registers(values: list[Term]) -> int:
        return sum(max(width(value) * rows // lanes, 1) for value in values if EDGES in value.axes) * words

    turns = [edge_terms(loop, loop.recalled.__contains__) for loop in body.loops]
    loaded = max((registers([v for v in turn if is_read(v) and v.features]) for turn in turns), default=0)
    per_turn = max(loaded, widest * rows // lanes * words, vector // 2, 1)
    held = max(next_power_of_2(schedule.in_flight // per_turn + 1) // 2, 1)
    held = max(min(held, _LARGEST_BLOCK // (widest * rows)), 1)
    edges = min(held, most_edges) if body.loops else 1
    # Short rows cannot fill a turn, so a program takes more of them.
    rows *= min(held // edges, 2)
    dimensions = [(EDGES, edges), (ROWS, rows), *sizes.items()]
    return Blocks(dict(dimensions[:: -1 if _DEALS_FROM_FIRST else 1]), *_number_tiles(every, sizes), warps)


def _number_tiles(every: list[Term], sizes: dict[Axis, int]) -> tuple[dict[Axis, str], int]:
    """Axes that never meet share a digit of the tile's number. What two tiles both store is the same."""
    counts = {axis: -(-axis.size // size) for axis, size in sizes.items() if size < axis.size}
    digits: list[list[Axis]] = []
    for axis in counts:
        met = {other for value in every if axis in value.axes for other in value.axes}
        digit = next((digit for digit in digits if met.isdisjoint(digit)), None)
        if digit is None:
            digits.append(digit := [])
        digit.append(axis)
    tile_of, tiles = {}, 1
    for digit in digits:
        radix = max(counts[axis] for axis in digit)
        tile_of.update({axis: f"tile // {tiles} % {radix} % {counts[axis]}" for axis in digit})
        tiles *= radix
    return tile_of, tiles
