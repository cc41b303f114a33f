"""Compressed sums as ordinary sweeps. A GPU cannot run a block's lines in order, so they run level by level.

One table holds each far vertex's message and, after those, the partial sums. A sweep fills in the messages,
one for each level adds up rows of the table, and the program's own sweep then sums the table's rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from fanin.backends.plans import Launch
from fanin.graph import Graph, sorting
from fanin.graph.layout import Blocks
from fanin.graph.rows import Rows, hub_degree
from fanin.program import ir
from fanin.program.algebra import GraphFacts, at_vertices
from fanin.program.ir import DESTINATION, SOURCE, Node
from fanin.program.phases import as_sweep
from fanin.program.plan import Phase, Sweep
from fanin.program.walk import in_order, substitute

# Each part of the table starts at a multiple of this many rows, and so at an aligned address.
_ALIGNED_ROWS = 16


class _OverTable(Graph):
    """Looks like `graph` to a sweep, but its neighbours are rows of the table."""

    __slots__ = ("_graph", "_table_rows")

    def __init__(self, graph: Graph, sizes: tuple[int, int], rows: Rows) -> None:
        self._hold(graph._ends, sizes)
        # Not the graph itself, which holds this object.
        self._graph, self._table_rows = graph._with(None), rows

    def _degree(self, side: int) -> torch.Tensor:
        return self._graph._degree(side)

    def _rows(self, side: int) -> Rows:
        return self._table_rows


class Levels:
    """One side's blocks, sorted by the depth of their lines."""

    def __init__(self, graph: Graph, side: int, blocks: Blocks) -> None:
        from fanin.graph.optimizer.checks import dependencies

        def aligned(rows: int) -> int:
            return rows + -rows % _ALIGNED_ROWS

        def rows_of(near: np.ndarray, far: np.ndarray, count: int, order: torch.Tensor | None = None) -> Rows:
            keys, values = (torch.from_numpy(a).to(graph.device, graph._ends.dtype) for a in (near, far))
            vertices = None if order is None else order.to(graph.device)
            return Rows(keys, values, sorting.count(keys, count), vertices=vertices)

        targets, sources, counts = blocks.targets.numpy(), blocks.sources.numpy(), blocks.entry_counts()
        producers, depth = dependencies(blocks)
        self.first_negated = aligned(graph.sizes[1 - side])
        self.size = self.first_negated * (1 + blocks.subtracts)
        line_of = np.concatenate([np.repeat(np.arange(len(targets)), column) for column in counts.T])
        sources = np.where(sources < 0, self.first_negated + ~sources, sources)

        # A line that only copies a neighbour needs no row of its own.
        is_copy = (targets < 0) & (counts[:, 0] == 1) & (counts[:, 1] == 0)
        place = np.zeros(len(targets), np.int64)
        place[is_copy] = sources[counts[:, 0].cumsum()[is_copy] - 1]
        depth[is_copy | (targets >= 0)] = -1
        spans = []
        for level in np.unique(depth[depth >= 0]):
            lines = np.flatnonzero(depth == level)
            place[lines] = self.size + np.arange(len(lines))
            spans.append((level, self.size, len(lines)))
            self.size = aligned(self.size + len(lines))

        entries, entry_depth = np.concatenate([sources, place[producers]]), depth[line_of]
        self.stages: list[tuple[int, Graph]] = []
        for level, first, count in spans:
            own = entry_depth == level
            rows = rows_of(place[line_of[own]] - first, entries[own], count)
            self.stages.append((first, _OverTable(graph, (count, count), rows)))

        own = targets[line_of] >= 0
        near, far = targets[line_of[own]], entries[own]
        if blocks.rows < graph.sizes[side]:
            is_hub = graph._degree(side) > hub_degree(graph.num_edges)
            ends = graph._ends[:, is_hub[graph._ends[side]]].cpu().numpy()
            near, far = np.concatenate([near, ends[side]]), np.concatenate([far, ends[1 - side]])
        orders = graph._layout.orders if graph._layout else None
        self.last = _OverTable(
            graph, graph.sizes, rows_of(near, far, graph.sizes[side], orders[side] if orders else None)
        )


class LevelledSweep:
    """The sweeps that stand in for one whose sums all come from blocks."""

    def __init__(self, sweep: Sweep, compile: Callable[[Sweep], Launch]) -> None:
        self.sweep, self.sums, far = sweep, sweep.phases[0].reductions, 1 - sweep.side
        domain = next(node for node in in_order(self.sums[0].args) if node.op == "gather").args[0].domain
        facts = GraphFacts(is_square=domain == self.sums[0].domain)
        self.first = 1 + max(
            node.attr.number for node in (*sweep.reads, *sweep.targets) if node.op == "input"
        )

        def buffers(first: int, domain: int) -> list[Node]:
            return [ir.load(first + i, domain, node.shape, sweep.dtype) for i, node in enumerate(self.sums)]

        def summed(tables: list[Node], side: int, domain: int) -> list[Node]:
            return [ir.reduce("sum", side, domain, ir.gather(1 - side, table)) for table in tables]

        def filling(values: list[Node], side: int) -> Launch:
            parts = buffers(self.first + len(self.sums), values[0].domain)
            return compile(as_sweep(list(zip(values, parts, strict=True)), side, sweep.dtype))

        self.fill = filling([at_vertices(node.args[0], far, facts, masked=False) for node in self.sums], far)
        self.level = filling(summed(buffers(self.first, SOURCE), DESTINATION, DESTINATION), DESTINATION)
        over_table = summed(buffers(self.first, domain), sweep.side, self.sums[0].domain)
        replacements = dict(zip(self.sums, over_table, strict=True))
        writes, totals = (
            tuple((substitute([value], replacements)[0], buffer) for value, buffer in group)
            for group in (sweep.writes, sweep.totals)
        )
        self.finish = compile(
            Sweep(sweep.side, (Phase(tuple(over_table), (), ()),), writes, totals, sweep.dtype)
        )

    def __call__(self, graph: Graph, blocks: Blocks, buffers: list[Any], scalars: Sequence[float]) -> None:
        side, dtype = self.sweep.side, self.sweep.dtype
        levels = graph.derived(("levels", side), lambda: Levels(graph, side, blocks))
        tables = [
            torch.empty((levels.size, *node.shape), dtype=dtype, device=graph.device) for node in self.sums
        ]
        own = [*buffers[: self.first], *tables]

        def part(first: int, count: int) -> list[torch.Tensor]:
            return [table[first : first + count] for table in tables]

        far_count = graph.sizes[1 - side]
        self.fill(graph, own + part(0, far_count), scalars)
        if blocks.subtracts:
            for message, negated in zip(
                part(0, far_count), part(levels.first_negated, far_count), strict=True
            ):
                torch.neg(message, out=negated)
        for first, stage in levels.stages:
            self.level(stage, own + part(first, stage.num_nodes), scalars)
        self.finish(levels.last, own, scalars)
        for node in self.sweep.targets:
            buffers[node.attr.number] = own[node.attr.number]
