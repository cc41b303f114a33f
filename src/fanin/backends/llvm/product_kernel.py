"""The kernels of `products`. Both are one loop: a block of results stays in registers while the shared axis
goes by."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable

from fanin.backends.llvm.lanes import ELEMENTS, Lanes, Variable
from fanin.backends.llvm.product_steps import (
    Shape,
    Terms,
    load_steps,
    multiply_add,
    steps_along,
    store_steps,
    transposed,
)
from fanin.backends.llvm.storage import CACHE_LINE, Row
from fanin.native import threads
from fanin.native.code import Block, Function, Operand

STEPS_PER_BLOCK = 48
_WHOLE_BLOCKS = 24  # rows; a multiple of either height of a block

# For one step: the address of each row's factor, and that of the columns' factors.
Operands = Callable[[Block, str], tuple[list[str], str]]


class Word(enum.IntEnum):
    """Each matrix's address is followed by the bytes between its rows; if it is turned, its columns."""

    ROWS = 0
    SCRATCH = 1
    LEFT = 2
    RIGHT = 4
    OUT = 6
    ADDEND = 8


class Generator:
    def __init__(self, shape: Shape) -> None:
        self.shape, self.code, self.size = (
            shape,
            Function(features=shape.target.features),
            shape.wide.itemsize,
        )
        self.thread = threads.thread_number(self.code)

    def clamped(self, block: Block, first: str, stop: Operand) -> list[str]:
        """A block's indices. Past the end the last is repeated, which writes the same result again."""
        last = block.integer("sub", stop, 1)
        return [block.integer("smin", block.integer("add", first, i), last) for i in range(self.shape.height)]

    def block_of_results(
        self,
        block: Block,
        steps: tuple[Operand, Operand],
        operands: Operands,
        columns: int,
        addends: list[Row] | None,
        outs: list[Row],
    ) -> None:
        shape, lanes, element = self.shape, self.shape.lanes, ELEMENTS[self.shape.wide]
        pieces = [(offset, min(lanes, columns - offset)) for offset in range(0, columns, lanes)]
        sums = [[Variable(Lanes.filled(block, element, lanes, 0.0)) for _ in pieces] for _ in outs]
        for row in addends or (outs if outs[0].streamed_bytes == 1 else ()):
            for offset in range(0, columns * row.dtype.itemsize, CACHE_LINE):
                block.prefetch(block.address("i8", row.start, offset))
        with block.loop(*steps) as (step, body):
            lefts, right = operands(body, step)
            vectors = [load_steps(body, shape, body.offset(right, at, self.size)) for at, _ in pieces]
            for left, line in zip(lefts, sums, strict=True):
                factor = load_steps(body, shape, left, 1).shuffle([0] * lanes)
                for vector, total in zip(vectors, line, strict=True):
                    total.write(multiply_add(shape, factor, vector, total.read(body)))
        # Every addend is read before any result is written, since they may be the same memory.
        results = [[total.read(block) for total in line] for line in sums]
        for row, values in zip(addends or (), results, strict=False):
            for i, piece in enumerate(pieces):
                values[i] += row.load(block, *piece, lanes, element)
        for row, values in zip(outs, results, strict=True):
            for value, piece in zip(values, pieces, strict=True):
                row.store(block, *piece, value)

    def _row(self, word: Word, block: Block, index: Operand, column: Operand = 0) -> str:
        start = block.offset(self.code.word(word, "ptr"), index, self.code.word(word + 1))
        return block.offset(start, column, self.shape.dtype.itemsize)

    def _job_rows(self, block: Block, job: str, multiple: int) -> tuple[str, str]:
        rows, parts = self.code.word(Word.ROWS), block.integer("mul", threads.job_count(self.code), multiple)
        length = block.integer("mul", block.divided_up(rows, parts), multiple)
        first = block.integer("mul", job, length)
        return first, block.integer("smin", block.integer("add", first, length), rows)

    def _own_scratch(self, packed_steps: int, size: int) -> None:
        """A thread's scratch holds the right operand, one panel after another, then rows of the left."""
        self.packed_steps = packed_steps
        self.packed = self.code.offset(self.code.word(Word.SCRATCH, "ptr"), self.thread, size)
        self.staged = self.code.address("i8", self.packed, self.shape.packed_bytes(packed_steps))

    def _packed_at(self, block: Block, step: Operand, column: Operand) -> str:
        panel = self.shape.panel
        start = block.offset(
            self.packed, block.integer("udiv", column, panel), self.packed_steps * panel * self.size
        )
        return block.offset(
            block.offset(start, step, panel * self.size), block.integer("urem", column, panel), self.size
        )

    def _pack_step(self, block: Block, step: str, first: Operand, stop: Operand) -> None:
        """Lays out one step of the right operand's rows from `first` on."""
        index = block.integer("add", first, block.integer("mul", step, self.shape.terms))
        terms = Terms.at(block, index, stop, functools.partial(self._row, Word.RIGHT))
        for body, column, count in block.runs(self.shape.width, self.shape.lanes):
            steps = terms.across(body, self.shape, column, count)
            store_steps(body, self.shape, self._packed_at(body, step, column), steps)


