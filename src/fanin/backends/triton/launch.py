"""Hands tensors to a sweep's kernels. Once a graph's tables are built, a call only allocates and launches."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.backends.buffers import with_plain_rows
from fanin.backends.compressed import blocks_for, is_safe_to_subtract
from fanin.backends.plans import KernelBackend, Launch
from fanin.backends.triton import runtime
from fanin.backends.triton.blocks import Schedule, choose_blocks
from fanin.backends.triton.jobs import Jobs
from fanin.backends.triton.levels import LevelledSweep
from fanin.backends.triton.loops import arrange
from fanin.backends.triton.lowering import buffers_of, compares_folds, lower
from fanin.backends.triton.source import write_source
from fanin.backends.triton.terms import ROWS
from fanin.graph import Graph
from fanin.lazy import lazy
from fanin.program.ir import SHARED, Node
from fanin.program.plan import Sweep
from fanin.program.program import Program

# The interpreter pays for each operation, whatever its size.
_INTERPRETED = Schedule(warps=32, columns=1024, in_flight=128)
# Several times what a GPU holds at once. Primes, so that no program always gets a window's longest rows.
_MOST_PROGRAMS, _MOST_PROGRAMS_WITH_TOTALS = 30011, 8209
_MOST_PARTIAL_TOTALS = 1 << 23
_MOST_EDGES_IN_A_TURN, _MOST_IN_A_SHORT_TURN = 32, 4
_TYPES = {
    torch.float64: "fp64",
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "u1",
}


class TritonBackend(KernelBackend):
    name = "triton"

    def __init__(self, schedule: Schedule | None = None, is_exact: bool = False) -> None:
        self.schedule, self.is_exact = schedule, is_exact
        self._exact = self if is_exact else TritonBackend(schedule, is_exact=True)

    def runs_on(self, device: torch.device) -> bool:
        return device.type in ("cuda", "cpu")

    def refusal(self, program: Program) -> str | None:
        return runtime.obstacle() or super().refusal(program)

    def compile(self, sweep: Sweep) -> Launch:
        return _launch(sweep, self.schedule, self.is_exact)

    def run(
        self, program: Program, graph: Graph, inputs: Sequence[Tensor], scalars: Sequence[float]
    ) -> list[Tensor]:
        backend = self._exact if _compares_folds(program.origin) else self
        return KernelBackend.run(backend, program, graph, inputs, scalars)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=device)


class Variant(NamedTuple):
    """What a sweep's kernels are specialised to. No count of vertices or edges is."""

    device: torch.device
    index_dtype: torch.dtype
    strides: tuple[int, ...]
    has_short_rows: bool


