"""Writes a kernel's Triton source.

A program takes every n-th group of jobs. A job is a row, or a piece of a hub. Which jobs it takes and the
order of each sum depend on the graph alone, so results repeat bit for bit.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from fanin.backends.triton import terms
from fanin.backends.triton.blocks import Blocks
from fanin.backends.triton.loops import Body, Loop, edge_terms, finite_or_zero
from fanin.backends.triton.memory import Place, is_read, is_zero_off_edges
from fanin.backends.triton.terms import EDGES, IS_EDGE, IS_ROW, JOB, POSITION, ROWS, Axis, Term, apply, term
from fanin.program.elementwise import COMBINE
from fanin.program.walk import in_order


def write_source(body: Body, blocks: Blocks, parameters: Iterable[str], real: str, stage: int | None) -> str:
    """The kernel for whole rows, or with a `stage`, for hubs.

    Stage `i` runs loop `i` on each piece, after merging the pieces' results of the loops before. The stage
    after the last loop has one job for each hub, and writes its row.
    """
    writer = _Writer(body, blocks)
    with writer.block(f"def sweep({', '.join(parameters)})"):
        writer.line(f"real: tl.constexpr = {real}")
        writer.program(stage)
    return "\n".join(writer.lines) + "\n"


class _Writer:
    def __init__(self, body: Body, blocks: Blocks) -> None:
        self.body, self.blocks = body, blocks
        self.lines: list[str] = []
        self.names: dict[Term, str] = {}
        self.depth = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextlib.contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head + ":")
        outside, self.depth = dict(self.names), self.depth + 1
        yield
        self.names, self.depth = outside, self.depth - 1

    def let(self, text: str) -> str:
        name = f"t{len(self.lines)}"
        self.line(f"{name} = {text}")
        return name

    def _order(self, axes: Iterable[Axis]) -> list[Axis]:
        return sorted(axes, key=list(self.blocks.sizes).index)

    def _shape(self, axes: Iterable[Axis]) -> list[int]:
        return [self.blocks.sizes[axis] for axis in self._order(axes)]

    def _variable(self, axes: frozenset[Axis], start: float) -> Term:
        """A value that a loop carries. It has its final shape and type from the start, as Triton requires."""
        name = self.let(f"tl.full({self._shape(axes)}, {terms.literal(start)}, real)")
        return terms.given(name, *axes)

    def name(self, root: Term) -> str:
        """Writes whatever part of a term has not been written yet."""
        for value in in_order([root], stop=self.names.__contains__):
            if value not in self.names:
                self.names[value] = self._write(value)
        return self.names[root]

    def _write(self, value: Term) -> str:
        if value.op == "given":
            return value.attr
        if value.op == "lanes":
            size, tile = self.blocks.sizes[value.attr], self.blocks.tile_of.get(value.attr)
            return self.let(f"{tile} * {size} + " * bool(tile) + f"tl.arange(0, {size})")
        if value.op == "fold":
            return self._fold(value.args[0], *value.attr)
        assert not value.is_reduction, "a reduction is read before its loop"
        text = value.op.format(*(self._spread(arg, value.axes) for arg in value.args))
        if not text.startswith("tl.store"):
            return self.let(text)
        self.line(text)
        return ""

    def _spread(self, value: Term, axes: frozenset[Axis]) -> str:
        if not value.axes or value.axes == axes:
            return self.names[value]
        return (
            f"{self.names[value]}[{', '.join(':' if a in value.axes else 'None' for a in self._order(axes))}]"
        )

    def _fold(self, value: Term, kind: str, axis: Axis) -> str:
        name, at, shape = self.names[value], self._order(value.axes).index(axis), self._shape(value.axes)
        if kind != "pairs":
            return self.let(f"{kind}_along({name}, {at})")
        while shape[at] > 2:
            shape[at] //= 2
            name = self.let(
                f"sum_along(tl.reshape({name}, {[*shape[: at + 1], 2, *shape[at + 1 :]]}), {at + 1})"
            )
        return self.let(f"sum_along({name}, {at})")

    def program(self, stage: int | None) -> None:
        body, rows = self.body, self.blocks.sizes[ROWS]
        writes_rows = stage is None or stage == len(body.loops)
        totals = body.totals if writes_rows else []
        sums = [self._variable(share.axes | {ROWS}, 0.0) for share, _ in totals]
        self.line("tile = tl.program_id(1)")
        self.line(f"first = tl.program_id(0).to(tl.int64) * {rows}")
        with self.block("while first < jobs"):
            self._read_jobs(stage)
            for number, loop in enumerate(body.loops if stage is None else body.loops[: stage + 1]):
                if stage is None or stage == number:
                    self._edge_loop(loop)
                elif loop.reductions:
                    self._merge_pieces(loop)
            for store in body.stores if writes_rows else self._partial_stores(body.loops[stage or 0]):
                self.name(store)
            for total, (share, _) in zip(sums, totals, strict=True):
                added = apply("add", total, terms.choose(IS_ROW, share, terms.constant(0.0)))
                self.line(f"{total.attr} = {self.name(added)}")
            self.line(f"first += tl.num_programs(0).to(tl.int64) * {rows}")
        if totals:
            self.line("line = first_line + tl.program_id(0)")
        for total, (_, target) in zip(sums, totals, strict=True):
            self.name(target.store(_across("sum", total, ROWS)))

    def _read_jobs(self, stage: int | None) -> None:
        self.line(f"job = first + tl.arange(0, {self.blocks.sizes[ROWS]})")
        self.line("is_row = job < jobs")
        if not self.body.loops:
            self.line("row = job")
            return
        columns = ("row", "start", "stop", "first_piece", "pieces")[: 3 if stage is None else 5]
        for i, name in enumerate(columns):
            self.line(f"{name} = tl.load(table + job * {len(columns)} + {i}, is_row, 0)")
        self.line("length = stop - start" if stage is None else "length = pieces")

    def _partial_stores(self, loop: Loop) -> list[Term]:
        return [
            self.body.partials.access(value, Place(JOB, IS_ROW)).store(value) for value in loop.reductions
        ]

    def _edge_loop(self, loop: Loop) -> None:
        if loop.recalled:
            self.line("tl.debug_barrier()")  # another lane may have stored what this one reads
        for value in edge_terms(loop, loop.recalled.__contains__):
            if EDGES not in value.axes:
                self.name(value)
        self._loop(loop, [value.args[0] for value in loop.reductions], "start", "stop - start")

    def _merge_pieces(self, loop: Loop) -> None:
        """A piece's results are reduced just as edges are: its max serves as a score."""
        piece = Place(POSITION, IS_EDGE)
        partials = [self.body.partials.access(value, piece).load() for value in loop.reductions]
        self._loop(Loop(loop.reductions, [], {}), partials, "first_piece", "pieces")

    def _loop(self, loop: Loop, messages: Sequence[Term], start: str, length: str) -> None:
        results = {value: self._variable(value.axes, COMBINE[value.attr][1]) for value in loop.reductions}
        message_of, edges = dict(zip(loop.reductions, messages, strict=True)), self.blocks.sizes[EDGES]
        left = self.let(length)
        longest = self.let(f"max_along({left}, 0)")
        with self.block(f"for done in range(0, {longest}, {edges})"):
            step = terms.given(self.let(f"done + tl.arange(0, {edges})"), EDGES)
            self.line(f"is_edge = {self.name(term('{0} < {1}', step, terms.given(left, ROWS)))}")
            self.line(f"position = {self.name(term('{0} + {1}', step, terms.given(start, ROWS)))}")
            self.names.update({value: self.name(load) for value, load in loop.recalled.items()})
            updated: dict[Term, Term] = {}
            for value, result in results.items():
                message = message_of[value]
                if value.op == "weighted":
                    peak = value.args[1]
                    shift = finite_or_zero(updated[peak])
                    result = apply("mul", result, _decay(results[peak], shift))
                    weight = _masked("sum", _decay(message_of[peak], shift))
                    message = apply("mul", weight, _masked("sum", message))
                else:
                    message = _masked(value.attr, message)
                updated[value] = apply(COMBINE[value.attr][0], result, _across(value.attr, message, EDGES))
            # Loads come first, to be in flight together: ptxas moves none above a store or a branch.
            made = [*updated.values(), *loop.stores]
            for value in filter(is_read, in_order(made, stop=self.names.__contains__)):
                self.name(value)
            names = [self.name(value) for value in made]
            for result, name in zip(results.values(), names, strict=False):
                # Without the zero, Triton's thread-locality pass reshapes the block with leave to reorder it,
                # which assumes that the edges are its fastest axis. Here they are the slowest.
                self.line(f"{result.attr} = {name} + 0.0")
        self.names.update({value: result.attr for value, result in results.items()})


def _masked(kind: str, message: Term) -> Term:
    if kind == "sum" and is_zero_off_edges(message):
        return message
    return terms.choose(IS_EDGE, message, terms.constant(COMBINE[kind][1]))


def _across(kind: str, value: Term, axis: Axis) -> Term:
    return term("fold", value, attr=(kind, axis), axes=value.axes - {axis})


def _decay(score: Term, shift: Term) -> Term:
    """The fast exponential, whose error shows only in weights that are next to nothing."""
    return term("tl.exp({0} - {1})", score, shift)
