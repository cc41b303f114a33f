"""Runs a whole plan on a small graph as one call of machine code.

A script is written for all graphs up to a size, so a new batch only gives it new addresses and counts.
"""

from __future__ import annotations

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.backends.buffers import with_plain_rows
from fanin.backends.dense import Reader
from fanin.backends.evaluate import row_counts
from fanin.backends.llvm.storage import SMALLEST_STREAMED
from fanin.backends.plans import Launch
from fanin.graph import Graph
from fanin.native import memory, sequence, threads
from fanin.program.ir import SHARED, Node
from fanin.program.plan import Plan

# In values. A larger tensor with gaps between its rows is better read where it lies.
_LARGEST_COPIED = 1 << 18


class Unscriptable(Exception):
    """A step needs Python between two kernels, or is quicker in a form for large graphs."""


class Bounds(NamedTuple):
    """What a script may assume: the most rows in each domain, the dtype of indices, and the threads."""

    rows: tuple[int, ...]
    index_dtype: torch.dtype
    threads: int


def scalar_word(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]  # type: ignore[no-any-return]


class Script:
    """Each step adds its calls, with words that stand for what only a run will know.

    Args:
        closing: steps that run in Python afterwards, and `real`, the buffers that they or the caller read.
    """

    def __init__(self, plan: Plan, bounds: Bounds, closing: list[Launch], real: set[int]) -> None:
        self.plan, self.bounds, self._closing, self._real = plan, bounds, closing, real
        self.calls: list[threads.Call] = []
        self._slots: dict[Hashable, int] = {}
        self._from_graph: list[tuple[int, Callable[[Graph], int]]] = []
        self._inputs: list[tuple[int, int]] = []
        self._scalars: list[tuple[int, int]] = []
        self._computed: list[tuple[int, Reader]] = []
        self._results: list[tuple[int, int, int | None, tuple[int, ...], torch.dtype]] = []
        # Temporary buffers, and under None a step's own scratch: where each lies, and its size.
        self._places: dict[int | None, tuple[int, int]] = {}
        self._unused: defaultdict[int, list[int]] = defaultdict(list)
        self._bytes = 0

    def _given(self, key: Hashable, sources: list[Any], *source: Any) -> int:
        if key not in self._slots:
            self._slots[key] = len(self._slots)
            sources.append((self._slots[key], *source))
        return sequence.given(self._slots[key])

    def from_graph(self, key: Hashable, read: Callable[[Graph], int]) -> int:
        """`read` may raise `Unscriptable`."""
        return self._given(key, self._from_graph, read)

    def scalar(self, node: Node) -> int:
        return self._given(node, self._scalars, node.attr)

    def computed(self, read: Reader) -> int:
        """The address of a value that torch makes from the inputs beforehand."""
        return self._given(read, self._computed, read)

    def address(self, buffer: Node) -> int:
        """Of a buffer with no gaps between its rows."""
        number, dtype = buffer.attr[:2]
        if number < self.plan.inputs:
            return self._given(number, self._inputs, number)
        if number in self._places:
            return self._places[number][0]
        size = self.bounds.rows[buffer.domain] * buffer.size * dtype.itemsize
        if size >= SMALLEST_STREAMED:
            raise Unscriptable
        if number not in self._real:
            return self._place(number, size)
        domain = None if buffer.domain == SHARED else buffer.domain
        return self._given(number, self._results, number, domain, buffer.shape, dtype)

    def scratch(self, size: int) -> int:
        """The address of so many bytes, until the step ends."""
        return self._place(None, size)

    def _place(self, number: int | None, size: int) -> int:
        size = memory.kept_apart(size)
        if not self._unused[size]:
            self._unused[size].append(sequence.SCRATCH + self._bytes)
            self._bytes += size
        self._places[number] = self._unused[size].pop(), size
        return self._places[number][0]

    def end_step(self, frees: list[int]) -> None:
        for number in self._places.keys() & {None, *frees}:
            address, size = self._places.pop(number)
            self._unused[size].append(address)

    def end(self) -> None:
        self._sequence = sequence.Sequence(self.calls, self._bytes)
        self._blanks = [None] * (self.plan.buffers - self.plan.inputs)
        self._outputs = slice(self.plan.inputs, self.plan.inputs + len(self.plan.outputs))

    def _on(self, graph: Graph) -> tuple[array[int], list[tuple[int, ...]]] | tuple[()]:
        """The values that the graph decides, and the shapes of the results."""
        values, rows = array("q", bytes(8 * len(self._slots))), row_counts(graph)
        try:
            for slot, read in self._from_graph:
                values[slot] = read(graph)
        except Unscriptable:
            return ()
        return values, [shape if at is None else (rows[at], *shape) for _, _, at, shape, _ in self._results]

    def run(self, graph: Graph, inputs: Sequence[Tensor], scalars: Sequence[float]) -> list[Tensor] | None:
        """The plan's outputs, or None if this graph or these inputs need it to run step by step."""
        if (known := graph._derived.get(self)) is None:
            known = graph._derived[self] = self._on(graph)
        if not known:
            return None
        values, alive = known[0][:], []
        buffers: list[Any] = [*inputs, *self._blanks]
        for slot, number in self._inputs:
            tensor = inputs[number]
            if not (address := tensor.data_ptr()) or not tensor.is_contiguous() or tensor.is_neg():
                if tensor.numel() > _LARGEST_COPIED:
                    return None
                alive.append(with_plain_rows(tensor, 0)[0])
                address = alive[-1].data_ptr()
            values[slot] = address
        for slot, read in self._computed:
            alive.append(with_plain_rows(read(graph, buffers, scalars), 0)[0])
            values[slot] = alive[-1].data_ptr()
        for slot, number in self._scalars:
            values[slot] = scalar_word(scalars[number])
        for (slot, number, _, _, dtype), shape in zip(self._results, known[1], strict=True):
            tensor = buffers[number] = memory.empty(shape, dtype)
            values[slot] = tensor.data_ptr()
        self._sequence.run(values)
        for launch in self._closing:
            launch(graph, buffers, scalars)
        return buffers[self._outputs]
