"""Runs a plan: what every kernel back end does around its sweeps."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.backends.evaluate import as_matrix, evaluate, full_shape, leaf, rows_of, with_rank
from fanin.graph import Graph
from fanin.program.ir import SHARED, Node
from fanin.program.plan import Dense, Plan, Sweep
from fanin.program.program import Program
from fanin.program.schedule import schedule

# Reads the buffers that its step reads, and puts the step's targets into the list.
Launch = Callable[[Graph, list[Any], Sequence[float]], None]
_WIDEST_KERNEL = 1 << 16


def plan_of(program: Program) -> Plan:
    if Plan not in program.compiled:
        program.compiled[Plan] = schedule(program)
    return program.compiled[Plan]


class KernelBackend(abc.ABC):
    @abc.abstractmethod
    def compile(self, sweep: Sweep) -> Launch: ...

    @abc.abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor: ...

    def refusal(self, program: Program) -> str | None:
        if program.multiplies_on_edges:
            return "a matrix product on every edge runs in tiles of edges"
        if not all(0 < node.size <= _WIDEST_KERNEL for node in program.nodes if node.domain != SHARED):
            return f"kernels take rows of 1 to {_WIDEST_KERNEL} values"
        if any(node.size == 0 for node in program.nodes):
            return "an operand is empty"
        return None

    def run(
        self, program: Program, graph: Graph, inputs: Sequence[Tensor], scalars: Sequence[float]
    ) -> list[Tensor]:
        if self not in program.compiled:
            plan = plan_of(program)
            launches = [
                self.compile(step)
                if isinstance(step, Sweep)
                else _DenseLaunch(self, step, frees, program.dtype)
                for step, frees in zip(plan.steps, plan.frees, strict=True)
            ]
            program.compiled[self] = plan, list(zip(launches, plan.frees, strict=True))
        plan, steps = program.compiled[self]
        buffers: list[Any] = [*inputs, *[None] * (plan.buffers - plan.inputs)]
        for launch, frees in steps:
            launch(graph, buffers, scalars)
            for number in frees:
                buffers[number] = None
        return buffers[plan.inputs : plan.inputs + len(plan.outputs)]

    def multiply(self, left: Tensor, right: Tensor, addend: Tensor | None, out: Tensor) -> None:
        """`out = left @ right + addend`, where `addend` may be `out`."""
        if addend is None:
            torch.mm(left, right, out=out)
        else:
            torch.addmm(addend, left, right, out=out)


class _DenseLaunch:
    def __init__(self, backend: KernelBackend, step: Dense, frees: list[int], dtype: torch.dtype) -> None:
        self.backend, self.step, self.dtype = backend, step, dtype
        value, target = step.value, step.target
        self.is_product = value.op in ("matmul", "outer")
        self.nodes = step.nodes[:-1] if self.is_product else step.nodes
        # An addend that nothing else will read can take the result.
        self.reused: Node | None = None
        if value.op == "matmul" and len(value.args) == 3 and (addend := value.args[2]).op == "input":
            is_alike = (addend.domain, addend.shape, addend.attr.dtype) == (
                target.domain,
                target.shape,
                value.attr,
            )
            is_operand = (
                any(
                    node is not addend and node.attr.number == addend.attr.number
                    for node in step.reads
                    if node.op == "input"
                )
                or any(addend in node.args for node in self.nodes)
                or addend in value.args[:2]
            )
            if is_alike and addend.attr.number in frees and not is_operand:
                self.reused = addend

    def __call__(self, graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> None:
        value, target = self.step.value, self.step.target
        values: dict[Node, Tensor] = {}
        for node in self.nodes:
            if node.args:
                values[node] = evaluate(
                    node, [values[arg] for arg in node.args], rows_of(node.domain, graph), self.dtype
                )
            else:
                values[node] = leaf(node, graph, buffers, scalars, self.dtype)
        shape = full_shape(target, graph)
        if self.reused is not None and buffers[self.reused.attr.number].shape == shape:
            out = buffers[self.reused.attr.number]
        else:
            out = self.backend.empty(shape, target.attr.dtype, graph.device)
        buffers[target.attr.number] = out
        if not self.is_product:
            out.copy_(values[value].reshape(shape))
            return
        left, right, *addends = (values[arg].to(value.attr) for arg in value.args)
        left, right = (as_matrix(left).T if value.op == "outer" else as_matrix(left)), as_matrix(right)
        addend = None
        if addends:
            addend = as_matrix(
                with_rank(addends[0], len(value.shape)).expand(rows_of(value.domain, graph), *value.shape)
            )
        self.backend.multiply(left, right, addend, out.view(left.shape[0], right.shape[1]))
