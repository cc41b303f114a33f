"""Hands tensors to a sweep's kernel and shares its rows among the threads."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.backends.buffers import in_panels, with_plain_rows
from fanin.backends.compressed import blocks_for, is_safe_to_subtract
from fanin.backends.exchanges import Joined
from fanin.backends.llvm import totals, tuning
from fanin.backends.llvm.across_rows import generate_across_rows
from fanin.backends.llvm.arguments import ROW_COST, Variant, Word, reductions_of, scratch_width
from fanin.backends.llvm.block_kernel import BLOCK_WORDS, generate_for_blocks, panel_for, slot_bytes
from fanin.backends.llvm.kernel import generate, tiling_of
from fanin.backends.llvm.script import Script, Unscriptable, scalar_word
from fanin.backends.llvm.storage import CACHE_LINE, SMALLEST_STREAMED
from fanin.graph import Graph
from fanin.graph.layout import Blocks
from fanin.graph.rows import Hubs, Rows, hub_degree
from fanin.native import jit, memory, threads
from fanin.program.ir import EDGE, SHARED, SOURCE, Node
from fanin.program.plan import Sweep

# A job is worth handing to another thread from about this many vector operations.
_SMALLEST_JOB = 1 << 13
_JOBS_PER_THREAD, _JOBS_WITH_TOTALS = 16, 128


def _graph_words(sweep: Sweep) -> dict[Word, Callable[[Graph], int]]:
    """How to read each word that a plain kernel takes from its graph."""
    side = sweep.side
    words: dict[Word, Callable[[Graph], int]] = dict.fromkeys(
        (Word.ROWS, Word.STOP_ROW), lambda graph: graph._sizes[side]
    )
    if sweep.phases:
        words[Word.EDGES] = lambda graph: graph._swept_rows(side).num_edges
        words[Word.HUB_DEGREE] = lambda graph: graph._swept_rows(side).hub_degree
        words[Word.POINTERS] = lambda graph: graph._swept_rows(side).pointers.data_ptr()
        words[Word.NEIGHBORS] = lambda graph: graph._swept_rows(side).neighbors.data_ptr()
        if sweep.needs_edge_ids:
            words[Word.EDGE_IDS] = lambda graph: graph._swept_rows(side).edge_ids.data_ptr()
        if sweep.needs_positions:
            words[Word.POSITIONS] = lambda graph: graph._destination_positions().data_ptr()
    return words


def _degree_address(side: int, graph: Graph) -> int:
    return graph._degree(side).data_ptr()


def _refuse_hubs(side: int, graph: Graph) -> int:
    if graph._swept_rows(side).hubs:
        raise Unscriptable
    return 0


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
        sizes = (memory.kept_apart(node.size * sweep.dtype.itemsize) for node in self.totals)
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

    def _divide(self, words: list[int], rows: int, edges: int, longest_row: int, available: int) -> int:
        """The number of jobs. It goes into the words, with the scratch that each thread needs."""
        if self.scratch_per_edge:
            words[Word.SCRATCH_PER_THREAD] = memory.kept_apart(
                min(longest_row, hub_degree(edges)) * self.scratch_per_edge
            )
        work = rows * ROW_COST + edges if self.sweep.phases else rows
        # Only a total depends on where the jobs begin, so only then must they ignore the thread count.
        most = _JOBS_WITH_TOTALS if self.totals else _JOBS_PER_THREAD * available
        words[Word.JOBS] = min(work * self.cost // _SMALLEST_JOB or 1, most)
        return words[Word.JOBS]

    def _place_scratch(self, words: list[int], lines: int, team: int, allocate: Callable[[int], int]) -> int:
        """Each job adds to lines of its own, one for each total. The threads' scratch follows them."""
        line_bytes = lines * self.total_offsets[-1]
        if not line_bytes and not words[Word.SCRATCH_PER_THREAD]:
            return 0
        start = allocate(line_bytes + team * words[Word.SCRATCH_PER_THREAD])
        words[Word.SCRATCH] = start + line_bytes
        return start

    def _total_words(self, start: int) -> list[int]:
        return [
            word for offset in self.total_offsets[:-1] for word in (start + offset, self.total_offsets[-1])
        ]

    def _adding(self, start: int, lines: int, outs: list[int]) -> list[threads.Call]:
        return [
            totals.adding(
                start + offset,
                lines,
                self.total_offsets[-1],
                out,
                (1, node.size),
                node.attr.dtype,
                self.target,
                1,
            )
            for node, offset, out in zip(self.totals, self.total_offsets, outs, strict=False)
        ]

    def add_to(self, script: Script) -> None:
        sweep, (rows, index_dtype, available), words = self.sweep, script.bounds, [0] * len(Word)
        if sweep.phases and rows[EDGE] > hub_degree(0):
            script.from_graph(("hubs", sweep.side), functools.partial(_refuse_hubs, sweep.side))
        for word, read in _graph_words(sweep).items():
            words[word] = script.from_graph((word.name, sweep.side), read)
        jobs = self._divide(words, rows[sweep.side], rows[EDGE], rows[EDGE], available)
        start = self._place_scratch(words, jobs, team := min(available, jobs), script.scratch)
        words += map(script.scalar, sweep.scalars)
        for node in (*sweep.reads, *self.stored):
            if node.op == "degree":
                address = script.from_graph(node, functools.partial(_degree_address, node.attr))
                words += (address, index_dtype.itemsize)
            else:
                words += (
                    script.address(node),
                    0 if node.domain == SHARED else node.size * node.attr.dtype.itemsize,
                )
        if self.totals:
            script.calls.append(totals.clearing(start, jobs * self.total_offsets[-1]))
        script.calls.append(
            threads.Call(
                self._kernel(tuning.for_script(Variant(index_dtype), sweep, rows)),
                words + self._total_words(start),
                jobs,
                team,
            )
        )
        script.calls += self._adding(start, jobs, list(map(script.address, self.totals)))

    def _share_out(self, graph: Graph, available: int, blocks: Blocks | None) -> _Shares:
        sweep, words, count = self.sweep, [0] * len(Word), graph.sizes[self.sweep.side]
        variant = Variant(graph._ends.dtype, streams=count * self.widest_write >= SMALLEST_STREAMED)
        if self.across_rows:
            variant = Variant(graph._ends.dtype, across_rows=True, is_gapless=True)
        if blocks is not None:
            return self._share_blocks(graph, available, blocks, variant)
        for word, read in _graph_words(sweep).items():
            words[word] = read(graph)
        if rows := graph._swept_rows(sweep.side) if sweep.phases else None:
            if rows.vertices is not None:
                variant, words[Word.VERTICES] = variant._replace(is_ordered=True), rows.vertices.data_ptr()
            variant = tuning.for_edges(variant, sweep, graph, self.target)
        jobs = self._divide(words, count, words[Word.EDGES], rows.longest if rows else 0, available)
        if variant.panel:
            words[Word.FAR_ROWS] = graph.sizes[1 - sweep.side]
            jobs *= tiling_of(sweep, variant, self.target).tiles
        hubs = rows.hubs if rows else None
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
        words[Word.EDGES], words[Word.JOBS] = len(blocks.sources), blocks.count
        words[Word.SCRATCH_PER_THREAD] = memory.kept_apart(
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
        alive = memory.Alive()
        halos: dict[Node, Tensor] = {}
        lines = words[Word.JOBS] + (len(shares.hubs.rows) if shares.hubs else 0)
        start = self._place_scratch(words, lines, shares.team, alive.scratch)
        for node in sweep.scalars:
            words.append(scalar_word(scalars[node.attr]))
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
        if self.totals:
            words += self._total_words(start)
            ctypes.memset(start, 0, lines * self.total_offsets[-1])

        if halos:
            alive += self._run_with_halos(graph, shares, words, halos)
        else:
            threads.run(shares.kernel, words, shares.jobs, shares.team)
        if shares.hubs and shares.rows:
            words[Word.NEIGHBORS], words[Word.EDGES] = shares.rows.neighbors.data_ptr(), graph.num_edges
            self._run_hubs(shares.hubs, Variant(graph._ends.dtype, for_hubs=True, joined=tuple(halos)), words)
        if self.totals:
            for node in self.totals:
                buffers[node.attr.number] = memory.empty(node.shape, node.attr.dtype)
            for call in self._adding(
                start, lines, [buffers[node.attr.number].data_ptr() for node in self.totals]
            ):
                threads.run(*call)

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


@functools.lru_cache(maxsize=1024)
def whole_launch(sweep: Sweep, target: jit.Target) -> SweepLaunch:
    return SweepLaunch(sweep, target)
