"""The steps of a matrix product's inner loop: how operands are laid out for them, and their arithmetic.

Half precision is summed in float32. Its terms are widened, unless the processor can multiply a pair of them
at a step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch

from fanin.backends.llvm.lanes import ELEMENTS, Lanes
from fanin.backends.llvm.storage import Row
from fanin.native import jit
from fanin.native.code import Block, Operand


class Shape(NamedTuple):
    """A product's small matrix, and the blocks that it is cut into."""

    depth: int
    width: int
    dtype: torch.dtype
    target: jit.Target

    @property
    def wide(self) -> torch.dtype:
        """The dtype of the sums. A step's terms take as many bytes."""
        return self.dtype if self.dtype.itemsize >= 4 else torch.float32

    @property
    def terms(self) -> int:
        """At each step."""
        return 2 if self.dtype == torch.bfloat16 and self.target.has("avx512bf16") else 1

    @property
    def steps(self) -> int:
        return -(-self.depth // self.terms)

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.wide.itemsize

    @property
    def panel(self) -> int:
        """The columns that one block of registers holds."""
        vectors = -(-self.width // self.lanes)
        panels = -(-vectors // (self.target.registers // 8))
        return -(-vectors // panels) * self.lanes

    @property
    def height(self) -> int:
        """The rows that it holds."""
        return 6 if self.panel * 8 > self.lanes * self.target.registers * 3 // 4 else 8

    def in_vectors(self, count: int) -> int:
        return -(-count // self.lanes) * self.lanes

    def packed_bytes(self, steps: int) -> int:
        return -(-self.width // self.panel) * self.panel * steps * self.wide.itemsize


def load_steps(block: Block, shape: Shape, address: str, count: int | None = None) -> Lanes:
    count = shape.lanes if count is None else count
    return Row(address, shape.wide).load(block, 0, count, shape.lanes, ELEMENTS[shape.wide])


def store_steps(block: Block, shape: Shape, address: str, steps: Lanes) -> None:
    Row(address, shape.wide).store(block, 0, shape.lanes, steps)


def multiply_add(shape: Shape, left: Lanes, right: Lanes, total: Lanes) -> Lanes:
    if shape.terms == 1:
        return left.multiply_add(right, total)
    pairs = (each.within(total.block).as_bits_of("bfloat", 2 * shape.lanes) for each in (left, right))
    arguments = [(each.type, each.name) for each in (total, *pairs)]
    name = total.block.call(total.type, "llvm.x86.avx512bf16.dpbf16ps.512", *arguments)
    return Lanes(total.block, total.element, total.width, name)


def _widened(block: Block, shape: Shape, row: str, first: Operand, count: int) -> Lanes:
    start = Row(block.offset(row, first, shape.dtype.itemsize), shape.dtype)
    return start.load(block, 0, count, shape.lanes, ELEMENTS[shape.wide])


def _paired(first: Lanes, second: Lanes) -> Lanes:
    low, high = (each.convert("bitcast", "i32") for each in (first, second))
    return low.binary("lshr", 16).binary("or", high).convert("bitcast", "float")


def steps_along(block: Block, shape: Shape, row: str, first: Operand, count: int) -> Lanes:
    """So many consecutive terms of a row, as a step in each lane."""
    if shape.terms == 1:
        return _widened(block, shape, row, first, count)
    start, pairs = block.offset(row, first, shape.dtype.itemsize), count // 2
    zero = Lanes.filled(block, "float", shape.lanes, 0.0)
    steps = load_steps(block, shape, start, pairs) if pairs else zero
    if count % 2:
        last = _paired(_widened(block, shape, start, count - 1, 1).shuffle([0] * shape.lanes), zero)
        steps = steps.blend(last, [lane == pairs for lane in range(shape.lanes)])
    return steps


class Terms(NamedTuple):
    """The rows whose values are one step's terms. The second of a pair may not exist."""

    first: str
    second: str
    has_second: str

    @staticmethod
    def at(block: Block, index: Operand, stop: Operand, row: Callable[[Block, Operand], str]) -> Terms:
        following = block.integer("add", index, 1)
        exists = block.integer("icmp slt", following, stop)
        return Terms(row(block, index), row(block, block.choose(exists, following, index)), exists)

    def across(self, block: Block, shape: Shape, column: Operand, count: int) -> Lanes:
        """The step, for so many consecutive columns."""
        first = _widened(block, shape, self.first, column, count)
        if shape.terms == 1:
            return first
        second = _widened(block, shape, self.second, column, count)
        second.name = block.let(f"select i1 {self.has_second}, {second}, {second.alike(0.0)}")
        return _paired(first, second)


def transposed(vectors: list[Lanes]) -> list[Lanes]:
    """Interleaving the two halves, once for each bit of a lane's number, swaps rows and columns."""
    count, half = len(vectors), len(vectors) // 2
    for _ in range(count.bit_length() - 1):
        vectors = [
            vectors[i].shuffle(
                [start + lane // 2 + lane % 2 * count for lane in range(count)], vectors[i + half]
            )
            for i in range(half)
            for start in (0, half)
        ]
    return vectors
