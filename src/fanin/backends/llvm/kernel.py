"""The outer loops of a sweep: chunks of rows, tiles of a row, and a tile's phases.

A chunk goes to whichever thread is free, but its bounds and the order of each row's sum depend on the graph
alone, so results are the same on any number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from fanin.backends.llvm.arguments import ROW_COST, Variant, Word
from fanin.backends.llvm.edge_loops import Accumulator, EdgeLoops, Span
from fanin.backends.llvm.layout import Tiling, choose_tiling
from fanin.backends.llvm.values import Place, Values
from fanin.native import threads
from fanin.native.code import Block, Function, Operand
from fanin.native.jit import Target
from fanin.program.plan import Phase, Sweep

_ROWS_AHEAD = 4


def generate(sweep: Sweep, variant: Variant, target: Target) -> Function:
    return Generator(sweep, variant, target).generate()


def tiling_of(sweep: Sweep, variant: Variant, target: Target) -> Tiling:
    registers = -(-variant.panel * 4 // 3) or target.registers
    return choose_tiling(sweep, target.vector_bytes // sweep.dtype.itemsize, registers)


class Generator(EdgeLoops):
    def __init__(self, sweep: Sweep, variant: Variant, target: Target) -> None:
        super().__init__(sweep, variant, target)
        self.tiling = tiling_of(sweep, variant, target)
        self.shared = Place(self.code, lambda node: self._row(self.code, node, 0))

    def generate(self) -> Function:
        code, variant = self.code, self.variant
        thread = threads.thread_number(code)
        self.scratch = code.offset(self.word(Word.SCRATCH, "ptr"), thread, self.word(Word.SCRATCH_PER_THREAD))
        with threads.job_loop(code, thread) as (job, block):
            if variant.for_hubs:
                line = block.address("[5 x i64]", self.word(Word.HUB_TABLE, "ptr"), job)
                self._tiles(block, Span(job, *(block.read("i64", line, i) for i in range(5))))
            else:
                self._chunk(block, job)
        if variant.streams:
            code.do("fence seq_cst")
        return code

    def _first_row(self, block: Block, job: Operand) -> str:
        """The first row with at least this job's share of the work before it."""
        work, rows = self._work_before(block, job), self.word(Word.ROWS)
        if not self.sweep.phases:
            return block.integer("smin", work, rows)
        low, high = self.code.variable("i64"), self.code.variable("i64")
        block.write("i64", low, 0, 0)
        block.write("i64", high, 0, rows)
        halvings = block.integer("sub", 64, block.call("i64", "llvm.ctlz.i64", ("i64", rows), ("i1", 0)))
        with block.loop(0, halvings) as (_, body):
            left, right = body.read("i64", low), body.read("i64", high)
            middle = body.integer("lshr", body.integer("add", left, right), 1)
            before = body.integer(
                "add", self._graph_array(body, Word.POINTERS, middle), body.integer("mul", middle, ROW_COST)
            )
            is_short = body.integer("icmp slt", before, work)
            body.write(
                "i64",
                low,
                0,
                body.choose(is_short, body.integer("smin", body.integer("add", middle, 1), right), left),
            )
            body.write("i64", high, 0, body.choose(is_short, right, middle))
        return block.read("i64", low)

    def _chunk(self, block: Block, job: str) -> None:
        if self.variant.panel:
            # Every job of one panel comes before the next panel's, so that a core loads each panel once.
            jobs = self.word(Word.JOBS)
            wanted = block.integer("mul", block.integer("udiv", job, jobs), self.tiling.step)
            job = block.integer("urem", job, jobs)
        first, last = self._first_row(block, job), self._first_row(block, block.integer("add", job, 1))
        first = block.integer("smax", first, self.word(Word.FIRST_ROW))
        last = block.integer("smin", last, self.word(Word.STOP_ROW))
        if self.variant.panel:
            for panel, first_group, groups in self._each_tile(block):
                stop = panel.choose(panel.integer("icmp eq", first_group, wanted), last, first)
                for body, span in self._each_row(panel, job, first, stop):
                    self._tile(body, span, first_group, groups)
        else:
            for body, span in self._each_row(block, job, first, last):
                self._tiles(body, span)

    def _each_row(self, block: Block, job: str, first: str, last: str) -> Iterator[tuple[Block, Span]]:
        with block.loop(first, last) as (row, body):
            if not self.sweep.phases:
                yield body, Span(job, row)
                return
            start = self._graph_array(body, Word.POINTERS, row)
            stop = self._graph_array(body, Word.POINTERS, body.integer("add", row, 1))
            is_plain = body.integer("icmp sle", body.integer("sub", stop, start), self.word(Word.HUB_DEGREE))
            with body.when(is_plain if self.variant.skips_hubs else "true") as plain:
                vertex, later = row, None
                if self.variant.is_ordered:
                    ahead = plain.integer(
                        "smin", plain.integer("add", row, _ROWS_AHEAD), plain.integer("sub", last, 1)
                    )
                    vertex, later = (self._graph_array(plain, Word.VERTICES, at) for at in (row, ahead))
                yield plain, Span(job, vertex, start, stop, later_row=later)

    def _tiles(self, block: Block, span: Span) -> None:
        for body, first, groups in self._each_tile(block):
            self._tile(body, span, first, groups)

    def _each_tile(self, block: Block) -> Iterator[tuple[Block, Operand, int]]:
        """Where a tile's code goes, its first group and its number of groups."""
        return block.runs(self.tiling.groups, self.tiling.step)

    def _values(self, block: Block, span: Span, first: Operand, groups: int) -> Values:
        tile = Place(block, self.shared.locate)
        near = Place(block, lambda node: self._row(block, node, span.row))
        places = (self.shared, tile, near)
        self.prefetched = set()
        return Values(
            self.sweep.side, self.element, self.lanes, self.tiling, (first, groups), self._scalar, places
        )

    def _tile(self, block: Block, span: Span, first: Operand, groups: int) -> None:
        values = self._values(block, span, first, groups)
        for number, phase in enumerate(self.sweep.phases):
            self._phase(block, span, values, number, phase)
        if self.variant.for_hubs:
            with block.when(self._is_stage(block, "eq", len(self.sweep.phases))) as last:
                self._finish(last, span, values)
        else:
            self._finish(block, span, values)
        if span.later_row is not None:
            self._prefetch_own(block, values, span.later_row)

    def _prefetch_own(self, block: Block, values: Values, vertex: str) -> None:
        """The processor cannot guess which vertex's own values come next if they are out of order."""
        for buffer, line in self._in_sequence(values.near.lines_read):
            row = values.tile_of(buffer, self._row(block, buffer, vertex), block)
            block.prefetch(block.address("i8", row.start, line))

    def _finish(self, block: Block, span: Span, values: Values) -> None:
        for value, buffer in self.sweep.writes:
            row = self._row(block, buffer, span.row)
            if self.variant.streams:
                step = (
                    self.tiling.step * value.size // self.tiling.groups if value in self.tiling.split else 0
                )
                row = row._replace(streamed_bytes=math.gcd(value.size, step) * row.dtype.itemsize)
            values.store(value, values.near, row, block)
        for value, buffer in self.sweep.totals:
            line = block.integer("add", span.job, self.word(Word.JOBS) if self.variant.for_hubs else 0)
            row = values.tile_of(value, self._row(block, buffer, line), block)
            for positions, offset, count in values.pieces(value):
                so_far = row.load(block, offset, count, len(positions), self.element)
                row.store(block, offset, count, so_far + values.get(value, values.near, positions))

    def _is_stage(self, block: Block, comparison: str, number: int) -> str:
        return block.integer(f"icmp {comparison}", self.word(Word.STAGE), number)

    def _phase(self, block: Block, span: Span, values: Values, number: int, phase: Phase) -> None:
        sums, stop = self._accumulators(block, values, phase), span.stop
        if self.variant.for_hubs:
            self._merge_pieces(block, span, values, number, sums)
            stop = block.choose(self._is_stage(block, "eq", number), span.stop, span.start)
        self._edges(block, span._replace(stop=stop), values, number, sums)
        for total in sums:
            result = total.read(block)
            if total.kind != "sum" and not self.variant.for_hubs:
                is_empty = block.integer("icmp eq", span.start, span.stop)
                result.name = block.let(f"select i1 {is_empty}, {result.alike(0.0)}, {result}")
            values.near.known[total.node, total.positions] = result
        if self.variant.for_hubs:
            with block.when(self._is_stage(block, "eq", number)) as own:
                for node in phase.reductions:
                    values.store(node, values.near, self._row(own, node, span.job), own)

    def _merge_pieces(
        self, block: Block, span: Span, values: Values, number: int, sums: list[Accumulator]
    ) -> None:
        count = block.choose(self._is_stage(block, "sgt", number), span.pieces, 0)
        with block.loop(span.first_piece, block.integer("add", span.first_piece, count)) as (piece, body):
            partial = Place(body, self.shared.locate)
            for total in sums:
                if total.node not in partial.rows:
                    partial.rows[total.node] = values.tile_of(
                        total.node, self._row(body, total.node, piece), body
                    )
                total.merge(values.get(total.node, partial, total.positions))
