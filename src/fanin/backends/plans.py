"""Runs a plan: what every kernel back end does around its sweeps."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.backends.dense import DenseLaunch
from fanin.backends.exchanges import ExchangeLaunch, overlapping
from fanin.graph import Graph
from fanin.program.elementwise import OPERATIONS
from fanin.program.ir import SHARED
from fanin.program.plan import Exchange, Plan, Sweep
from fanin.program.program import Program
from fanin.program.schedule import schedule

# Reads the buffers that its step reads, and puts the step's targets into the list.
Launch = Callable[[Graph, list[Any], Sequence[float]], None]
_WIDEST_KERNEL = 1 << 16
_WIDEST_TILE, _MOST_UNROLLED = 512, 1 << 16


def _unrolled_size(program: Program) -> int:
    """Roughly the arithmetic on one row, if no loop over tiles of the row can shorten the code for it."""
    nodes = [node for node in program.nodes if node.domain != SHARED]
    is_tied = any(node.op == "fold" and node.args[0].size > _WIDEST_TILE * node.size for node in nodes)
    is_turned = any(node.op == "permute" and node.size > _WIDEST_TILE // 2 for node in nodes)
    if not is_tied and not is_turned:
        return 0
    return sum(
        node.size * (1 if OPERATIONS[node.op].is_cheap else 16) for node in nodes if node.op in OPERATIONS
    )


def plan_of(program: Program) -> Plan:
    if Plan not in program.compiled:
        program.compiled[Plan] = schedule(program)
    return program.compiled[Plan]


class KernelBackend(abc.ABC):
    # Whether its sweeps take a `Joined` in place of a tensor.
    reads_joined = False

    @abc.abstractmethod
    def compile(self, sweep: Sweep) -> Launch: ...

    @abc.abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor: ...

    def refusal(self, program: Program) -> str | None:
        if not all(0 < node.size <= _WIDEST_KERNEL for node in program.nodes if node.domain != SHARED):
            return f"kernels take rows of 1 to {_WIDEST_KERNEL} values"
        if _unrolled_size(program) > _MOST_UNROLLED:
            return "its rows are too wide to compile, and a fold or transpose ties their columns together"
        if any(node.size == 0 for node in program.nodes):
            return "an operand is empty"
        return None

    def run(
        self, program: Program, graph: Graph, inputs: Sequence[Tensor], scalars: Sequence[float]
    ) -> list[Tensor]:
        if self not in program.compiled:
            program.compiled[self] = plan_of(program), self._launches(plan_of(program), program.dtype)
        plan, steps = program.compiled[self]
        buffers: list[Any] = [*inputs, *[None] * (plan.buffers - plan.inputs)]
        for launch, frees in steps:
            launch(graph, buffers, scalars)
            for number in frees:
                buffers[number] = None
        return buffers[plan.inputs : plan.inputs + len(plan.outputs)]

    def _launches(self, plan: Plan, dtype: torch.dtype) -> list[tuple[Launch, list[int]]]:
        """Each step's launch, and the buffers to let go of after it."""
        launches: list[tuple[Launch, list[int]]] = []
        for step, frees in zip(plan.steps, plan.frees, strict=True):
            if isinstance(step, Sweep):
                launches.append((self.compile(step), frees))
            elif isinstance(step, Exchange):
                launches.append((ExchangeLaunch(self, plan, step, dtype), frees))
            else:
                launches.append((DenseLaunch(self, step, frees, dtype), frees))
        return overlapping(plan, launches)

    def rows_by_matrix(self, left: Tensor, right: Tensor, addend: Tensor | None, out: Tensor) -> None:
        """`out = left @ right + addend`, where `addend` may be one row, or `out` itself."""
        if addend is None:
            torch.mm(left, right, out=out)
        else:
            torch.addmm(addend, left, right, out=out)

    def sum_over_rows(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        """`out = left.T @ right`"""
        torch.mm(left.t(), right, out=out)
