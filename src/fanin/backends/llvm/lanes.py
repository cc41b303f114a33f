"""One vector register's worth of values, with arithmetic that writes LLVM instructions."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np
import torch

from fanin.native.code import Block

# How each dtype lies in memory. LLVM's own bfloat would call into a runtime library.
ELEMENTS = {
    torch.float32: "float",
    torch.float64: "double",
    torch.float16: "half",
    torch.bfloat16: "i16",
    torch.bool: "i8",
    torch.int32: "i32",
    torch.int64: "i64",
}
_SUFFIXES = {"float": "f32", "double": "f64", "half": "f16"}
# A lane whose value does not matter.
IDLE = -1


def literal(element: str, value: float) -> str:
    if element.startswith("i"):
        bits = int(element[1:])
        return str((int(value) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
    rounded = float(np.float32(value)) if element == "float" else float(value)
    return "0x" + struct.pack(">d", rounded).hex().upper()


class Lanes:
    """A `<width x element>` value. Results are written to `block`; plain numbers fill every lane."""

    def __init__(self, block: Block, element: str, width: int, name: str) -> None:
        self.block, self.element, self.width, self.name = block, element, width, name
        self.type = f"<{width} x {element}>"

    @staticmethod
    def filled(block: Block, element: str, width: int, value: float) -> Lanes:
        return Lanes(block, element, width, f"splat ({element} {literal(element, value)})")

    @staticmethod
    def listed(block: Block, element: str, values: Sequence[float]) -> Lanes:
        items = ", ".join(f"{element} {literal(element, value)}" for value in values)
        return Lanes(block, element, len(values), f"<{items}>")

    @staticmethod
    def of_scalar(block: Block, element: str, name: str) -> Lanes:
        return Lanes(
            block, element, 1, block.let(f"insertelement <1 x {element}> poison, {element} {name}, i32 0")
        )

    @staticmethod
    def of_number(block: Block, double: str, element: str, width: int) -> Lanes:
        """A Python number, in every lane."""
        value = Lanes.of_scalar(block, "double", double)
        return (value if element == "double" else value.convert("fptrunc", element)).shuffle([0] * width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def suffix(self) -> str:
        return f"v{self.width}{_SUFFIXES.get(self.element, self.element)}"

    def within(self, block: Block) -> Lanes:
        return self if block is self.block else Lanes(block, self.element, self.width, self.name)

    def alike(self, other: Lanes | float) -> Lanes:
        return (
            other if isinstance(other, Lanes) else Lanes.filled(self.block, self.element, self.width, other)
        )

    def _new(self, instruction: str, element: str | None = None) -> Lanes:
        return Lanes(self.block, element or self.element, self.width, self.block.let(instruction))

    def binary(self, operation: str, other: Lanes | float) -> Lanes:
        result = "i1" if "cmp" in operation else None
        return self._new(f"{operation} {self}, {self.alike(other).name}", result)

    def convert(self, operation: str, element: str) -> Lanes:
        return self._new(f"{operation} {self} to <{self.width} x {element}>", element)

    def as_bits_of(self, element: str, width: int) -> Lanes:
        return Lanes(self.block, element, width, self.block.let(f"bitcast {self} to <{width} x {element}>"))

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        arguments = [(self.type, value.name) for value in (self, *map(self.alike, others))]
        result = self.block.call(self.type, f"llvm.{name}.{self.suffix}", *arguments)
        return Lanes(self.block, self.element, self.width, result)

    def fenced(self) -> Lanes:
        """The same value, which LLVM may not merge with the operations on it."""
        return self.intrinsic("arithmetic.fence")

    def function(self, name: str) -> Lanes:
        from fanin.backends.llvm import maths

        return getattr(maths, name)(self)

    def __add__(self, other: Lanes | float) -> Lanes:
        return self.binary("fadd", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self.binary("fsub", other)

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self.binary("fmul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Lanes:
        return self.alike(other) / self

    def __neg__(self) -> Lanes:
        return self._new(f"fneg {self}")

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self.binary("fcmp olt", other)

    def __le__(self, other: Lanes | float) -> Lanes:
        return self.binary("fcmp ole", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self.binary("fcmp ogt", other)

    def equals(self, other: Lanes | float) -> Lanes:
        return self.binary("fcmp oeq", other)

    def differs(self, other: Lanes | float) -> Lanes:
        return self.binary("fcmp une", other)

    def is_nan(self) -> Lanes:
        return self.binary("fcmp uno", self)

    def multiply_add(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        return self.intrinsic("fmuladd", factor, addend)

    def choose(self, yes: Lanes | float, no: Lanes | float) -> Lanes:
        model = yes if isinstance(yes, Lanes) else no
        assert isinstance(model, Lanes)
        return self._new(f"select {self}, {model.alike(yes)}, {model.alike(no)}", model.element)

    def as_number(self, model: Lanes) -> Lanes:
        return self.choose(model.alike(1.0), 0.0)

    def maximum(self, other: Lanes) -> Lanes:
        """NaN if either is, as in torch. Two instructions, where `llvm.maximum` takes six on x86."""
        return other.within(self.block).is_nan().choose(other, (self < other).choose(other, self).fenced())

    def minimum(self, other: Lanes) -> Lanes:
        return other.within(self.block).is_nan().choose(other, (self > other).choose(other, self).fenced())

    def shuffle(self, picks: Sequence[int], second: Lanes | None = None) -> Lanes:
        """Lane `i` of the result is lane `picks[i]` of this vector followed by `second`."""
        if len(picks) == self.width and all(pick in (i, IDLE) for i, pick in enumerate(picks)):
            return self
        mask = ", ".join("i32 poison" if pick == IDLE else f"i32 {pick}" for pick in picks)
        other = second or f"{self.type} poison"
        name = self.block.let(f"shufflevector {self}, {other}, <{len(picks)} x i32> <{mask}>")
        return Lanes(self.block, self.element, len(picks), name)

    def blend(self, other: Lanes, is_other: Sequence[bool]) -> Lanes:
        return self.shuffle([i + self.width * flag for i, flag in enumerate(is_other)], other)


class Variable:
    """A vector that a loop changes."""

    def __init__(self, start: Lanes) -> None:
        self._start, self._slot = start, start.block.function.variable(start.type)
        self.write(start)

    def read(self, block: Block) -> Lanes:
        start = self._start
        return Lanes(block, start.element, start.width, block.let(f"load {start.type}, ptr {self._slot}"))

    def write(self, value: Lanes) -> None:
        value.block.do(f"store {value}, ptr {self._slot}")
