"""The loops of a sweep: chunks of rows, tiles of a row, and each phase's edges.

A chunk goes to whichever thread is free, but its bounds depend on the graph alone and each row is summed in
order, so results are the same on any number of threads.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from fanin.backends.llvm.groups import EdgePlaces, make_together, narrow_values
from fanin.backends.llvm.lanes import ELEMENTS, Lanes
from fanin.backends.llvm.layout import choose_tiling
from fanin.backends.llvm.storage import Row
from fanin.backends.llvm.values import Place, Values, combine
from fanin.native import threads
from fanin.native.code import Block, Function, Operand
from fanin.native.jit import Target
from fanin.program.elementwise import COMBINE
from fanin.program.ir import SOURCE, Node
from fanin.program.plan import Phase, Sweep

# When work is shared out, starting a row costs as much as this many edges.
ROW_COST = 4
_LINES_AHEAD, _ROWS_AHEAD = 128, 4


class Word(enum.IntEnum):
    """A kernel's first arguments. The scalars follow, then each buffer's address and row stride in bytes."""

    STAGE = 0
    HUB_TABLE = enum.auto()
    FIRST_HUB_TOTAL = enum.auto()
    WORK_PER_JOB = enum.auto()
    ROWS = enum.auto()
    EDGES = enum.auto()
    POINTERS = enum.auto()
    NEIGHBORS = enum.auto()
    EDGE_IDS = enum.auto()
    POSITIONS = enum.auto()
    HUB_DEGREE = enum.auto()
    SCRATCH = enum.auto()
    SCRATCH_PER_THREAD = enum.auto()
    VERTICES = enum.auto()
    BLOCKS = enum.auto()
    COUNTS = enum.auto()
    SLOTS = enum.auto()
    FIRST_ROW = enum.auto()
    STOP_ROW = enum.auto()
    OWNED = enum.auto()


class Variant(NamedTuple):
    """What a kernel is specialised to besides its sweep."""

    index_dtype: torch.dtype
    # Runs pieces of hubs, in one stage per phase and a last one that writes the rows. Each stage first
    # merges the pieces' results from the stages before.
    for_hubs: bool = False
    # Writes past the cache, which a large output would only flush.
    streams: bool = False
    # The rows are not in the order of their vertices.
    is_ordered: bool = False
    # Takes its sums from the graph's `Blocks`, in panels of so many vectors or whole rows.
    is_compressed: bool = False
    panel: int = 0
    subtracts: bool = False
    # Takes several edges at a turn where their scalars can share a vector. That pays on long rows.
    groups_edges: bool = False
    # The buffers whose rows from `OWNED` on lie elsewhere. Those addresses and strides follow the totals'.
    joined: tuple[Node, ...] = ()


def reductions_of(sweep: Sweep) -> list[Node]:
    return [node for phase in sweep.phases for node in phase.reductions]


def scratch_width(sweep: Sweep) -> int:
    return sum(node.size for phase in sweep.phases for node in phase.kept)


def generate(sweep: Sweep, variant: Variant, target: Target) -> Function:
    return Generator(sweep, variant, target).generate()


class Span(NamedTuple):
    """One turn of the row loop."""

    job: str
    row: str
    start: Operand = 0
    stop: Operand = 0
    first_piece: Operand = 0
    pieces: Operand = 0
    later_row: str | None = None


class Generator:
    def __init__(self, sweep: Sweep, variant: Variant, target: Target) -> None:
        self.sweep, self.variant = sweep, variant
        self.index, self.element = ELEMENTS[variant.index_dtype], ELEMENTS[sweep.dtype]
        self.lanes = target.vector_bytes // sweep.dtype.itemsize
        self.tiling = choose_tiling(sweep, self.lanes, target.registers)
        self.code = code = Function()
        self.word = code.word
        # A hub's partial results are buffers too, named by their reductions.
        self.buffers = [*sweep.reads, *sweep.targets, *variant.joined, *reductions_of(sweep)]
        self.shared = Place(code, lambda node: self._row(code, node, 0))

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

    def _row(self, block: Block, buffer: Node, index: Operand) -> Row:
        start = self._start(block, self.buffers.index(buffer), index)
        if buffer in self.variant.joined:
            halo = self._start(block, self.buffers.index(buffer, len(self.sweep.reads)), index)
            is_owned = block.integer("icmp slt", index, self.word(Word.OWNED))
            start = block.let(f"select i1 {is_owned}, ptr {start}, ptr {halo}")
        if buffer.op == "input":
            return Row(start, buffer.attr.dtype)
        return Row(start, self.variant.index_dtype if buffer.op == "degree" else self.sweep.dtype)

    def _start(self, block: Block, number: int, index: Operand) -> str:
        word = len(Word) + len(self.sweep.scalars) + 2 * number
        return block.offset(self.word(word, "ptr"), index, self.word(word + 1))

    def _scalar(self, node: Node) -> str:
        return self.word(len(Word) + self.sweep.scalars.index(node), "double")

    def _graph_array(self, block: Block, word: Word, at: Operand) -> str:
        return block.read(self.index, self.word(word, "ptr"), at)

    def _neighbor(self, block: Block, edge: Operand) -> str:
        return self._graph_array(block, Word.NEIGHBORS, edge)

    def _first_row(self, block: Block, job: Operand) -> str:
        """The first row with at least this job's share of the work before it."""
        work, rows = block.integer("mul", job, self.word(Word.WORK_PER_JOB)), self.word(Word.ROWS)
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
        first, last = self._first_row(block, job), self._first_row(block, block.integer("add", job, 1))
        first = block.integer("smax", first, self.word(Word.FIRST_ROW))
        last = block.integer("smin", last, self.word(Word.STOP_ROW))
        with block.loop(first, last) as (row, body):
            if not self.sweep.phases:
                self._tiles(body, Span(job, row))
                return
            start = self._graph_array(body, Word.POINTERS, row)
            stop = self._graph_array(body, Word.POINTERS, body.integer("add", row, 1))
            is_plain = body.integer("icmp sle", body.integer("sub", stop, start), self.word(Word.HUB_DEGREE))
            with body.when(is_plain) as plain:
                vertex, later = row, None
                if self.variant.is_ordered:
                    ahead = plain.integer(
                        "smin", plain.integer("add", row, _ROWS_AHEAD), plain.integer("sub", last, 1)
                    )
                    vertex, later = (self._graph_array(plain, Word.VERTICES, at) for at in (row, ahead))
                self._tiles(plain, Span(job, vertex, start, stop, later_row=later))

    def _tiles(self, block: Block, span: Span) -> None:
        for body, first, groups in self._each_tile(block):
            self._tile(body, span, first, groups)

    def _each_tile(self, block: Block) -> Iterator[tuple[Block, Operand, int]]:
        """Where a tile's code goes, its first group and its number of groups."""
        groups, step = self.tiling.groups, self.tiling.step
        whole = groups - groups % step
        if whole == step:
            yield block, 0, step
        else:
            with block.loop(0, whole, step) as (first, body):
                yield body, first, step
        if whole < groups:
            yield block, whole, groups - whole

    def _values(self, block: Block, span: Span, first: Operand, groups: int) -> Values:
        tile = Place(block, self.shared.locate)
        near = Place(block, lambda node: self._row(block, node, span.row))
        places = (self.shared, tile, near)
        self.prefetched: set[tuple[Node, int]] = set()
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

    def _in_sequence(self, lines: set[tuple[Node, int]]) -> list[tuple[Node, int]]:
        return sorted(lines, key=lambda read: (self.buffers.index(read[0]), read[1]))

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
            line = block.integer(
                "add", span.job, self.word(Word.FIRST_HUB_TOTAL) if self.variant.for_hubs else 0
            )
            row = values.tile_of(value, self._row(block, buffer, line), block)
            for positions, offset, count in values.pieces(value):
                so_far = row.load(block, offset, count, len(positions), self.element)
                row.store(block, offset, count, so_far + values.get(value, values.near, positions))

    def _is_stage(self, block: Block, comparison: str, number: int) -> str:
        return block.integer(f"icmp {comparison}", self.word(Word.STAGE), number)

    def _accumulators(self, block: Block, values: Values, phase: Phase) -> list[Accumulator]:
        return [
            Accumulator(block, node, positions, self.element)
            for node in phase.reductions
            for positions in values.natural(node)
        ]

    def _phase(self, block: Block, span: Span, values: Values, number: int, phase: Phase) -> None:
        sums, stop = self._accumulators(block, values, phase), span.stop
        if self.variant.for_hubs:
            self._merge_pieces(block, span, values, number, sums)
            stop = block.choose(self._is_stage(block, "eq", number), span.stop, span.start)
        start, prefetched = span.start, self.prefetched
        at_hand = [node for earlier in self.sweep.phases[:number] for node in earlier.kept]
        group, narrow = narrow_values(phase, at_hand, values) if self.variant.groups_edges else (1, [])
        for size in dict.fromkeys((group, 1)):
            end = block.integer(
                "sub", stop, block.integer("and", block.integer("sub", stop, start), size - 1)
            )
            with block.loop(start, end, size) as (first, body):
                edges = [body.integer("add", first, i) for i in range(size)]
                all_places = [self._places(body, span, values, number, edge) for edge in edges]
                if size > 1:
                    make_together(narrow, all_places, values)
                for edge, places in zip(edges, all_places, strict=True):
                    places.enter(values)
                    self._edge(body, span, values, number, edge, sums)
                    self.prefetched = set(prefetched)
                    self._prefetch(block, body, span, values, edge)
            start = end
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

    def _prefetch(self, block: Block, body: Block, span: Span, values: Values, edge: str) -> None:
        """Asks for the cache lines of a later edge, which may be in a later row."""
        lines = [
            (buffer, line, word)
            for place, word in ((values.far, Word.NEIGHBORS), (values.edge, None))
            for buffer, line in self._in_sequence(place.lines_read)
            if (buffer, line) not in self.prefetched
            and (word or not buffer.attr.is_sorted or self.sweep.side == SOURCE)
        ]
        self.prefetched.update((buffer, line) for buffer, line, _ in lines)
        if not lines or len(lines) > _LINES_AHEAD:
            return
        # In a good order most reads hit, so it takes a longer look to keep as many misses in flight.
        distance = min(max(_LINES_AHEAD // len(lines), 4), 32) * (1 + self.variant.is_ordered)
        ahead = block.integer("smin", distance, block.integer("sub", self.word(Word.EDGES), span.stop))
        later = body.integer("add", edge, ahead)
        for buffer, line, word in lines:
            word = word or (Word.POSITIONS if buffer.attr.is_sorted else Word.EDGE_IDS)
            at = (
                self._neighbor(body, later)
                if word == Word.NEIGHBORS
                else self._graph_array(body, word, later)
            )
            row = values.tile_of(buffer, self._row(body, buffer, at), body)
            body.prefetch(body.address("i8", row.start, line))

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
                total.write(
                    combine(total.kind, total.read(body), values.get(total.node, partial, total.positions))
                )

    def _places(self, body: Block, span: Span, values: Values, number: int, edge: str) -> EdgePlaces:
        def lazily(word: Word) -> Callable[[], str]:
            return functools.cache(lambda: self._graph_array(body, word, edge))

        neighbor, edge_id, position = lazily(Word.NEIGHBORS), lazily(Word.EDGE_IDS), lazily(Word.POSITIONS)

        def on_edge(buffer: Node) -> Row:
            if not buffer.attr.is_sorted:
                return self._row(body, buffer, edge_id())
            return self._row(body, buffer, position() if self.sweep.side == SOURCE else edge)

        places = EdgePlaces(
            Place(body, lambda node: self._row(body, node, neighbor())), Place(body, on_edge), edge_id
        )
        for node, row in self._kept_rows(body, span, edge, range(number)):
            places.edge.rows[node] = values.tile_of(node, row, body)
        return places

    def _kept_rows(self, body: Block, span: Span, edge: str, phases: range) -> Iterator[tuple[Node, Row]]:
        """Where the values that these phases keep lie. A hub's phases run apart, so it makes them again."""
        offset = 0
        for number, phase in enumerate(() if self.variant.for_hubs else self.sweep.phases):
            for node in phase.kept:
                if number in phases:
                    line = body.integer(
                        "mul", body.integer("sub", edge, span.start), scratch_width(self.sweep)
                    )
                    address = body.address(self.element, self.scratch, body.integer("add", line, offset))
                    yield node, Row(address, self.sweep.dtype)
                offset += node.size

    def _edge(
        self, body: Block, span: Span, values: Values, number: int, edge: str, sums: list[Accumulator]
    ) -> None:
        for node, row in self._kept_rows(body, span, edge, range(number, number + 1)):
            values.store(node, values.edge, row, body)
        for total in sums:
            message = total.node.args[0]
            total.write(
                values.accumulate(total.kind, total.read(body), message, values.edge, total.positions)
            )
        for value, buffer in self.sweep.phases[number].writes:
            values.store(value, values.edge, values.edge.locate(buffer), body)


class Accumulator:
    """One vector of a reduction in progress."""

    def __init__(self, block: Block, node: Node, positions: tuple[int, ...], element: str) -> None:
        self.node, self.positions, self.kind = node, positions, node.attr[0]
        self._start = Lanes.filled(block, element, len(positions), COMBINE[self.kind][1])
        self._slot = block.function.variable(self._start.type)
        self.write(self._start)

    def read(self, block: Block) -> Lanes:
        return Lanes(
            block,
            self._start.element,
            self._start.width,
            block.let(f"load {self._start.type}, ptr {self._slot}"),
        )

    def write(self, value: Lanes) -> None:
        value.block.do(f"store {value}, ptr {self._slot}")
