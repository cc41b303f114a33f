"""A sweep without edges over narrow rows, with a row in each lane.

Each element of a value is one vector. A lane does the same arithmetic in the same order as `values` would for
its row, so no bit of a row's result changes.
"""

from __future__ import annotations

import functools

from fanin.backends.llvm.arguments import Frame, Variant, Word
from fanin.backends.llvm.lanes import IDLE, Lanes, Variable
from fanin.backends.llvm.layout import fold_steps, sources
from fanin.backends.llvm.storage import round_to, widen
from fanin.backends.llvm.values import combine, pick
from fanin.native import threads
from fanin.native.code import Block, Function
from fanin.native.jit import Target
from fanin.program import ir
from fanin.program.elementwise import OPERATIONS
from fanin.program.ir import SHARED, Node
from fanin.program.plan import Sweep


def generate_across_rows(sweep: Sweep, variant: Variant, target: Target) -> Function:
    """The kernel needs at least a vector's worth of rows, and buffers with no gaps between rows."""
    return _Generator(sweep, variant, target).generate()


class _Generator(Frame):
    known: dict[Node, list[Lanes]]

    def generate(self) -> Function:
        code = self.code
        with threads.job_loop(code, threads.thread_number(code)) as (job, block):
            first, stop = (self._first_row(block, block.integer("add", job, i)) for i in (0, 1))
            zero = Lanes.filled(block, self.element, self.lanes, 0.0)
            totals = [[Variable(zero) for _ in range(value.size)] for value, _ in self.sweep.totals]
            with block.loop(first, stop, self.lanes) as (row, body):
                self._rows(body, row, totals)
            for (_, buffer), line in zip(self.sweep.totals, totals, strict=True):
                for element, total in enumerate(line):
                    self._row(block, buffer, job).store(block, element, 1, _sum_of_lanes(total.read(block)))
        return code

    def _first_row(self, block: Block, job: str) -> str:
        row = block.integer("add", self._work_before(block, job), self.lanes - 1)
        return block.integer("smin", block.integer("and", row, -self.lanes), self.word(Word.STOP_ROW))

    def _rows(self, block: Block, row: str, totals: list[list[Variable]]) -> None:
        # The last vector steps back. Its first rows are written again, but not counted again.
        start = block.integer("smin", row, block.integer("sub", self.word(Word.STOP_ROW), self.lanes))
        repeated = Lanes.of_scalar(block, "i64", block.integer("sub", row, start)).convert("trunc", "i32")
        lanes = Lanes.listed(block, "i32", range(self.lanes))
        is_new = lanes.binary("icmp sge", repeated.shuffle([0] * self.lanes))
        self.known = {}
        for node in self.sweep.nodes:
            self.known[node] = self._make(node, self.code if node.domain == SHARED else block, start)
        for value, buffer in self.sweep.writes:
            self._store(block, value, buffer, start)
        for (value, _), line in zip(self.sweep.totals, totals, strict=True):
            before = [total.read(block) for total in line]
            for total, old, new in zip(line, before, self._added(block, value, before), strict=True):
                total.write(is_new.choose(new, old))

    def _operand(self, block: Block, node: Node, position: int) -> list[Lanes]:
        return [self.known[node.args[position]][i].within(block) for i in sources(node, position)]

    def _make(self, node: Node, block: Block, start: str) -> list[Lanes]:
        if node.op in ("input", "degree"):
            return self._load(block, node, start)
        if node.op == "constant":
            return [Lanes.filled(block, self.element, self.lanes, node.attr)]
        if node.op == "scalar":
            return [Lanes.of_number(block, self._scalar(node), self.element, self.lanes)]
        if node.op in ir.VIEWS:
            return self._operand(block, node, 0)
        if node.op == "cat":
            places = {
                element: self.known[part][i]
                for position, part in enumerate(node.args)
                for element, i in enumerate(sources(node, position))
                if i != IDLE
            }
            return [places[element] for element in range(node.size)]
        if node.op == "fold":
            return [self._fold(block, node, steps.T.tolist()) for steps in fold_steps(node, self.lanes)]
        operands = [self._operand(block, node, position) for position in range(len(node.args))]
        if node.op == "cast":
            return [widen(round_to(x, node.attr), node.attr, self.element) for x in operands[0]]
        return list(map(OPERATIONS[node.op].llvm, *operands))

    def _fold(self, block: Block, node: Node, partials: list[list[int]]) -> Lanes:
        def combined(values: list[Lanes]) -> list[Lanes]:
            return [functools.reduce(functools.partial(combine, node.attr[0]), values)] if values else []

        x = self.known[node.args[0]]
        found = [combined([x[i].within(block) for i in steps if i != IDLE]) for steps in partials]
        while half := len(found) // 2:
            found = [combined(low + high) for low, high in zip(found[:half], found[half:], strict=True)]
        return found[0][0]

    def _added(self, block: Block, value: Node, totals: list[Lanes]) -> list[Lanes]:
        if value.op == "mul":
            return list(
                map(
                    Lanes.multiply_add, self._operand(block, value, 0), self._operand(block, value, 1), totals
                )
            )
        return [total + x for total, x in zip(totals, self.known[value], strict=True)]

    def _load(self, block: Block, buffer: Node, start: str) -> list[Lanes]:
        lanes, size = self.lanes, buffer.size
        if buffer.domain == SHARED:
            row = self._row(block, buffer, 0)
            return [row.load(block, i, 1, 1, self.element).shuffle([0] * lanes) for i in range(size)]
        row = self._row(block, buffer, start)
        vectors = [row.load(block, i * lanes, lanes, lanes, self.element) for i in range(size)]
        return [pick(vectors.__getitem__, lanes, range(i, size * lanes, size)) for i in range(size)]

    def _store(self, block: Block, value: Node, buffer: Node, start: str) -> None:
        lanes, size, row = self.lanes, value.size, self._row(block, buffer, start)
        elements = [x.within(block) for x in self.known[value]]
        for offset in range(0, size * lanes, lanes):
            positions = [at % size * lanes + at // size for at in range(offset, offset + lanes)]
            row.store(block, offset, lanes, pick(elements.__getitem__, lanes, positions))


def _sum_of_lanes(x: Lanes) -> Lanes:
    while half := x.width // 2:
        x = x.shuffle(range(half)) + x.shuffle(range(half, x.width))
    return x
