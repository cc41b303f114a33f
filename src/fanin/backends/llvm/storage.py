"""Vector loads and stores that touch only the lanes asked for, and conversion to and from each dtype."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from fanin.backends.llvm.lanes import ELEMENTS, Lanes, Variable
from fanin.native.code import Block, Operand

CACHE_LINE = 64
# Outputs of so many bytes are written past the cache, where they would only push out the inputs.
SMALLEST_STREAMED = 1 << 22
_NARROWEST_STREAMED_STORE = 16
_SUBNORMAL = 0x90  # LLVM's two classes, one for each sign


def widen(stored: Lanes, dtype: torch.dtype, element: str) -> Lanes:
    if dtype == torch.bfloat16:
        stored = stored.convert("zext", "i32").binary("shl", 16).convert("bitcast", "float")
    elif not dtype.is_floating_point:
        return stored.convert("sitofp", element)
    return stored if stored.element == element else stored.convert("fpext", element)


def round_to(value: Lanes, dtype: torch.dtype) -> Lanes:
    if dtype == torch.bool:
        return value.differs(0.0).convert("zext", "i8")
    if value.element == "double" and dtype != torch.float64:
        value = value.convert("fptrunc", "float")
    if dtype == torch.float16:
        # The fence stops LLVM from merging two roundings into one that needs a runtime library.
        return value.fenced().convert("fptrunc", "half")
    if dtype == torch.bfloat16:
        bits = value.convert("bitcast", "i32")
        is_odd = bits.binary("lshr", 16).binary("and", 1)
        nearest = bits.binary("add", is_odd).binary("add", 0x7FFF).binary("lshr", 16)
        return value.is_nan().choose(0x7FC0, nearest).convert("trunc", "i16")
    return value


def _as_stored(value: Lanes, dtype: torch.dtype) -> Lanes:
    """`round_to`, by the processor's own instruction where there is one."""
    block = value.block
    if (
        dtype != torch.bfloat16
        or value.type != "<16 x float>"
        or "+avx512bf16" not in block.function.features
    ):
        return round_to(value, dtype)
    name = block.call("<16 x bfloat>", "llvm.x86.avx512bf16.cvtneps2bf16.512", (value.type, value.name))
    rounded = Variable(Lanes(block, "bfloat", 16, name).convert("bitcast", "i16"))
    # That takes subnormal numbers for zero. Idle lanes may hold anything, so they are frozen for the test.
    frozen = block.let(f"freeze {value}")
    subnormal = block.call("<16 x i1>", "llvm.is.fpclass.v16f32", (value.type, frozen), ("i32", _SUBNORMAL))
    is_rare = block.call(
        "i1",
        "llvm.expect.i1",
        ("i1", block.call("i1", "llvm.vector.reduce.or.v16i1", ("<16 x i1>", subnormal))),
        ("i1", 0),
    )
    with block.when(is_rare) as rare:
        rounded.write(round_to(value.within(rare).fenced(), dtype))
    return rounded.read(block)


class Row(NamedTuple):
    """The address of one row of a buffer."""

    start: str
    dtype: torch.dtype
    # If the row may be written past the cache: a number of bytes that its address is a multiple of.
    streamed_bytes: int = 1
    # The rows that lie between one tile of this row and the next.
    packed_rows: Operand = 1

    def _access(self, block: Block, offset: int, count: int, width: int) -> tuple[str, Lanes, Lanes | None]:
        element = ELEMENTS[self.dtype]
        is_whole = count & (count - 1) == 0
        mask = None if is_whole else Lanes.listed(block, "i1", [lane < count for lane in range(width)])
        return (
            block.address(element, self.start, offset),
            Lanes(block, element, count if is_whole else width, ""),
            mask,
        )

    def load(self, block: Block, offset: int, count: int, width: int, element: str) -> Lanes:
        """`count` values from `offset`, in the first lanes of a vector of `width`."""
        address, kind, mask = self._access(block, offset, count, width)
        # No alignment is promised: a pair of half-precision values is loaded as one of twice the size.
        if mask is None:
            name = block.let(f"load {kind.type}, ptr {address}, align 1")
        else:
            arguments = [
                ("ptr", address),
                ("i32", "1"),
                (mask.type, mask.name),
                (kind.type, "zeroinitializer"),
            ]
            name = block.call(kind.type, f"llvm.masked.load.{kind.suffix}.p0", *arguments)
        value = widen(Lanes(block, kind.element, kind.width, name), self.dtype, element)
        return value.shuffle([lane if lane < count else -1 for lane in range(width)])

    def _stream(self, block: Block, offset: int, count: int, value: Lanes) -> None:
        size = self.dtype.itemsize
        stored = _as_stored(value.within(block), self.dtype)
        step = math.gcd(self.streamed_bytes // size, offset, count, CACHE_LINE // size)
        for first in range(0, count, step):
            piece = stored.shuffle(range(first, first + step))
            address = block.address(stored.element, self.start, offset + first)
            block.do(f"store {piece}, ptr {address}, align {step * size}, !nontemporal !0")

    def store(self, block: Block, offset: int, count: int, value: Lanes) -> None:
        if math.gcd(self.streamed_bytes, value.width * self.dtype.itemsize) % _NARROWEST_STREAMED_STORE == 0:
            self._stream(block, offset, count, value)
            return
        address, kind, mask = self._access(block, offset, count, value.width)
        stored = _as_stored(value.within(block).shuffle(range(kind.width)), self.dtype)
        size = self.dtype.itemsize
        if mask is None:
            block.do(f"store {stored}, ptr {address}, align {size}")
        else:
            arguments = [
                (stored.type, stored.name),
                ("ptr", address),
                ("i32", str(size)),
                (mask.type, mask.name),
            ]
            block.call("void", f"llvm.masked.store.{stored.suffix}.p0", *arguments)
