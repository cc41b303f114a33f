"""Hands tensors to a sweep's kernel and shares its rows among the threads."""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.backends.buffers import in_panels, with_plain_rows
from fanin.backends.compressed import blocks_for, is_safe_to_subtract
from fanin.backends.exchanges import Joined
from fanin.backends.llvm import tuning
from fanin.backends.llvm.across_rows import generate_across_rows
from fanin.backends.llvm.arguments import Variant, Word, reductions_of, scratch_width
from fanin.backends.llvm.block_kernel import BLOCK_WORDS, generate_for_blocks, panel_for, slot_bytes
from fanin.backends.llvm.kernel import ROW_COST, generate, tiling_of
from fanin.backends.llvm.storage import CACHE_LINE, SMALLEST_STREAMED
from fanin.backends.llvm.totals import add_lines
from fanin.graph import Graph
from fanin.graph.layout import Blocks
from fanin.graph.rows import Hubs, Rows
from fanin.native import jit, memory, threads
from fanin.program.ir import SHARED, SOURCE, Node
from fanin.program.plan import Sweep

# A job is worth handing to another thread from about this many vector operations.
_SMALLEST_JOB = 1 << 13
_JOBS_PER_THREAD, _JOBS_WITH_TOTALS = 16, 128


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


class SweepLaunch:
    def __init__(self, sweep: Sweep, target: jit.Target, across_rows: bool = False) -> None:
        self.sweep, self.target, self.across_rows = sweep, target, across_rows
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
            write = generate_across_rows if variant.across_rows else write
            self.kernels[variant] = jit.Kernel(write(self.sweep, variant, self.target), self.target)
        return self.kernels[variant]

    def _share_out(self, graph: Graph, available: int, blocks: Blocks | None) -> _Shares:
        sweep, words, hubs, rows = self.sweep, [0] * len(Word), None, None
        words[Word.ROWS] = words[Word.STOP_ROW] = work = graph.sizes[sweep.side]
        variant = Variant(graph._ends.dtype, streams=work * self.widest_write >= SMALLEST_STREAMED)
        if self.across_rows:
            variant = Variant(graph._ends.dtype, across_rows=True, is_gapless=True)
        if blocks is not None:
            return self._share_blocks(graph, available, blocks, variant)
        if sweep.phases:
            rows = graph._swept_rows(sweep.side)
            if rows.vertices is not None:
                variant, words[Word.VERTICES] = variant._replace(is_ordered=True), rows.vertices.data_ptr()
            variant = tuning.for_edges(variant, sweep, graph, self.target)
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
        if variant.panel:
            words[Word.FAR_ROWS] = graph.sizes[1 - sweep.side]
            jobs *= tiling_of(sweep, variant, self.target).tiles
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
        key = (self, available, type(graph) is Graph)  # a shard's two forms share what they remember
        if (shares := graph._derived.get(key)) is None:
            shares = graph._derived[key] = self._share_out(graph, available, blocks_for(sweep, graph))
        if shares.subtracts and not is_safe_to_subtract(sweep, buffers):
            shares = self._share_out(graph, available, None)
        words = shares.words.copy()
        alive = []
        halos: dict[Node, Tensor] = {}
        # Each job adds to lines of its own, one for each total. The threads' scratch follows them.
        lines = words[Word.FIRST_HUB_TOTAL] + (len(shares.hubs.rows) if shares.hubs else 0)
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
                tensor, stride = with_plain_rows(tensor, width, may_skip=not shares.variant.is_gapless)
                if node in shares.variant.packed:
                    tiling = tiling_of(sweep, shares.variant, self.target)
                    tensor, stride = in_panels(tensor, width // tiling.groups * tiling.step)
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
        variant = shares.variant._replace(joined=tuple(halos), across_rows=False)
        threads.run(self._kernel(variant), words, shares.jobs, shares.team)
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
