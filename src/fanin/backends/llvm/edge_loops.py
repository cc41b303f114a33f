"""The loops over one row's edges."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fanin.backends.llvm.arguments import Frame, Word, scratch_width
from fanin.backends.llvm.groups import EdgePlaces, make_together, narrow_values
from fanin.backends.llvm.lanes import Lanes, Variable
from fanin.backends.llvm.storage import Row
from fanin.backends.llvm.values import Place, Values, combine
from fanin.native.code import Block, Operand
from fanin.program.elementwise import COMBINE
from fanin.program.ir import SOURCE, Node
from fanin.program.plan import Phase

_LINES_AHEAD = 128
_MOST_IN_CHAINS = 8  # vectors; that many keep the adders busy


class Span(NamedTuple):
    """One turn of the row loop."""

    job: str
    row: str
    start: Operand = 0
    stop: Operand = 0
    first_piece: Operand = 0
    pieces: Operand = 0
    later_row: str | None = None


class Accumulator(Variable):
    """One vector of a reduction in progress."""

    def __init__(self, block: Block, node: Node, positions: tuple[int, ...], element: str) -> None:
        self.node, self.positions, self.kind = node, positions, node.attr[0]
        super().__init__(Lanes.filled(block, element, len(positions), COMBINE[self.kind][1]))

    def merge(self, value: Lanes) -> None:
        self.write(combine(self.kind, self.read(value.block), value))


class EdgeLoops(Frame):
    # The cache lines that an earlier phase of this tile has asked for.
    prefetched: set[tuple[Node, int]]
    scratch: str

    def _neighbor(self, block: Block, edge: Operand) -> str:
        return self._graph_array(block, Word.NEIGHBORS, edge)

    def _accumulators(self, block: Block, values: Values, phase: Phase) -> list[Accumulator]:
        return [
            Accumulator(block, node, positions, self.element)
            for node in phase.reductions
            for positions in values.natural(node)
        ]

    def _edges(self, block: Block, span: Span, values: Values, number: int, sums: list[Accumulator]) -> None:
        """Runs one phase over the span's edges."""
        phase, variant, prefetched = self.sweep.phases[number], self.variant, self.prefetched
        at_hand = [node for earlier in self.sweep.phases[:number] for node in earlier.kept]
        is_grouped = variant.turn or variant.groups_edges
        group, narrow = narrow_values(phase, at_hand, values, variant.turn) if is_grouped else (1, [])
        copies = min(variant.chains, _MOST_IN_CHAINS // max(len(sums), 1))
        chains = [sums, *(self._accumulators(block, values, phase) for _ in range(1, copies))]

        def turn(body: Block, first: str, size: int, live: Lanes | None = None) -> None:
            edges = [body.integer("add", first, i) for i in range(size)]
            all_places = [self._places(body, span, values, number, edge) for edge in edges]
            for i, (edge, places) in enumerate(zip(edges, all_places, strict=True)):
                if narrow and size > 1 and i % group == 0:
                    make_together(narrow, all_places[i : i + group], values)
                places.enter(values)
                own = chains[i % len(chains)]
                before = [total.read(body) for total in own]
                self._edge(body, span, values, number, edge, own)
                if live is not None:
                    for total, old in zip(own, before, strict=True):
                        total.write(_is_among(i, live, old.width).choose(total.read(body), old))
                self.prefetched = set(prefetched)
                self._prefetch(block, body, span, values, edge)

        def whole_turns(outer: Block, start: Operand, stop: Operand, size: int) -> None:
            with outer.loop(start, stop, size) as (first, body):
                turn(body, first, size)

        size, count = variant.turn or group, block.integer("sub", span.stop, span.start)
        # A row's last turn runs on into the next row's edges, and leaves them out of the results.
        pads = variant.turn and not any(each.writes or each.kept for each in self.sweep.phases)
        if pads:
            count = block.integer("smax", block.integer("sub", count, 1), 0)
        rest = block.integer("add", span.start, block.integer("and", count, -size))
        whole_turns(block, span.start, rest, size)
        if pads:
            # Not past this launch's last row: on a shard, later ones read a halo that it has not got.
            end = self._graph_array(self.code, Word.POINTERS, self.word(Word.STOP_ROW))
            last_whole = self.code.integer("sub", end, size)
            with block.when(block.integer("icmp sle", span.stop, last_whole)) as body:
                left = Lanes.of_scalar(body, "i64", body.integer("sub", span.stop, rest))
                turn(body, rest, size, left.convert("sitofp", self.element).fenced())
            with block.when(block.integer("icmp sgt", span.stop, last_whole)) as body:
                whole_turns(body, rest, span.stop, 1)
        elif size > 1:
            whole_turns(block, rest, span.stop, 1)
        for others in chains[1:]:
            for total, other in zip(sums, others, strict=True):
                total.merge(other.read(block))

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
        if not self.variant.prefetches or not 0 < len(lines) <= _LINES_AHEAD:
            return
        # In a good order most reads hit, so it takes a longer look to keep as many misses in flight.
        distance = max(_LINES_AHEAD // len(lines), 4) * (1 + self.variant.is_ordered)
        room = block.integer("sub", block.integer("sub", self.word(Word.EDGES), self.variant.turn), span.stop)
        ahead = block.integer("smin", distance, block.integer("smax", room, 0) if self.variant.turn else room)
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

    def _in_sequence(self, lines: set[tuple[Node, int]]) -> list[tuple[Node, int]]:
        return sorted(lines, key=lambda read: (self.buffers.index(read[0]), read[1]))


def _is_among(position: int, count: Lanes, width: int) -> Lanes:
    """Whether `position < count`. Of one test for all lanes, or one of integers, LLVM would make a branch."""
    positions = Lanes.listed(count.block, count.element, [position + lane / width for lane in range(width)])
    return positions < count.shuffle([0] * width)
