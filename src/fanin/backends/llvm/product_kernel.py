"""The kernels of `products`. Both are one loop: a block of results stays in registers while the shared axis
goes by."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from fanin.backends.llvm.lanes import ELEMENTS, Lanes
from fanin.backends.llvm.storage import CACHE_LINE, Row
from fanin.native import jit, threads
from fanin.native.code import Block, Function, Operand

ROWS_PER_BLOCK = 48


class Word(enum.IntEnum):
    ROWS = 0
    ROWS_PER_JOB = enum.auto()
    DEPTH = enum.auto()
    LEFT = enum.auto()
    LEFT_STRIDE = enum.auto()
    RIGHT = enum.auto()
    RIGHT_STRIDE = enum.auto()
    OUT = enum.auto()
    RIGHT_COLUMN_STRIDE = enum.auto()
    PACKED = enum.auto()
    ADDEND = enum.auto()
    ADDEND_STRIDE = enum.auto()


class Shape(NamedTuple):
    width: int
    dtype: torch.dtype
    target: jit.Target

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.dtype.itemsize

    @property
    def panel(self) -> int:
        """The columns that one block of registers holds."""
        vectors = -(-self.width // self.lanes)
        panels = -(-vectors // (self.target.registers // 8))
        return -(-vectors // panels) * self.lanes

    @property
    def padded_width(self) -> int:
        return -(-self.width // self.panel) * self.panel

    @property
    def height(self) -> int:
        return 6 if self.panel * 8 > self.lanes * self.target.registers * 3 // 4 else 8


class Generator:
    def __init__(self, shape: Shape) -> None:
        self.shape, self.code = shape, Function()
        self.element, self.size = ELEMENTS[shape.dtype], shape.dtype.itemsize
        self.thread = threads.thread_number(self.code)

    def row(self, block: Block, word: Word, index: Operand, column: Operand = 0) -> str:
        start = block.offset(self.code.word(word, "ptr"), index, self.code.word(word + 1))
        return block.offset(start, column, self.size)

    def panels(self, block: Block) -> Iterator[tuple[Block, Operand, int]]:
        width, panel = self.shape.width, self.shape.panel
        with block.loop(0, width - width % panel, panel) as (column, body):
            if width >= panel:
                yield body, column, panel
        if width % panel:
            yield block, width - width % panel, width % panel

    def job_rows(self, block: Block, job: str) -> tuple[str, str]:
        first = block.integer("mul", job, self.code.word(Word.ROWS_PER_JOB))
        stop = block.integer("add", first, self.code.word(Word.ROWS_PER_JOB))
        return first, block.integer("smin", stop, self.code.word(Word.ROWS))

    def clamped(self, block: Block, first: str, stop: Operand) -> list[str]:
        """A block's indices. Past the end the last is repeated, which writes the same result again."""
        last = block.integer("sub", stop, 1)
        return [block.integer("smin", block.integer("add", first, i), last) for i in range(self.shape.height)]

    def block_of_results(
        self,
        block: Block,
        steps: tuple[Operand, Operand],
        operands: Callable[[Block, str], tuple[list[str], str]],
        columns: int,
        addends: list[str] | None,
        outs: list[str],
        streamed_bytes: int = 1,
    ) -> None:
        """`operands` gives, for one step, the address of each row's factor and of the columns' factors."""
        lanes, dtype = self.shape.lanes, self.shape.dtype
        pieces = [(offset, min(lanes, columns - offset)) for offset in range(0, columns, lanes)]
        zero = Lanes.filled(block, self.element, lanes, 0.0)
        slots = [[self.code.variable(zero.type) for _ in pieces] for _ in outs]

        def load(where: Block, address: str, piece: tuple[int, int]) -> Lanes:
            return Row(address, dtype).load(where, *piece, lanes, self.element)

        def read(where: Block, slot: str) -> Lanes:
            return Lanes(where, self.element, lanes, where.let(f"load {zero.type}, ptr {slot}"))

        for line in slots:
            for slot in line:
                block.do(f"store {zero}, ptr {slot}")
        for address in addends or (outs if streamed_bytes == 1 else ()):
            for offset in range(0, columns * self.size, CACHE_LINE):
                block.prefetch(block.address("i8", address, offset))
        with block.loop(*steps) as (step, body):
            lefts, right = operands(body, step)
            vectors = [load(body, right, piece) for piece in pieces]
            for left, line in zip(lefts, slots, strict=True):
                factor = Row(left, dtype).load(body, 0, 1, 1, self.element).shuffle([0] * lanes)
                for vector, slot in zip(vectors, line, strict=True):
                    body.do(f"store {factor.multiply_add(vector, read(body, slot))}, ptr {slot}")
        # Every addend is read before any result is written, since they may be the same memory.
        results = [[read(block, slot) for slot in line] for line in slots]
        for address, values in zip(addends or (), results, strict=False):
            values[:] = [
                value + load(block, address, piece) for value, piece in zip(values, pieces, strict=True)
            ]
        for out, values in zip(outs, results, strict=True):
            for value, piece in zip(values, pieces, strict=True):
                Row(out, dtype, streamed_bytes).store(block, *piece, value)

    def rows_by_matrix(self, has_addend: bool, streams: bool) -> None:
        code, shape, size = self.code, self.shape, self.size
        depth, padded = code.word(Word.DEPTH), shape.padded_width
        streamed_bytes = math.gcd(shape.width, shape.panel) * size if streams else 1
        # Each thread lays the matrix out for itself, one panel after another.
        packed = code.offset(
            code.word(Word.PACKED, "ptr"), self.thread, code.integer("mul", depth, padded * size)
        )
        for block, first, columns in self.panels(code):
            with block.loop(0, depth) as (k, body):
                line = body.offset(
                    body.offset(packed, body.integer("mul", first, depth), size), k, shape.panel * size
                )
                source = self.row(body, Word.RIGHT, k)
                with body.loop(0, columns) as (j, inner):
                    address = inner.offset(
                        source, inner.integer("add", first, j), code.word(Word.RIGHT_COLUMN_STRIDE)
                    )
                    value = inner.let(f"load {self.element}, ptr {address}")
                    inner.do(f"store {self.element} {value}, ptr {inner.offset(line, j, size)}")

        with threads.job_loop(code, self.thread) as (job, whole):
            start, stop = self.job_rows(whole, job)
            for block, column, columns in self.panels(whole):
                panel = block.offset(packed, block.integer("mul", column, depth), size)
                with block.loop(start, stop, shape.height) as (first, body):
                    rows = self.clamped(body, first, stop)
                    lefts = [self.row(body, Word.LEFT, row) for row in rows]
                    later = self.row(body, Word.LEFT, body.integer("add", first, 2 * shape.height))

                    def operands(
                        inner: Block, k: str, lefts: list[str] = lefts, panel: str = panel, later: str = later
                    ) -> tuple[list[str], str]:
                        inner.prefetch(inner.offset(later, k, shape.height * size))
                        return [inner.offset(left, k, size) for left in lefts], inner.offset(
                            panel, k, shape.panel * size
                        )

                    addends = (
                        [self.row(body, Word.ADDEND, row, column) for row in rows] if has_addend else None
                    )
                    out = body.offset(code.word(Word.OUT, "ptr"), column, size)
                    outs = [body.offset(out, row, shape.width * size) for row in rows]
                    self.block_of_results(body, (0, depth), operands, columns, addends, outs, streamed_bytes)
        if streams:
            code.do("fence seq_cst")

    def sum_over_rows(self) -> None:
        code, shape, size = self.code, self.shape, self.size
        depth = code.word(Word.DEPTH)
        with threads.job_loop(code, self.thread) as (job, whole):
            partial = whole.offset(
                code.word(Word.OUT, "ptr"), whole.integer("mul", job, depth), shape.width * size
            )
            with whole.loop(0, whole.integer("mul", depth, shape.width)) as (i, body):
                body.do(f"store {self.element} 0.0, ptr {body.offset(partial, i, size)}")
            start, stop = self.job_rows(whole, job)
            with whole.loop(start, stop, ROWS_PER_BLOCK) as (first, rows):
                last = rows.integer("smin", rows.integer("add", first, ROWS_PER_BLOCK), stop)
                for block, column, columns in self.panels(rows):
                    with block.loop(0, depth, shape.height) as (k, body):
                        lines = self.clamped(body, k, depth)
                        lefts = [body.offset(code.word(Word.LEFT, "ptr"), line, size) for line in lines]
                        # In turn, the blocks ask for each line of the panel's next rows.
                        turn = body.integer(
                            "urem", body.integer("udiv", k, shape.height), -(-columns * size // CACHE_LINE)
                        )
                        later = body.offset(
                            self.row(body, Word.RIGHT, ROWS_PER_BLOCK, column), turn, CACHE_LINE
                        )
                        later_left = self.row(body, Word.LEFT, ROWS_PER_BLOCK, k)

                        def operands(
                            inner: Block,
                            row: str,
                            lefts: list[str] = lefts,
                            column: Operand = column,
                            later: str = later,
                            later_left: str = later_left,
                        ) -> tuple[list[str], str]:
                            stride = code.word(Word.LEFT_STRIDE)
                            inner.prefetch(inner.offset(later, row, code.word(Word.RIGHT_STRIDE)))
                            inner.prefetch(inner.offset(later_left, row, stride))
                            return [inner.offset(left, row, stride) for left in lefts], self.row(
                                inner, Word.RIGHT, row, column
                            )

                        out = body.offset(partial, column, size)
                        outs = [body.offset(out, line, shape.width * size) for line in lines]
                        self.block_of_results(body, (first, last), operands, columns, outs, outs)
