"""Runs the steps of a plan that involve other ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from fanin.backends.dense import reader
from fanin.backends.evaluate import full_shape, rows_of
from fanin.graph import Graph
from fanin.graph.shard import Local
from fanin.program.ir import HALO, Node
from fanin.program.plan import Dense, Exchange, Plan, Step, Sweep
from fanin.program.walk import behind

if TYPE_CHECKING:
    from fanin.backends.plans import KernelBackend, Launch


class Joined(NamedTuple):
    """The rows of a shard's sources, left in two buffers. The halo may still be on its way."""

    owned: Tensor
    halo: Tensor


def exchanged(node: Node, args: Sequence[Tensor], graph: Any) -> Tensor:
    """One of `ir.EXCHANGES`, done at once."""
    x = args[0].to(node.attr)
    if node.op == "join":
        return torch.cat(_both_parts(graph, x, *args[1:]))
    if node.op == "collect":
        total = x[: graph.num_destinations].clone()
        graph.route.send_back([total], [x[graph.num_destinations :]])
        graph.route.wait()
        return total
    (halo,) = graph.route.send([x])
    graph.route.wait()
    return halo


def _both_parts(graph: Graph, owned: Tensor, halo: Tensor | None = None) -> Joined:
    row = owned.shape[1:]
    if halo is None:
        halo = owned.new_zeros(1, *row).expand(rows_of(HALO, graph), *row)
    return Joined(owned.expand(graph.num_destinations, *row), halo)


def _wait(graph: Any, buffers: list[Any], scalars: Sequence[float]) -> None:
    graph.route.wait()


def overlapping(plan: Plan, launches: list[tuple[Launch, list[int]]]) -> list[tuple[Launch, list[int]]]:
    """The launches of a plan's steps, in an order that computes while a `collect` travels, with the waits.

    Sweeps wait for a halo themselves, since most of their rows need none.
    """
    if not any(isinstance(step, Exchange) for step in plan.steps):
        return launches
    ordered: list[tuple[Launch, list[int]]] = []
    wait: tuple[Launch, list[int]] = (_wait, [])
    travelling: set[int] = set()
    for position in _order_of_steps(plan):
        step = plan.steps[position]
        if not travelling.isdisjoint(_numbers(step.reads)):
            ordered.append(wait)
            travelling.clear()
        ordered.append(launches[position])
        if _is_collect(step):
            travelling |= _numbers(step.targets)
    return [*ordered, wait]


def _order_of_steps(plan: Plan) -> list[int]:
    """The steps' positions, with each `outer` put off until the next `collect` has started, if it can be."""
    order: list[int] = []
    put_off: list[int] = []
    for position, step in enumerate(plan.steps):
        if isinstance(step, Dense) and step.value.op == "outer" and _can_wait(plan, position):
            put_off.append(position)
            continue
        order.append(position)
        if _is_collect(step):
            order += put_off
            put_off.clear()
    return order


def _can_wait(plan: Plan, position: int) -> bool:
    """Whether a `collect` follows, and until then nothing reads the step's result or frees its operands."""
    step = plan.steps[position]
    for later, frees in zip(plan.steps[position:], plan.frees[position:], strict=True):
        if _numbers(step.targets) & _numbers(later.reads) or _numbers(step.reads) & set(frees):
            return False
        if _is_collect(later):
            return True
    return False


def _is_collect(step: Step) -> bool:
    return isinstance(step, Exchange) and step.op == "collect"


def _numbers(nodes: Sequence[Node]) -> set[int]:
    return {node.attr.number for node in nodes if node.op == "input"}


class ExchangeLaunch:
    def __init__(self, backend: KernelBackend, plan: Plan, step: Exchange, dtype: torch.dtype) -> None:
        self.backend, self.step = backend, step
        self.readers = [[reader(arg, dtype) for arg in value.args] for value, _ in step.writes]
        frees = plan.frees[plan.steps.index(step)]
        operands = [behind(value.args[0], ["reshape"]) for value, _ in step.writes]
        # A buffer that nothing else will read can take the other ranks' shares.
        self.reused = [
            x.attr.number if x.op == "input" and x.attr.number in frees and operands.count(x) == 1 else None
            for x in operands
        ]
        self.stays_apart = [
            backend.reads_joined
            and all(isinstance(other, Sweep) for other in plan.steps if target in other.reads)
            for target in step.targets
        ]

    def __call__(self, graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> None:
        assert isinstance(graph, Local)
        operands = [
            [read(graph, buffers, scalars).to(value.attr) for read in readers]
            for readers, (value, _) in zip(self.readers, self.step.writes, strict=True)
        ]
        results: Sequence[Any]
        if self.step.op == "halo":
            results = self._send(graph, [x for (x,) in operands])
        elif self.step.op == "join":
            results = self._join(graph, operands)
        else:
            results = self._collect(graph, [x for (x,) in operands], buffers)
        for target, result in zip(self.step.targets, results, strict=True):
            buffers[target.attr.number] = result

    def _send(self, graph: Local, values: list[Tensor]) -> list[Tensor]:
        halos = zip(graph.route.send(values), self.step.targets, strict=True)
        return [halo.view(full_shape(target, graph)) for halo, target in halos]

    def _join(self, graph: Local, operands: list[list[Tensor]]) -> list[Tensor | Joined]:
        results: list[Tensor | Joined] = []
        for parts, target, stays_apart in zip(operands, self.step.targets, self.stays_apart, strict=True):
            owned, halo = joined = _both_parts(graph, *parts)
            if stays_apart:
                results.append(joined)
            else:
                whole = self.backend.empty(full_shape(target, graph), target.attr.dtype, graph.device)
                whole[: len(owned)] = owned
                graph.route.wait()
                whole[len(owned) :] = halo
                results.append(whole)
        return results

    def _collect(self, graph: Local, values: list[Tensor], buffers: list[Any]) -> list[Tensor]:
        """The results hold the other ranks' shares only after the route's `wait`."""
        owned, wholes = graph.num_destinations, []
        for x, number in zip(values, self.reused, strict=True):
            if number is not None and buffers[number].dtype == x.dtype:
                wholes.append(buffers[number])
            else:
                wholes.append(self.backend.empty(tuple(x.shape), x.dtype, graph.device).copy_(x))
        graph.route.send_back([x[:owned] for x in wholes], [x[owned:] for x in wholes])
        # Cut in place, since autograd forbids some changes to an output that is a view.
        return [
            x.resize_(full_shape(target, graph)) for x, target in zip(wholes, self.step.targets, strict=True)
        ]
