"""Writes LLVM assembly as text, which is ten times quicker than building it from `llvmlite.ir` objects."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

Operand = str | int


class Block:
    """A run of instructions.

    A loop or branch joins its parent when its `with` ends, so whatever is written to the parent in the
    meantime comes before it. That is how invariant work leaves a loop.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.lines: list[str] = []

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = self.function.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def call(self, result: str, name: str, *arguments: tuple[str, Operand]) -> str:
        self.function.declared[name] = f"declare {result} @{name}({', '.join(t for t, _ in arguments)})"
        call = f"call {result} @{name}({', '.join(f'{t} {value}' for t, value in arguments)})"
        if result != "void":
            return self.let(call)
        self.do(call)
        return ""

    def integer(self, operation: str, left: Operand, right: Operand) -> str:
        if operation in ("smin", "smax"):
            return self.call("i64", f"llvm.{operation}.i64", ("i64", left), ("i64", right))
        return self.let(f"{operation} i64 {left}, {right}")

    def choose(self, condition: str, yes: Operand, no: Operand) -> str:
        return self.let(f"select i1 {condition}, i64 {yes}, i64 {no}")

    def address(self, element: str, base: str, index: Operand) -> str:
        return self.let(f"getelementptr {element}, ptr {base}, i64 {index}")

    def read(self, element: str, base: str, index: Operand = 0) -> str:
        """Loads an integer and widens it to 64 bits."""
        value = self.let(f"load {element}, ptr {self.address(element, base, index)}")
        return value if element == "i64" else self.let(f"sext {element} {value} to i64")

    def write(self, element: str, base: str, index: Operand, value: Operand) -> None:
        if element != "i64":
            value = self.let(f"trunc i64 {value} to {element}")
        self.do(f"store {element} {value}, ptr {self.address(element, base, index)}")

    def prefetch(self, address: str) -> None:
        """Never faults, wherever the address points."""
        self.call("void", "llvm.prefetch.p0", ("ptr", address), ("i32", 0), ("i32", 3), ("i32", 1))

    def offset(self, base: str, count: Operand, stride: Operand) -> str:
        """The address `count` strides of so many bytes after `base`."""
        return self.address("i8", base, self.integer("mul", count, stride))

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: int = 1) -> Iterator[tuple[str, Block]]:
        body, index = Block(self.function), self.function.fresh()
        yield index, body
        label = index[1:]
        self.lines += [
            f"br label %{label}.before\n{label}.before:\nbr label %{label}.test\n{label}.test:",
            f"{index} = phi i64 [{start}, %{label}.before], [{index}.next, %{label}.step]",
            *_while_below(index, stop, body),
            f"br label %{label}.step\n{label}.step:\n{index}.next = add nsw i64 {index}, {step}",
            f"br label %{label}.test\n{label}.after:",
        ]

    def runs(self, total: int, length: int) -> Iterator[tuple[Block, Operand, int]]:
        """Cuts a range into runs. Gives where the code for a run goes, its start and its length."""
        whole = total - total % length
        if whole == length:
            yield self, 0, length
        elif whole:
            with self.loop(0, whole, length) as (first, body):
                yield body, first, length
        if whole < total:
            yield self, whole, total - whole

    def divided_up(self, amount: Operand, parts: Operand) -> str:
        return self.integer("udiv", self.integer("add", amount, self.integer("sub", parts, 1)), parts)

    @contextmanager
    def shared_loop(self, counter: str, stop: Operand) -> Iterator[tuple[str, Block]]:
        """A loop whose turns go to whichever thread takes them from the counter."""
        body, index = Block(self.function), self.function.fresh()
        yield index, body
        label = index[1:]
        self.lines += [
            f"br label %{label}.test\n{label}.test:",
            f"{index} = atomicrmw add ptr {counter}, i64 1 monotonic",
            *_while_below(index, stop, body),
            f"br label %{label}.test\n{label}.after:",
        ]

    @contextmanager
    def when(self, condition: str) -> Iterator[Block]:
        body, label = Block(self.function), self.function.fresh()[1:]
        yield body
        self.lines += [
            f"br i1 {condition}, label %{label}.then, label %{label}.after\n{label}.then:",
            *body.lines,
            f"br label %{label}.after\n{label}.after:",
        ]


def _while_below(index: str, stop: Operand, body: Block) -> list[str]:
    """A loop's test and its body."""
    label = index[1:]
    return [
        f"{index}.more = icmp slt i64 {index}, {stop}",
        f"br i1 {index}.more, label %{label}.body, label %{label}.after\n{label}.body:",
        *body.lines,
    ]


class Function(Block):
    """`void run(int64 *words)`: every kernel takes one array of numbers and addresses."""

    def __init__(self, parameters: str = "ptr %words", features: str = "") -> None:
        super().__init__(self)
        self.parameters = parameters
        # Of the processor, for code that would name one of its own instructions.
        self.features = features.split(",")
        self.declared: dict[str, str] = {}
        self._entry = Block(self)
        self._names = itertools.count()
        self._words: dict[tuple[int, str], str] = {}

    def fresh(self) -> str:
        return f"%v{next(self._names)}"

    def variable(self, kind: str) -> str:
        """A mutable slot, which LLVM turns into a register."""
        return self._entry.let(f"alloca {kind}")

    def word_address(self, position: int) -> str:
        return self._entry.address("i64", "%words", position)

    def word(self, position: int, kind: str = "i64") -> str:
        if (position, kind) not in self._words:
            self._words[position, kind] = self._entry.let(f"load {kind}, ptr {self.word_address(position)}")
        return self._words[position, kind]

    def leave_if(self, condition: str) -> None:
        label = self.fresh()[1:]
        self.do(f"br i1 {condition}, label %{label}.leave, label %{label}.stay")
        self.do(f"{label}.leave:\nret void\n{label}.stay:")

    def text(self) -> str:
        return "\n".join(
            [
                f"define void @run({self.parameters}) nounwind {{",
                *self._entry.lines,
                *self.lines,
                "ret void\n}",
                *self.declared.values(),
                "!0 = !{i32 1}",
            ]
        )
