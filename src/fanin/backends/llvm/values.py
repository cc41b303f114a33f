"""Writes the code for any lanes of any value, on demand, each in the outermost loop that it can be."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fanin.backends.llvm.lanes import IDLE, Lanes
from fanin.backends.llvm.layout import Tiling, fold_steps, power_of_two, sources
from fanin.backends.llvm.storage import CACHE_LINE, Row, round_to, widen
from fanin.native.code import Block, Operand
from fanin.program import ir
from fanin.program.elementwise import COMBINE, HASH_STEPS, HASH_STRIDE, OPERATIONS
from fanin.program.ir import SHARED, Node
from fanin.program.phases import WIDEST_STORED_ON_EDGES

# The element of the flattened row that each lane holds.
Positions = tuple[int, ...]
# Operands are followed by recursion, at five or more Python frames each.
_DEEPEST = 50


class _TooDeep(Exception):
    """Its arguments name a value that must be made first, from the top of the stack."""


@dataclass
class Place:
    """One level of the loops, or one end of the current edge: where code goes, and what is known there."""

    block: Block
    # The row of an `input` or `degree` node.
    locate: Callable[[Node], Row]
    known: dict[tuple[Node, Positions], Lanes] = field(default_factory=dict)
    rows: dict[Node, Row] = field(default_factory=dict)
    # Offsets in bytes, one in each cache line that is loaded from a buffer's row.
    lines_read: set[tuple[Node, int]] = field(default_factory=set)


def combine(kind: str, left: Lanes, right: Lanes) -> Lanes:
    return OPERATIONS[COMBINE[kind][0]].llvm(left, right)


class Values:
    """The values of one tile of one row. `far` and `edge` are set anew for each loop over its edges."""

    far: Place
    edge: Place
    edge_id: Callable[[], str]

    def __init__(
        self,
        side: int,
        element: str,
        lanes: int,
        tiling: Tiling,
        tile: tuple[Operand, int],
        scalar: Callable[[Node], str],
        places: tuple[Place, Place, Place],
    ) -> None:
        self.side, self.element, self.lanes, self.tiling, self.scalar = side, element, lanes, tiling, scalar
        self.first_group, self.groups = tile
        self.shared, self.tile, self.near = places
        self._depth = 0

    def extent(self, node: Node) -> int:
        return node.size // self.tiling.groups * self.groups if node in self.tiling.split else node.size

    def offset(self, node: Node, block: Block) -> Operand:
        is_split = node in self.tiling.split
        return block.integer("mul", self.first_group, node.size // self.tiling.groups) if is_split else 0

    def natural(self, node: Node) -> list[Positions]:
        return self._in_vectors(np.arange(self.extent(node)))

    def _in_vectors(self, positions: np.ndarray) -> list[Positions]:
        width = min(self.lanes, power_of_two(len(positions)))
        padded = [*positions.tolist(), *[IDLE] * (-len(positions) % width)]
        return [tuple(padded[i : i + width]) for i in range(0, len(padded), width)]

    def pieces(self, node: Node) -> Iterator[tuple[Positions, int, int]]:
        """Each natural vector of a value, with its offset and its number of elements."""
        for positions in self.natural(node):
            yield positions, positions[0], len(positions) - positions.count(IDLE)

    def tile_of(self, node: Node, row: Row, block: Block) -> Row:
        if not (offset := self.offset(node, block)):
            return row
        stride = block.integer("mul", row.packed_rows, row.dtype.itemsize)
        return row._replace(start=block.offset(row.start, offset, stride))

    def store(self, node: Node, place: Place, row: Row, block: Block) -> None:
        row = self.tile_of(node, row, block)
        for positions, offset, count in self.pieces(node):
            row.store(block, offset, count, self.get(node, place, positions))

    def get(self, node: Node, place: Place, positions: Positions) -> Lanes:
        asker = place.block
        if node.domain == SHARED:
            place = self.tile if node in self.tiling.split else self.shared
        if (node, positions) not in place.known:
            self._learn(node, place, positions)
        return place.known[node, positions].within(asker)

    def _learn(self, node: Node, place: Place, positions: Positions) -> None:
        if self._depth == _DEEPEST:
            raise _TooDeep(node, place, positions)
        pending = [(node, place, positions)]
        while pending:
            node, place, positions = pending[-1]
            self._depth += 1
            try:
                place.known[node, positions] = self._make(node, place, positions)
                pending.pop()
            except _TooDeep as deeper:
                if self._depth > 1:
                    raise
                pending.append(deeper.args)
            finally:
                self._depth -= 1

    def _operand(self, node: Node, position: int, place: Place, positions: Positions) -> Lanes:
        table = sources(node, position)
        return self.get(
            node.args[position], place, tuple(IDLE if p == IDLE else int(table[p]) for p in positions)
        )

    def accumulate(self, kind: str, total: Lanes, node: Node, place: Place, positions: Positions) -> Lanes:
        """Only here do a product and a sum fuse, so that other values round alike in every kernel."""
        while node.op == "gather":
            node, place = node.args[0], self._end(node)
        if (
            kind == "sum"
            and node.op == "mul"
            and node not in place.rows
            and node.domain != SHARED
            and place is not self.near
        ):
            left, right = (self._operand(node, i, place, positions) for i in range(2))
            return left.multiply_add(right, total)
        return combine(kind, total, self.get(node, place, positions))

    def _end(self, gather: Node) -> Place:
        return self.near if gather.attr == self.side else self.far

    def _make(self, node: Node, place: Place, positions: Positions) -> Lanes:
        block, width = place.block, len(positions)
        live = [p for p in positions if p != IDLE]
        is_run = positions[: len(live)] == tuple(range(live[0], live[0] + len(live)))
        if node.op in ("input", "degree") and node not in place.rows:
            place.rows[node] = self.tile_of(node, place.locate(node), block)
        if node in place.rows:
            if is_run:
                if not node.args:
                    self._note_lines(node, place, live)
                return place.rows[node].load(block, live[0], len(live), width, self.element)
            if len(set(live)) == 1:
                return self.get(node, place, (live[0],)).shuffle([0] * width)
        elif node.op == "constant":
            return Lanes.filled(block, self.element, width, node.attr)
        elif node.op == "scalar":
            return Lanes.of_number(block, self.scalar(node), self.element, width)
        elif node.op == "gather":
            return self.get(node.args[0], self._end(node), positions)
        elif node.op in ir.VIEWS:
            return self._operand(node, 0, place, positions)
        elif node.op == "cat":
            return self._cat(node, place, positions)
        elif node.op == "fold":
            if (node, self.natural(node)[0]) not in place.known:
                folded = zip(self.natural(node), self._fold(node, place), strict=True)
                place.known.update({(node, at): vector for at, vector in folded})
        elif is_run and node.op != "reduce":
            return self._compute(node, place, positions)
        vectors = self.natural(node)
        return pick(lambda i: self.get(node, place, vectors[i]), len(vectors[0]), positions)

    def _note_lines(self, buffer: Node, place: Place, elements: list[int]) -> None:
        size = place.rows[buffer].dtype.itemsize
        place.lines_read.add((buffer, elements[0] * size // CACHE_LINE * CACHE_LINE))
        # Rows of this length start anywhere in a line, so they may end in one more.
        is_uneven = buffer.size * size % CACHE_LINE and CACHE_LINE % (buffer.size * size)
        if is_uneven and elements[-1] == self.extent(buffer) - 1:
            place.lines_read.add((buffer, elements[-1] * size))

    def _compute(self, node: Node, place: Place, positions: Positions) -> Lanes:
        if node.op == "random":
            return self._random(node, place, positions)
        args = [self._operand(node, i, place, positions) for i in range(len(node.args))]
        if node.op == "cast":
            return widen(round_to(args[0], node.attr), node.attr, self.element)
        return OPERATIONS[node.op].llvm(*args)

    def _cat(self, node: Node, place: Place, positions: Positions) -> Lanes:
        result = None
        for i in range(len(node.args)):
            is_part = [p != IDLE and sources(node, i)[p] != IDLE for p in positions]
            if any(is_part):
                part = self._operand(node, i, place, positions)
                result = part if result is None else result.blend(part, is_part)
        assert result is not None
        return result

    def _fold(self, node: Node, place: Place) -> list[Lanes]:
        partials = fold_steps(node, self.lanes).shape[2]
        return self.halved(node.attr[0], self.partial_folds(node, place), self.extent(node), partials)

    def partial_folds(self, node: Node, place: Place) -> list[Lanes]:
        """Each result of a fold, still spread over several lanes."""
        kind, x = node.attr[0], node.args[0]
        steps = fold_steps(node, self.lanes)[: self.extent(node)]
        # A product that some plans store must round the same where it is not stored.
        may_fuse = x.op == "mul" and x.domain == ir.EDGE and x.size > WIDEST_STORED_ON_EDGES
        vectors = []
        for column in zip(
            *(self._in_vectors(steps[:, i].ravel()) for i in range(steps.shape[1])), strict=True
        ):
            total = Lanes.filled(
                place.block, self.element, len(column[0]), -0.0 if kind == "sum" else COMBINE[kind][1]
            )
            for positions in column:
                if may_fuse:
                    updated = self.accumulate(kind, total, x, place, positions)
                else:
                    updated = combine(kind, total, self.get(x, place, positions))
                total = updated.blend(total, [p == IDLE for p in positions])
            vectors.append(total)
        return vectors

    def halved(self, kind: str, vectors: list[Lanes], results: int, partials: int) -> list[Lanes]:
        """Combines each run of `partials` lanes, a half with a half."""
        while partials > 1:
            halves = np.arange(results * partials).reshape(results, 2, -1)
            partials //= 2
            low, high = (
                [
                    pick(vectors.__getitem__, vectors[0].width, at)
                    for at in self._in_vectors(halves[:, i].ravel())
                ]
                for i in range(2)
            )
            vectors = [combine(kind, *pair) for pair in zip(low, high, strict=True)]
        return vectors

    def _random(self, node: Node, place: Place, positions: Positions) -> Lanes:
        block = place.block

        def mix(bits: Lanes) -> Lanes:
            for shift, multiplier in HASH_STEPS:
                bits = bits.binary("xor", bits.binary("lshr", shift)).binary("mul", multiplier)
            return bits

        def low(word: Operand) -> Lanes:
            return Lanes.of_scalar(block, "i64", str(word)).convert("trunc", "i32")

        if (node, ()) not in place.known:
            home = self.shared if node.args[0].domain == SHARED else place
            seed, edge = home.block.read("i64", home.locate(node.args[0]).start), self.edge_id()
            high = low(block.integer("add", block.integer("ashr", seed, 32), block.integer("ashr", edge, 32)))
            key = mix(mix(low(block.integer("xor", edge, seed))).binary("add", high))
            place.known[node, ()] = key.binary(
                "add", low(self.offset(node, block)).binary("mul", HASH_STRIDE)
            )
        steps = Lanes.listed(block, "i32", [p * HASH_STRIDE for p in positions])
        bits = mix(place.known[node, ()].shuffle([0] * len(positions)).binary("add", steps))
        return bits.binary("lshr", 8).convert("sitofp", self.element) * 2.0**-24


def pick(vector: Callable[[int], Lanes], width: int, positions: Sequence[int]) -> Lanes:
    """Gathers `positions` from a row that is held in vectors of `width`."""
    needed = sorted({p // width for p in positions if p != IDLE})
    result = None
    for i in range(0, len(needed), 2):
        pair = needed[i : i + 2]
        picks = [
            pair.index(p // width) * width + p % width if p // width in pair else IDLE for p in positions
        ]
        first, *second = map(vector, pair)
        part = first.shuffle(picks, *second)
        result = part if result is None else result.blend(part, [lane != IDLE for lane in picks])
    assert result is not None
    return result