class Kernels:
    """A sweep's kernel for whole rows and one for each stage of its hubs, each built when first needed."""

    def __init__(self, sweep: Sweep, schedule: Schedule, is_exact: bool, variant: Variant) -> None:
        self.sweep, self.variant = sweep, variant
        self.body = arrange(lower(sweep, variant.strides, is_exact))
        inputs = [node for node in sweep.far_reads or sweep.reads if node.op == "input"]
        loaded = max(inputs, key=lambda node: node.size).attr.dtype if inputs else sweep.dtype
        self.blocks = choose_blocks(
            self.body,
            schedule,
            (loaded.itemsize, sweep.dtype.itemsize),
            _MOST_IN_A_SHORT_TURN if variant.has_short_rows else _MOST_EDGES_IN_A_TURN,
        )
        self._rows_at_once, self._most_programs = self.blocks.sizes[ROWS], _MOST_PROGRAMS
        if widths := sum(buffer.size for _, buffer in sweep.totals):
            self._most_programs = min(_MOST_PROGRAMS_WITH_TOTALS, _MOST_PARTIAL_TOTALS // widths | 1)
        self._runners: dict[int | None, runtime.Runner] = {}

    def source(self, stage: int | None) -> runtime.Source:
        index, real = _TYPES[self.variant.index_dtype], _TYPES[self.sweep.dtype]

        def element(node: Node) -> str:
            if node.op == "degree":
                return index
            return real if node.domain == SHARED and node in self.sweep.targets else _TYPES[node.attr.dtype]

        signature = {
            "jobs": "i64",
            "first_line": "i32",
            **dict.fromkeys(("table", "neighbors", "edge_ids", "positions"), f"*{index}"),
            **dict.fromkeys(("kept", "partials"), f"*{real}"),
            **{f"scalar{i}": real for i in range(len(self.sweep.scalars))},
            **{f"buffer{i}": f"*{element(node)}" for i, node in enumerate(buffers_of(self.sweep))},
        }
        text = write_source(self.body, self.blocks, signature, f"tl.float{real[2:]}", stage)
        return runtime.Source(text, tuple(signature.items()), self.blocks.warps)

    def programs(self, jobs: int) -> int:
        return min(-(-jobs // self._rows_at_once), self._most_programs)

    def run(self, stage: int | None, jobs: int, first_line: int, table: int, others: list[Any]) -> None:
        if jobs:
            if stage not in self._runners:
                self._runners[stage] = runtime.runner(self.source(stage), self.variant.device)
            self._runners[stage](self.programs(jobs), self.blocks.tiles, (jobs, first_line, table, *others))


class _SweepLaunch:
    def __init__(self, sweep: Sweep, schedule: Schedule | None, is_exact: bool) -> None:
        self.sweep, self.schedule, self.is_exact = sweep, schedule, is_exact
        self.hub_degree = schedule.hub_degree if schedule else None
        self.kernels: dict[Variant, Kernels] = {}
        self.totals = [buffer for _, buffer in sweep.totals]
        self.stored = [buffer for buffer in sweep.targets if buffer.domain != SHARED]

    def _kernels(self, variant: Variant) -> Kernels:
        if variant not in self.kernels:
            default = _INTERPRETED if variant.device.type == "cpu" else Schedule()
            self.kernels[variant] = Kernels(self.sweep, self.schedule or default, self.is_exact, variant)
        return self.kernels[variant]

    @lazy
    def _levelled(self) -> LevelledSweep:
        return LevelledSweep(self.sweep, lambda sweep: _launch(sweep, self.schedule, self.is_exact))

    def __call__(self, graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> None:
        blocks = graph._layout and blocks_for(self.sweep, graph, in_levels=True)
        if blocks and (not blocks.subtracts or is_safe_to_subtract(self.sweep, buffers)):
            return self._levelled(graph, blocks, buffers, scalars)
        sweep, device, sizes = self.sweep, graph.device, (*graph.sizes, graph.num_edges)
        tensors, strides = [], []
        for node in sweep.reads:
            given = graph._degree(node.attr) if node.op == "degree" else buffers[node.attr.number]
            tensor, stride = with_plain_rows(given, node.domain != SHARED and node.size, runtime.ALIGNMENT)
            tensors.append(tensor)
            strides.append(stride // tensor.itemsize)

        count, table, hubs, are_short, arrays = sizes[sweep.side], 0, None, False, [0] * 5
        if sweep.phases:
            rows = graph._swept_rows(sweep.side)
            jobs = graph.derived(("jobs", sweep.side, self.hub_degree), lambda: Jobs(rows, self.hub_degree))
            count, table, hubs, are_short = (
                jobs.rows.shape[0],
                jobs.rows.data_ptr(),
                jobs.hubs,
                jobs.are_short,
            )
            arrays[0] = rows.neighbors.data_ptr()
            if sweep.needs_edge_ids:
                arrays[1] = rows.edge_ids.data_ptr()
            if sweep.needs_positions:
                arrays[2] = graph._destination_positions().data_ptr()
        kernels = self._kernels(Variant(device, graph._ends.dtype, tuple(strides), are_short))

        def temporary(lines: int, *shape: int) -> Tensor:
            return torch.empty((lines, *shape), dtype=sweep.dtype, device=device)

        body, programs = kernels.body, kernels.programs(count)
        if body.kept.width:
            arrays[3] = (_kept := temporary(graph.num_edges, body.kept.width)).data_ptr()
        if hubs:
            arrays[4] = (_partials := temporary(hubs.pieces.shape[0], body.partials.width)).data_ptr()
        for node in self.stored:
            number, dtype = node.attr[:2]
            if buffers[number] is None:  # levels hand in a part of their table
                buffers[number] = torch.empty((sizes[node.domain], *node.shape), dtype=dtype, device=device)
            tensors.append(buffers[number])
        # Each program sums its rows into a line of its own.
        lines = programs + (kernels.programs(hubs.rows.shape[0]) if hubs else 0)
        totals = [temporary(lines, *node.shape) for node in self.totals]

        others = [*arrays, *[scalars[node.attr] for node in sweep.scalars]]
        others += [tensor.data_ptr() for tensor in tensors + totals]
        kernels.run(None, count, 0, table, others)
        if hubs:
            for stage in range(len(body.loops)):
                kernels.run(stage, hubs.pieces.shape[0], 0, hubs.pieces.data_ptr(), others)
            kernels.run(len(body.loops), hubs.rows.shape[0], programs, hubs.rows.data_ptr(), others)
        for node, total in zip(self.totals, totals, strict=True):
            buffers[node.attr.number] = total.sum(0)


_compares_folds = functools.lru_cache(maxsize=1024)(compares_folds)
_launch = functools.lru_cache(maxsize=1024)(_SweepLaunch)
