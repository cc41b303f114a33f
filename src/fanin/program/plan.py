"""What a kernel back end runs: sweeps over the graph's rows, and dense steps between them.

Values pass between steps in numbered buffers, which appear in each step's expressions as `input` nodes.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

from fanin.lazy import lazy
from fanin.program.ir import EDGE, SHARED, SOURCE, Node
from fanin.program.walk import in_order

# A value, and the buffer that it goes to.
Write = tuple[Node, Node]


@dataclass(frozen=True)
class Phase:
    """One loop over a row's edges. It may use the reductions of earlier phases."""

    reductions: tuple[Node, ...]
    writes: tuple[Write, ...]
    # Narrow edge values that later phases read back, since making them again would cost a dot product.
    kept: tuple[Node, ...]


@dataclass(frozen=True)
class Sweep:
    """One kernel: for each vertex on `side`, its phases, then its writes and its share of each total."""

    side: int
    phases: tuple[Phase, ...]
    writes: tuple[Write, ...]
    totals: tuple[Write, ...]
    dtype: torch.dtype

    @lazy
    def all_writes(self) -> list[Write]:
        return [*self.writes, *(write for phase in self.phases for write in phase.writes), *self.totals]

    @lazy
    def targets(self) -> list[Node]:
        return [buffer for _, buffer in self.all_writes]

    @lazy
    def nodes(self) -> list[Node]:
        return in_order(value for value, _ in self.all_writes)

    @lazy
    def reads(self) -> list[Node]:
        return [node for node in self.nodes if node.op in ("input", "degree")]

    @lazy
    def far_reads(self) -> list[Node]:
        """The buffers read at the other end of each edge: nearly all of a sweep's memory traffic."""
        far = [node for node in self.nodes if node.op == "gather" and node.attr != self.side]
        return [node for node in in_order(far) if node.op in ("input", "degree") and node.domain < EDGE]

    @lazy
    def first_unused(self) -> int:
        """A buffer's number above all that it reads or writes."""
        return 1 + max(node.attr.number for node in (*self.reads, *self.targets) if node.op == "input")

    @lazy
    def scalars(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "scalar"]

    @lazy
    def edge_buffers(self) -> list[Node]:
        return [node for node in (*self.reads, *self.targets) if node.domain == EDGE]

    @lazy
    def needs_edge_ids(self) -> bool:
        is_random = any(node.op == "random" for node in self.nodes)
        return is_random or not all(node.attr.is_sorted for node in self.edge_buffers)

    @lazy
    def needs_positions(self) -> bool:
        return self.side == SOURCE and any(node.attr.is_sorted for node in self.edge_buffers)


@dataclass(frozen=True)
class Dense:
    """A matrix product, or work on shared values alone."""

    value: Node
    target: Node

    @property
    def targets(self) -> list[Node]:
        return [self.target]

    @property
    def is_product(self) -> bool:
        return self.value.op in ("matmul", "outer")

    @property
    def has_bias(self) -> bool:
        """Whether a product adds one row to all of its own."""
        return any((x.domain, x.shape) == (SHARED, self.value.shape[-1:]) for x in self.value.args[2:])

    @lazy
    def nodes(self) -> list[Node]:
        return in_order([self.value])

    @lazy
    def reads(self) -> list[Node]:
        return [node for node in self.nodes if node.op in ("input", "degree")]


@dataclass(frozen=True)
class Exchange:
    """Values that are all the same one of `ir.EXCHANGES`, and share a superstep."""

    writes: tuple[Write, ...]

    @property
    def op(self) -> str:
        return self.writes[0][0].op

    @property
    def targets(self) -> list[Node]:
        return [buffer for _, buffer in self.writes]

    @lazy
    def reads(self) -> list[Node]:
        return [node for node in in_order(value for value, _ in self.writes) if node.op == "input"]


Step = Sweep | Dense | Exchange


@dataclass(frozen=True)
class Plan:
    """The program's inputs are the first buffers, and its outputs the next."""

    steps: tuple[Step, ...]
    inputs: int
    outputs: tuple[Node, ...]

    @lazy
    def buffers(self) -> int:
        return max(
            (node.attr.number + 1 for step in self.steps for node in step.targets), default=self.inputs
        )

    @lazy
    def frees(self) -> list[list[int]]:
        """For each step, the temporary buffers that it is the last to read."""
        last = {
            node.attr.number: i
            for i, step in enumerate(self.steps)
            for node in step.reads
            if node.op == "input"
        }
        for step in self.steps:
            if isinstance(step, Exchange) and step.op == "join":  # its result may be its operands' memory
                end = max(last[target.attr.number] for target in step.targets)
                last.update({node.attr.number: max(last[node.attr.number], end) for node in step.reads})
        first_temporary = self.inputs + len(self.outputs)
        return [
            [n for n, at in last.items() if at == i and n >= first_temporary] for i in range(len(self.steps))
        ]
