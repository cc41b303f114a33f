"""The loops of a sweep whose sums come from a graph's `Blocks`. A block is a job, and slots are scratch.

A partial sum is made just before its first use and stays in the core's cache, so the features are read from
memory once, and all that follows a sum (scale, own term, bias) still runs in the same pass.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from fanin.backends.llvm.arguments import Variant, Word, reductions_of
from fanin.backends.llvm.edge_loops import Accumulator, Span
from fanin.backends.llvm.kernel import Generator, tiling_of
from fanin.backends.llvm.lanes import Lanes
from fanin.backends.llvm.layout import Tiling
from fanin.backends.llvm.storage import CACHE_LINE
from fanin.backends.llvm.values import Place, Values
from fanin.graph.layout import Blocks
from fanin.native.code import Block, Function, Operand
from fanin.native.jit import Target
from fanin.program.plan import Sweep

# What the slots in use may take of a core's cache, and the narrowest tile that keeps its adders busy.
_CACHED_BYTES, _NARROWEST_PANEL = 1 << 19, 4 * CACHE_LINE
_LINES_AHEAD = 8
# Where the kernel finds `Blocks.arrays`.
BLOCK_WORDS = (Word.BLOCKS, Word.VERTICES, Word.COUNTS, Word.NEIGHBORS, Word.SLOTS)


def generate_for_blocks(sweep: Sweep, variant: Variant, target: Target) -> Function:
    return _BlockGenerator(sweep, variant, target).generate()


def panel_for(sweep: Sweep, blocks: Blocks, target: Target) -> int:
    """The vectors in a panel of columns, if a block's slots fit the cache only panel by panel; else 0."""
    width = sum(node.size for node in reductions_of(sweep)) * sweep.dtype.itemsize
    fitting = max(_CACHED_BYTES // max(blocks.typical_slots, 1), _NARROWEST_PANEL)
    if width <= fitting:
        return 0
    return min((1 << fitting.bit_length() - 1) // target.vector_bytes, target.registers // 2)


def slot_bytes(sweep: Sweep, variant: Variant, target: Target) -> int:
    tiling = tiling_of(sweep, variant, target)
    return _tile_bytes(sweep, tiling, target) * (1 if variant.panel else tiling.tiles)


def _tile_bytes(sweep: Sweep, tiling: Tiling, target: Target) -> int:
    """A slot holds each accumulator as a whole, aligned vector."""
    sizes = (
        node.size // tiling.groups * tiling.step if node in tiling.split else node.size
        for node in reductions_of(sweep)
    )
    return sum(-(-size * sweep.dtype.itemsize // target.vector_bytes) for size in sizes) * target.vector_bytes


class _BlockGenerator(Generator):
    def __init__(self, sweep: Sweep, variant: Variant, target: Target) -> None:
        super().__init__(sweep, variant, target)
        self.vector_bytes = target.vector_bytes
        self.tile_bytes = _tile_bytes(sweep, self.tiling, target)
        self.slot_bytes = slot_bytes(sweep, variant, target)

    def _chunk(self, block: Block, job: str) -> None:
        if self.variant.panel:
            for panel, first, groups in self._each_tile(block):
                with self._each_line(panel, job) as (body, span, slot_entries):
                    self._line(body, span, slot_entries, first, groups)
        else:
            with self._each_line(block, job) as (body, span, slot_entries):
                for tile, first, groups in self._each_tile(body):
                    self._line(tile, span, slot_entries, first, groups)

    @contextmanager
    def _each_line(self, block: Block, job: str) -> Iterator[tuple[Block, Span, tuple[str, str]]]:
        """The line's target and the range of its sources, and the range of its slots."""
        at = block.integer("mul", job, 3)
        start, *entries, stop = (
            self._graph_array(block, Word.BLOCKS, block.integer("add", at, i)) for i in range(4)
        )
        cursors = [self.code.variable("i64") for _ in entries]
        for cursor, entry in zip(cursors, entries, strict=True):
            block.write("i64", cursor, 0, entry)
        with block.loop(start, stop) as (line, body):
            counts, ranges = body.address("[2 x i16]", self.word(Word.COUNTS, "ptr"), line), []
            for i, cursor in enumerate(cursors):
                first, count = (
                    body.read("i64", cursor),
                    body.integer("and", body.read("i16", counts, i), 0xFFFF),
                )
                ranges.append((first, body.integer("add", first, count)))
                body.write("i64", cursor, 0, ranges[i][1])
            later = None
            if self.variant.is_ordered:
                ahead = body.integer(
                    "smin", body.integer("add", line, _LINES_AHEAD), body.integer("sub", stop, 1)
                )
                later = body.integer("smax", self._graph_array(body, Word.VERTICES, ahead), 0)
            target = self._graph_array(body, Word.VERTICES, line)
            yield body, Span(job, target, *ranges[0], later_row=later), ranges[1]

    def _line(
        self, block: Block, span: Span, slot_entries: tuple[str, str], first: Operand, groups: int
    ) -> None:
        values = self._values(block, span, first, groups)
        sums = self._accumulators(block, values, self.sweep.phases[0])
        slots = self.scratch
        if not self.variant.panel:
            slots = block.offset(slots, block.integer("udiv", first, self.tiling.step), self.tile_bytes)

        with block.loop(span.start, span.stop) as (edge, body):
            if self.variant.subtracts:
                self._signed_edge(body, values, edge, sums)
            else:
                self._places(body, span, values, 0, edge).enter(values)
                self._edge(body, span, values, 0, edge, sums)
            self._prefetch(block, body, span, values, edge)
        with block.loop(*slot_entries) as (at, body):
            slot = body.read("i16", self.word(Word.SLOTS, "ptr"), at)
            for total, address in self._in_slot(body, slots, slot, sums):
                so_far = total.read(body)
                partial = body.let(f"load {so_far.type}, ptr {address}")
                total.write(so_far + Lanes(body, self.element, so_far.width, partial))

        with block.when(block.integer("icmp slt", span.row, 0)) as body:
            for total, address in self._in_slot(body, slots, body.integer("xor", span.row, -1), sums):
                body.do(f"store {total.read(body)}, ptr {address}")
        with block.when(block.integer("icmp sge", span.row, 0)) as body:
            values.near = Place(body, functools.partial(self._row, body, index=span.row))
            values.near.known.update({(total.node, total.positions): total.read(body) for total in sums})
            self._finish(body, span, values)
            if span.later_row is not None:
                self._prefetch_own(body, values, span.later_row)

    def _in_slot(
        self, block: Block, slots: str, slot: str, sums: list[Accumulator]
    ) -> list[tuple[Accumulator, str]]:
        start = block.offset(slots, slot, self.slot_bytes)
        return [(total, block.offset(start, i, self.vector_bytes)) for i, total in enumerate(sums)]

    def _neighbor(self, block: Block, edge: Operand) -> str:
        entry = super()._neighbor(block, edge)
        return (
            block.integer("xor", entry, block.integer("ashr", entry, 63)) if self.variant.subtracts else entry
        )

    def _signed_edge(self, body: Block, values: Values, edge: str, sums: list[Accumulator]) -> None:
        is_negative = body.integer("icmp slt", super()._neighbor(body, edge), 0)
        sign = body.let(f"select i1 {is_negative}, {self.element} -1.0, {self.element} 1.0")
        values.far = Place(body, functools.partial(self._row, body, index=self._neighbor(body, edge)))
        values.edge = Place(body, self.shared.locate)
        for total in sums:
            message = values.get(total.node.args[0], values.edge, total.positions)
            signs = Lanes.of_scalar(body, self.element, sign).shuffle([0] * message.width)
            total.write(message.multiply_add(signs, total.read(body)))