class RowsByMatrix(Generator):
    @staticmethod
    def scratch_bytes(shape: Shape) -> int:
        return (
            shape.packed_bytes(shape.steps)
            + shape.height * shape.in_vectors(shape.steps) * shape.wide.itemsize
        )

    def generate(self, is_turned: bool, has_addend: bool, streams: bool) -> Function:
        code, shape = self.code, self.shape
        self._own_scratch(shape.steps, self.scratch_bytes(shape))
        if is_turned:
            self._pack_turned()
        else:
            with code.loop(0, shape.steps) as (step, body):
                self._pack_step(body, step, 0, shape.depth)
        streamed_bytes = math.gcd(shape.width, shape.panel) * shape.dtype.itemsize if streams else 1
        with threads.job_loop(code, self.thread) as (job, whole):
            start, stop = self._job_rows(whole, job, _WHOLE_BLOCKS)
            for block, column, columns in whole.runs(shape.width, shape.panel):
                with block.loop(start, stop, shape.height) as (first, body):
                    rows = self.clamped(body, first, stop)
                    operands = self._operands(body, rows, self._packed_at(block, 0, column))
                    addends = [
                        Row(self._row(Word.ADDEND, body, row, column), shape.dtype)
                        for row in rows
                        if has_addend
                    ]
                    outs = [
                        Row(self._row(Word.OUT, body, row, column), shape.dtype, streamed_bytes)
                        for row in rows
                    ]
                    self.block_of_results(body, (0, shape.steps), operands, columns, addends, outs)
        if streams:
            code.do("fence seq_cst")
        return code

    def _pack_turned(self) -> None:
        shape = self.shape
        for block, column, columns in self.code.runs(shape.width, shape.lanes):
            lines = [self._row(Word.RIGHT, block, block.integer("add", column, i)) for i in range(columns)]
            for body, first, count in block.runs(shape.depth, shape.lanes * shape.terms):
                vectors = [steps_along(body, shape, line, first, count) for line in lines]
                vectors = transposed(vectors + vectors[:1] * (shape.lanes - columns))
                top = self._packed_at(body, body.integer("udiv", first, shape.terms), column)
                for i, steps in enumerate(vectors[: -(-count // shape.terms)]):
                    store_steps(body, shape, body.offset(top, i, shape.panel * self.size), steps)

    def _operands(self, block: Block, rows: list[str], panel: str) -> Operands:
        shape, size = self.shape, self.size
        lefts = [self._row(Word.LEFT, block, row) for row in rows]
        later = self._row(Word.LEFT, block, block.integer("add", rows[0], 2 * shape.height))
        if shape.depth * shape.dtype.itemsize != shape.steps * size:
            given, lefts = (
                lefts,
                [
                    block.offset(self.staged, i, shape.in_vectors(shape.steps) * size)
                    for i in range(len(rows))
                ],
            )
            for body, first, count in block.runs(shape.depth, shape.lanes * shape.terms):
                for source, line in zip(given, lefts, strict=True):
                    steps = steps_along(body, shape, source, first, count)
                    store_steps(body, shape, body.offset(line, first, size // shape.terms), steps)

        def operands(body: Block, step: str) -> tuple[list[str], str]:
            body.prefetch(body.offset(later, step, shape.height * shape.terms * shape.dtype.itemsize))
            return [body.offset(left, step, size) for left in lefts], body.offset(
                panel, step, shape.panel * size
            )

        return operands


class SumOverRows(Generator):
    """Each job sums its rows into a matrix of its own, whose rows are whole vectors."""

    @staticmethod
    def scratch_bytes(shape: Shape) -> int:
        staged = shape.in_vectors(shape.depth) * shape.wide.itemsize if shape.dtype != shape.wide else 0
        return shape.packed_bytes(STEPS_PER_BLOCK) + STEPS_PER_BLOCK * staged

    def generate(self) -> Function:
        code, shape = self.code, self.shape
        self._own_scratch(STEPS_PER_BLOCK, self.scratch_bytes(shape))
        pitch, length = shape.in_vectors(shape.width) * self.size, STEPS_PER_BLOCK * shape.terms
        with threads.job_loop(code, self.thread) as (job, whole):
            partial = whole.offset(code.word(Word.OUT, "ptr"), job, shape.depth * pitch)
            with whole.loop(0, shape.depth * pitch, shape.target.vector_bytes) as (offset, body):
                zero = Lanes.filled(body, ELEMENTS[shape.wide], shape.lanes, 0.0)
                store_steps(body, shape, body.address("i8", partial, offset), zero)
            start, stop = self._job_rows(whole, job, 1)
            with whole.loop(start, stop, length) as (first, rows):
                count = rows.divided_up(
                    rows.integer("smin", rows.integer("sub", stop, first), length), shape.terms
                )
                with rows.loop(0, count) as (step, body):
                    self._pack_step(body, step, first, stop)
                    if shape.dtype != shape.wide:
                        self._stage_step(body, step, first, stop)
                for block, column, columns in rows.runs(shape.width, shape.panel):
                    out = block.offset(partial, column, self.size)
                    with block.loop(0, shape.depth, shape.height) as (k, body):
                        lines = self.clamped(body, k, shape.depth)
                        operands = self._operands(body, first, lines, column, columns)
                        outs = [Row(body.offset(out, line, pitch), shape.wide) for line in lines]
                        self.block_of_results(
                            body, (0, count), operands, shape.in_vectors(columns), outs, outs
                        )
        return code

    def _stage_step(self, block: Block, step: str, first: str, stop: str) -> None:
        shape = self.shape
        index = block.integer("add", first, block.integer("mul", step, shape.terms))
        terms = Terms.at(block, index, stop, functools.partial(self._row, Word.LEFT))
        line = block.offset(self.staged, step, shape.in_vectors(shape.depth) * self.size)
        for body, column, count in block.runs(shape.depth, shape.lanes):
            store_steps(
                body, shape, body.offset(line, column, self.size), terms.across(body, shape, column, count)
            )

    def _operands(
        self, block: Block, first: str, lines: list[str], column: Operand, columns: int
    ) -> Operands:
        shape, code = self.shape, self.code
        left, stride = self.staged, str(shape.in_vectors(shape.depth) * self.size)
        if shape.dtype == shape.wide:
            left, stride = self._row(Word.LEFT, block, first), code.word(Word.LEFT + 1)
        lefts, panel = (
            [block.offset(left, line, self.size) for line in lines],
            self._packed_at(block, 0, column),
        )
        # In turn, the blocks ask for each line of the panel's next rows.
        turn = block.integer(
            "urem",
            block.integer("udiv", lines[0], shape.height),
            -(-columns * shape.dtype.itemsize // CACHE_LINE),
        )
        following = block.integer("add", first, STEPS_PER_BLOCK * shape.terms)
        later = {
            Word.RIGHT: block.offset(self._row(Word.RIGHT, block, following, column), turn, CACHE_LINE),
            Word.LEFT: self._row(Word.LEFT, block, following, lines[0]),
        }

        def operands(body: Block, step: str) -> tuple[list[str], str]:
            for term in range(shape.terms):
                row = body.integer("add", body.integer("mul", step, shape.terms), term)
                for word, start in later.items():
                    body.prefetch(body.offset(start, row, code.word(word + 1)))
            return [body.offset(each, step, stride) for each in lefts], body.offset(
                panel, step, shape.panel * self.size
            )

        return operands
