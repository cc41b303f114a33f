"""Hands tensors to a sweep's kernel and shares its rows among the threads."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.backends.buffers import with_plain_rows
from fanin.backends.compressed import blocks_for, is_safe_to_subtract
from fanin.backends.exchanges import Joined
from fanin.backends.llvm import products, wide_products
from fanin.backends.llvm.block_kernel import BLOCK_WORDS, generate_for_blocks, panel_for, slot_bytes
from fanin.backends.llvm.kernel import ROW_COST, Variant, Word, generate, reductions_of, scratch_width
from fanin.backends.llvm.storage import CACHE_LINE, SMALLEST_STREAMED
from fanin.backends.llvm.totals import add_lines
from fanin.backends.plans import KernelBackend, Launch
from fanin.graph import Graph
from fanin.graph.layout import Blocks
from fanin.graph.rows import Hubs, Rows
from fanin.native import jit, memory, threads
from fanin.program.ir import SHARED, SOURCE, Node
from fanin.program.plan import Sweep
from fanin.program.program import Program

# A job is worth handing to another thread from about this many vector operations.
_SMALLEST_JOB = 1 << 13
# From this mean degree and size, taking edges in groups repays its second loop and its time to compile.
_GROUPED_DEGREE, _GROUPED_EDGES = 8, 1 << 16
_JOBS_PER_THREAD, _JOBS_WITH_TOTALS = 16, 128


class LlvmBackend(KernelBackend):
    name = "llvm"
    reads_joined = True

    def __init__(self, target: jit.Target | None = None) -> None:
        self.target = target or jit.host()

    def runs_on(self, device: torch.device) -> bool:
        return device.type == "cpu"

    def refusal(self, program: Program) -> str | None:
        dtypes = {
            *program.dtypes,
            *(node.attr.dtype if node.op == "input" else node.attr for node in program.nodes),
        }
        if torch.float16 in dtypes and self.target.is_x86 and not self.target.has("f16c"):
            return "this processor cannot convert float16"
        return super().refusal(program)

    def compile(self, sweep: Sweep) -> Launch:
        return _launch(sweep, self.target)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
        return memory.empty(shape, dtype)

    def rows_by_matrix(self, left: Tensor, right: Tensor, addend: Tensor | None, out: Tensor) -> None:
        if products.is_suited(left, right, self.target):
            products.rows_by_matrix(left, right, addend, out, self.target)
        elif wide_products.is_suited(left, right, self.target):
            wide_products.multiply(left, right, addend, out, self.target)
        else:
            super().rows_by_matrix(left, right, addend, out)

    def sum_over_rows(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        if products.is_suited(left, right, self.target):
            products.sum_over_rows(left, right, out, self.target)
        elif wide_products.is_suited(left.t(), right, self.target):
            wide_products.multiply(left.t(), right, None, out, self.target)
        else:
            super().sum_over_rows(left, right, out)


def _kept_apart(size: int) -> int:
    """A size in bytes, padded so that two threads' memory shares no pair of cache lines."""
    return -(-size // 128) * 128 + 128


class _Shares(NamedTuple):
    """How a sweep divides one graph among the threads."""

    kernel: jit.Kernel
    variant: Variant
    words: list[int]
    jobs: int
    team: int
    hubs: Hubs | None
    rows: Rows | None
    subtracts: bool = False


class _SweepLaunch:
    def __init__(self, sweep: Sweep, target: jit.Target) -> None:
        self.sweep, self.target = sweep, target
        self.kernels: dict[Variant, jit.Kernel] = {}
        self.scratch_per_edge = scratch_width(sweep) * sweep.dtype.itemsize
        self.totals = [buffer for _, buffer in sweep.totals]
        sizes = (_kept_apart(node.size * sweep.dtype.itemsize) for node in self.totals)
        self.total_offsets = [0, *itertools.accumulate(sizes)]
        self.stored = [buffer for buffer in sweep.targets if buffer.domain != SHARED]
        self.widest_write = max((node.size * node.attr.dtype.itemsize for _, node in sweep.writes), default=0)
        rows = [node for node in (*sweep.reads, *self.stored) if node.domain != SHARED]
        self.cost = 2 + sum(-(-node.size // 16) for node in rows) // 2

    def _kernel(self, variant: Variant) -> jit.Kernel:
        if variant not in self.kernels:
            write = generate_for_blocks if variant.is_compressed else generate
            self.kernels[variant] = jit.Kernel(write(self.sweep, variant, self.target), self.target)
        return self.kernels[variant]

    def _share_out(self, graph: Graph, available: int, blocks: Blocks | None) -> _Shares:
        sweep, words, hubs, rows = self.sweep, [0] * len(Word), None, None
        words[Word.ROWS] = words[Word.STOP_ROW] = work = graph.sizes[sweep.side]
        variant = Variant(graph._ends.dtype, streams=work * self.widest_write >= SMALLEST_STREAMED)
        if blocks is not None:
            return self._share_blocks(graph, available, blocks, variant)
        if sweep.phases:
            rows = graph._swept_rows(sweep.side)
            if rows.vertices is not None:
                variant, words[Word.VERTICES] = variant._replace(is_ordered=True), rows.vertices.data_ptr()
            if rows.num_edges >= max(_GROUPED_DEGREE * rows.count, _GROUPED_EDGES):
                variant = variant._replace(groups_edges=True)
            hubs, work = rows.hubs, work * ROW_COST + rows.num_edges
            words[Word.EDGES], words[Word.HUB_DEGREE] = rows.num_edges, rows.hub_degree
            words[Word.POINTERS], words[Word.NEIGHBORS] = rows.pointers.data_ptr(), rows.neighbors.data_ptr()
            if sweep.needs_edge_ids:
                words[Word.EDGE_IDS] = rows.edge_ids.data_ptr()
            if sweep.needs_positions:
                words[Word.POSITIONS] = graph._destination_positions().data_ptr()
            if self.scratch_per_edge:
                size = min(rows.longest, rows.hub_degree) * self.scratch_per_edge
                words[Word.SCRATCH_PER_THREAD] = _kept_apart(size)
        # Only a total depends on where the jobs begin, so only then must they ignore the thread count.
        most = _JOBS_WITH_TOTALS if self.totals else _JOBS_PER_THREAD * available
        words[Word.FIRST_HUB_TOTAL] = jobs = min(work * self.cost // _SMALLEST_JOB or 1, most)
        words[Word.WORK_PER_JOB] = -(-work // jobs)
        return _Shares(self._kernel(variant), variant, words, jobs, min(available, jobs), hubs, rows)

    def _share_blocks(self, graph: Graph, available: int, blocks: Blocks, variant: Variant) -> _Shares:
        sweep, words = self.sweep, [0] * len(Word)
        panel = panel_for(sweep, blocks, self.target)
        variant = variant._replace(
            # Streaming part of a cache line is slow.
            streams=variant.streams and not (panel and self.widest_write % CACHE_LINE),
            is_ordered=graph._layout is not None and graph._layout.orders is not None,
            is_compressed=True,
            panel=panel,
            subtracts=blocks.subtracts,
        )
        for word, array in zip(BLOCK_WORDS, blocks.arrays, strict=True):
            words[word] = array.data_ptr()
        words[Word.EDGES], words[Word.FIRST_HUB_TOTAL] = len(blocks.sources), blocks.count
        words[Word.SCRATCH_PER_THREAD] = _kept_apart(
            blocks.most_slots * slot_bytes(sweep, variant, self.target)
        )
        rows = graph._swept_rows(sweep.side) if blocks.rows < graph.sizes[sweep.side] else None
        team, hubs = min(available, blocks.count), rows.hubs if rows else None
        return _Shares(
            self._kernel(variant), variant, words, blocks.count, team, hubs, rows, blocks.subtracts
        )

    def __call__(self, graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> None:
        sweep, sizes, available = self.sweep, (*graph.sizes, graph.num_edges), torch.get_num_threads()
        if (shares := graph._derived.get((self, available))) is None:
            shares = graph._derived[self, available] = self._share_out(
                graph, available, blocks_for(sweep, graph)
            )
        if shares.subtracts and not is_safe_to_subtract(sweep, buffers):
            shares = self._share_out(graph, available, None)
        words = shares.words.copy()
        alive = []
        halos: dict[Node, Tensor] = {}
        # Each job adds to lines of its own, one for each total. The threads' scratch follows them.
        lines = shares.jobs + (len(shares.hubs.rows) if shares.hubs else 0)
        line_bytes = lines * self.total_offsets[-1]
        if line_bytes or words[Word.SCRATCH_PER_THREAD]:
            alive.append(memory.scratch(line_bytes + shares.team * words[Word.SCRATCH_PER_THREAD]))
            scratch = alive[0].data_ptr()
            words[Word.SCRATCH] = scratch + line_bytes
            ctypes.memset(scratch, 0, line_bytes)
        for node in sweep.scalars:
            words.extend(struct.unpack("q", struct.pack("d", scalars[node.attr])))
        for node in sweep.reads:
            if node.op == "degree":
                tensor = graph._degree(node.attr)
                stride = tensor.itemsize
            else:
                width = 0 if node.domain == SHARED else node.size
                if type(tensor := buffers[node.attr.number]) is Joined:
                    tensor, halos[node] = tensor
                tensor, stride = with_plain_rows(tensor, width)
                alive.append(tensor)
            words += [tensor.data_ptr(), stride]
        for node in self.stored:
            number, dtype = node.attr[:2]
            tensor = buffers[number] = memory.empty((sizes[node.domain], *node.shape), dtype)
            words += [tensor.data_ptr(), node.size * dtype.itemsize]
        for offset in self.total_offsets[:-1]:
            words += [scratch + offset, self.total_offsets[-1]]

        if halos:
            alive += self._run_with_halos(graph, shares, words, halos)
        else:
            threads.run(shares.kernel, words, shares.jobs, shares.team)
        if shares.hubs and shares.rows:
            words[Word.NEIGHBORS], words[Word.EDGES] = shares.rows.neighbors.data_ptr(), graph.num_edges
            self._run_hubs(shares.hubs, Variant(graph._ends.dtype, for_hubs=True, joined=tuple(halos)), words)
        for node, offset in zip(self.totals, self.total_offsets, strict=False):
            total = buffers[node.attr.number] = memory.empty(node.shape, sweep.dtype)
            add_lines(scratch + offset, lines, self.total_offsets[-1], total)

    def _run_with_halos(
        self, graph: Any, shares: _Shares, words: list[int], halos: dict[Node, Tensor]
    ) -> list[Tensor]:
        """The rows that need no halo run while it travels. The halos' words are added to `words`."""
        owned = words[Word.OWNED] = graph.num_destinations
        ready = owned if self.sweep.side == SOURCE else graph.interior
        if ready and not shares.variant.is_ordered and not shares.variant.is_compressed:
            words[Word.STOP_ROW] = ready
            threads.run(shares.kernel, words, shares.jobs, shares.team)
            words[Word.FIRST_ROW], words[Word.STOP_ROW] = ready, words[Word.ROWS]
        graph.route.wait()
        plain = [with_plain_rows(halo, node.size) for node, halo in halos.items()]
        for halo, stride in plain:
            words += [halo.data_ptr() - owned * stride, stride]
        threads.run(
            self._kernel(shares.variant._replace(joined=tuple(halos))), words, shares.jobs, shares.team
        )
        return [halo for halo, _ in plain]

    def _run_hubs(self, hubs: Hubs, variant: Variant, words: list[int]) -> None:
        sweep = self.sweep
        partials = [memory.empty((len(hubs.pieces), node.size), sweep.dtype) for node in reductions_of(sweep)]
        for tensor in partials:
            words += [tensor.data_ptr(), tensor.stride(0) * tensor.itemsize]
        for stage in range(len(sweep.phases) + 1):
            table = hubs.pieces if stage < len(sweep.phases) else hubs.rows
            words[Word.STAGE], words[Word.HUB_TABLE] = stage, table.data_ptr()
            threads.run(self._kernel(variant), words, len(table))


_launch = functools.lru_cache(maxsize=1024)(_SweepLaunch)
