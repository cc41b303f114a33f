"""Splits a program into sweeps, and chooses what is stored between them. No per-edge vector ever is."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from fanin.program import ir
from fanin.program.elementwise import OPERATIONS
from fanin.program.ir import DESTINATION, EDGE, SHARED, Node
from fanin.program.phases import as_sweep, worth_storing
from fanin.program.plan import Dense, Exchange, Plan, Step, Sweep, Write
from fanin.program.program import Program
from fanin.program.walk import behind, in_order, substitute, transform

_DENSE = ("matmul", "outer", *ir.EXCHANGES)
# Halos wait for the products, so that all that a layer sends can share one superstep.
_EXCHANGE_ORDER = ("collect", "halo", "join")
_CHEAP_STEPS_PER_EDGE = 2
_TYPICAL_DEGREE = 10
# A value stored on edges always goes through memory, and on a dense graph it is most of a layer's memory.
_EDGE_BUFFER_WEIGHT = 2


def schedule(program: Program) -> Plan:
    """The cheaper of two plans: one starts from the destinations where it can, the other from the sources."""
    sides = sorted({node.attr[1] for node in in_order(program.lowered) if node.op == "reduce"}, reverse=True)
    return min((_Scheduler(program, side).plan() for side in sides or [DESTINATION]), key=_cost)


def _cost(plan: Plan) -> float:
    """Cache lines touched per edge."""

    def lines(nodes: Sequence[Node]) -> int:
        return sum(-(-node.size // 16) for node in nodes if node.domain != SHARED)

    return sum(
        bool(step.phases)
        + lines(step.far_reads)
        + lines(step.edge_buffers) * _EDGE_BUFFER_WEIGHT
        + lines(step.reads + step.targets) / _TYPICAL_DEGREE
        for step in plan.steps
        if isinstance(step, Sweep)
    )


class _Turn(NamedTuple):
    """A future step: a dense one has no side."""

    side: int | None
    jobs: list[Node]


class _Scheduler:
    """Jobs are the values that may be stored. Each is given the first step that could make it; then, from
    the last step back, only those that something reads are made."""

    def __init__(self, program: Program, side: int) -> None:
        self.program, self.side = program, side
        self.roots = [behind(root, ["reshape"]) for root in transform(program.lowered, self._prepared)]
        self.order = in_order(self.roots)
        self.jobs = self._find_jobs()
        self.narrow = (
            worth_storing(self.order) - {node for node in self.order if node.op in _DENSE} - self.blocking
        )
        self.home: dict[Node, int] = {}
        self.turns: list[_Turn] = []

    def _prepared(self, node: Node) -> Node:
        if node.op == "total" and node.args[0].domain == EDGE:
            return ir.total(ir.reduce("sum", self.side, self.program.facts.domain(self.side), node.args[0]))
        if node.op in _DENSE and node.attr != self.program.dtype:
            is_stored = (
                arg.domain == SHARED or behind(arg, ["reshape"]).op in ("input", *_DENSE) for arg in node.args
            )
            return ir.rebuild(
                node, [a if s else ir.cast(a, node.attr) for a, s in zip(node.args, is_stored, strict=True)]
            )
        return node

    def _find_jobs(self) -> set[Node]:
        jobs = {node for node in self.order if node.op in ir.CONTRACTIONS}
        self.blocking: set[Node] = set()

        def read_across_edges(node: Node, steps: int) -> None:
            if node.domain == SHARED or node.op in ir.CONTRACTIONS or not node.args:
                return
            wide = [arg for arg in node.args if arg.domain != SHARED and arg.size == node.size]
            is_cheap = node.op in OPERATIONS and OPERATIONS[node.op].is_cheap and len(wide) <= 1
            if node.op in ir.VIEWS or node.op == "cat" or (is_cheap and steps):
                for arg in node.args:
                    read_across_edges(arg, steps - is_cheap)
            else:
                self.blocking.add(node)

        for arg in (arg for node in jobs if node.op in _DENSE for arg in node.args):
            operand = behind(arg, ["reshape", "slice", "permute"])
            if operand.domain != SHARED and operand.op != "input":
                self.blocking.add(operand)
        messages = [(node.args[0], node.attr[1]) for node in jobs if node.op == "reduce"]
        messages += [(node, self.side) for node in (*self.roots, *self.blocking) if node.domain == EDGE]
        for message, side in messages:
            for node in in_order([message], stop=lambda node: node.op in ("gather", "matmul")):
                if node.op == "gather" and node.attr != side:
                    read_across_edges(node.args[0], _CHEAP_STEPS_PER_EDGE)
        return jobs | self.blocking | {root for root in self.roots if root.domain != SHARED}

    def _is_done(self, node: Node) -> bool:
        """Whether a sweep reads it from its buffer. A product's operand on edges is for the product alone."""
        return node in self.home and (node.domain != EDGE or node.op in _DENSE)

    def _at_hand(self) -> dict[Node, bool]:
        """Which values follow from the stored ones without doing a job."""
        found: dict[Node, bool] = {}
        for node in self.order:
            is_free = node not in self.jobs and all(found[arg] for arg in node.args)
            found[node] = is_free or not node.args or node in self.made
        return found

    def _possible(self, side: int, with_edges: bool, at_hand: dict[Node, bool]) -> list[Node]:
        """The jobs that one sweep could do now."""
        ready: dict[Node, bool] = {}
        for node in self.order:
            if node.domain == SHARED or node.op in _DENSE or self._is_done(node):
                ready[node] = at_hand[node]
            elif node.op == "gather" and node.attr != side:
                ready[node] = at_hand[node.args[0]]
            elif node.op == "reduce":
                ready[node] = with_edges and node.attr[1] == side and ready[node.args[0]]
            else:
                ready[node] = all(ready[arg] for arg in node.args)

        def fits(job: Node) -> bool:
            if job.domain == EDGE:
                return with_edges and side == self.side and ready[job] and job.op not in _DENSE
            value = job.args[0] if job.op == "total" else job
            return value.domain == self.program.facts.domain(side) and ready[value]

        return [job for job in self._pending() if fits(job)]

    def _pending(self) -> list[Node]:
        return [node for node in self.order if node in self.jobs and node not in self.made]

    def _next_turn(self) -> _Turn:
        at_hand, pending = self._at_hand(), self._pending()
        dense = [job for job in pending if job.op in _DENSE and all(at_hand[arg] for arg in job.args)]
        products = [job for job in dense if job.op not in ir.EXCHANGES]
        for jobs in (products[:1], *([job for job in dense if job.op == op] for op in _EXCHANGE_ORDER)):
            if jobs:
                return _Turn(None, jobs)

        def on_edges(jobs: list[Node], side: int) -> int:
            return sum(
                job.attr[1] == side if job.op == "reduce" else job.domain == EDGE and side == self.side
                for job in jobs
                if job.op not in _DENSE
            )

        sides = (self.side, 1 - self.side)
        sweeps = [_Turn(side, self._possible(side, True, at_hand)) for side in sides]
        maps = [_Turn(side, self._possible(side, False, at_hand)) for side in sides]
        done = [on_edges(turn.jobs, side) for turn, side in zip(sweeps, sides, strict=True)]
        is_whole = [0 < count == on_edges(pending, side) for count, side in zip(done, sides, strict=True)]
        # Each side should be swept as few times as possible, so first unblock it if rows alone can.
        choices = [
            (sweeps[0], is_whole[0]),
            *(
                (turn, on_edges(pending, self.side) and not self.blocking.isdisjoint(turn.jobs))
                for turn in maps
            ),
            (sweeps[1], is_whole[1]),
            *((turn, not self.blocking.isdisjoint(turn.jobs)) for turn in maps),
            *zip(sweeps, done, strict=True),
            *((turn, turn.jobs) for turn in maps),
        ]
        return next(turn for turn, is_good in choices if is_good)

    def _assign_turns(self) -> None:
        self.made: set[Node] = set()
        while len(self.made) < len(self.jobs):
            turn = self._next_turn()
            passed = in_order(turn.jobs, stop=self._is_done)
            for node in turn.jobs + [node for node in passed if node in self.narrow]:
                self.home.setdefault(node, len(self.turns))
            self.made.update(turn.jobs)
            self.turns.append(turn)

    def _stored_dtype(self, node: Node) -> torch.dtype:
        return node.attr if node.op in ir.TYPED else self.program.dtype

    def plan(self) -> Plan:
        self._assign_turns()
        program, first = self.program, len(self.program.inputs)
        numbers = itertools.count(first + len(self.roots))
        outputs = [
            ir.load(first + i, node.domain, node.shape, dtype)
            for i, (node, dtype) in enumerate(zip(program.outputs, program.dtypes, strict=True))
        ]
        writes: list[list[Write]] = [[] for _ in self.turns]
        buffers: dict[Node, Node] = {}
        copies: list[Write] = []
        for root, output in zip(self.roots, outputs, strict=True):
            is_own = (
                root in self.jobs and root not in buffers and output.attr.dtype == self._stored_dtype(root)
            )
            if is_own and root not in self.narrow:
                buffers[root] = ir.load(output.attr.number, root.domain, root.shape, output.attr.dtype)
            if is_own or not (root.domain == SHARED or root.op in _DENSE):
                writes[next(i for i, turn in enumerate(self.turns) if root in turn.jobs)].append(
                    (root, output)
                )
            else:
                copies.append((root, output))

        def reading_earlier_steps(values: list[Write], now: int, is_dense: bool) -> list[Write]:
            def is_stored(node: Node) -> bool:
                is_storable = node in self.narrow or (node.args and (is_dense or self._is_done(node)))
                return bool(is_storable) and self.home.get(node, now) < now

            stored = [node for node in in_order((value for value, _ in values), is_stored) if is_stored(node)]
            for node in stored:
                if node not in buffers:
                    number, dtype = next(numbers), self._stored_dtype(node)
                    buffers[node] = (
                        ir.load_sorted(number, node.shape, dtype)
                        if node in self.narrow
                        else ir.load(number, node.domain, node.shape, dtype)
                    )
                    writes[self.home[node]].append((node, buffers[node]))
            loaded = substitute([value for value, _ in values], {node: buffers[node] for node in stored})
            return list(zip(loaded, (buffer for _, buffer in values), strict=True))

        steps: list[Step] = [Dense(*write) for write in reading_earlier_steps(copies, len(self.turns), True)]
        for now, turn in reversed(list(enumerate(self.turns))):
            values = reading_earlier_steps(writes[now], now, turn.side is None)
            if values and turn.jobs[0].op in ir.EXCHANGES:
                steps.append(Exchange(tuple(values)))
            elif turn.side is None:
                steps += [Dense(*write) for write in values]
            elif values:
                steps.append(as_sweep(values, turn.side, program.dtype))
        return Plan(tuple(reversed(steps)), first, tuple(outputs))
