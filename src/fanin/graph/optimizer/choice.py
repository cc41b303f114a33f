"""Chooses an order and a compression from counts alone, so that the same graph always gets the same."""

from __future__ import annotations

import functools

import numpy as np
from torch import Tensor

from fanin.graph.graph import DESTINATION, SOURCE, Graph
from fanin.graph.layout import Blocks, Layout, Options
from fanin.graph.optimizer.checks import fingerprints
from fanin.graph.optimizer.lines import CutRows
from fanin.graph.optimizer.locality import cache_misses, visiting_orders
from fanin.graph.optimizer.shared_sums import share_sums
from fanin.graph.optimizer.tree import delta_tree
from fanin.graph.rows import Rows
from fanin.lazy import lazy

# Costs, in reads of a feature row that is in the core's own cache.
_NEAR_MISS, _FAR_MISS, _ROW, _SCATTERED_ROW, _PARTIAL_SUM = 2, 4, 6, 2, 4
# A change must bring the cost down to this share, which leaves room for what the counts do not see.
_WORTHWHILE = 0.85
_SAMPLED_BLOCKS = 8
_COMPRESSORS = {"auto": share_sums, "sums": share_sums, "tree": delta_tree}


def choose_layout(graph: Graph, options: Options) -> Layout | None:
    """For a plain graph on the CPU. None if it is best left as it is."""
    is_symmetric = _is_symmetric(graph)
    method = "communities" if options.order == "auto" else options.order
    plans = [_Plan(graph, options, None, is_symmetric)] if options.order in ("auto", "ids") else []
    if method != "ids" and not (plans and plans[0].least_cost > _WORTHWHILE * plans[0].cost):
        plans.append(_Plan(graph, options, visiting_orders(graph, method, is_symmetric), is_symmetric))
    best = plans[-1] if plans[-1].cost < _WORTHWHILE * plans[0].cost else plans[0]
    blocks = best.blocks()
    if best.orders is None and blocks == (None, None):
        return None
    return Layout(options, "ids" if best.orders is None else method, best.orders, blocks)


def adapted_layout(graph: Graph, model: Layout) -> Layout:
    """For a plain graph on the CPU that differs from the model's in a few edges."""
    blocks = _Plan(graph, model.options, model.orders, _is_symmetric(graph)).blocks()
    return Layout(model.options, model.order, model.orders, blocks)


def _is_symmetric(graph: Graph) -> bool:
    return np.array_equal(*fingerprints(graph))


class _Plan:
    """One order of the rows on both sides, which are the same if the graph is symmetric."""

    def __init__(
        self, graph: Graph, options: Options, orders: tuple[Tensor, Tensor] | None, is_symmetric: bool
    ) -> None:
        self.orders = orders
        self._sides = [
            _Side(graph._rows_in(side, orders and orders[side]), graph.sizes[1 - side], options)
            for side in ((DESTINATION,) if is_symmetric else (SOURCE, DESTINATION))
        ]

    @lazy
    def cost(self) -> float:
        return sum(side.traffic + side.additions for side in self._sides)

    @property
    def least_cost(self) -> float:
        """What another order would cost if it read each neighbour from memory once."""
        return sum(side.least_traffic + side.additions / 2 for side in self._sides)

    def blocks(self) -> tuple[Blocks | None, Blocks | None]:
        found = [side.blocks() for side in self._sides]
        return found[0], found[-1]


class _Side:
    def __init__(self, rows: Rows, far_count: int, options: Options) -> None:
        self._rows, self._far_count, self._options = rows, far_count, options
        near, far = cache_misses(rows.neighbors, far_count)
        per_row = _ROW + _SCATTERED_ROW * (rows.vertices is not None)
        self.traffic = _NEAR_MISS * near + _FAR_MISS * far + per_row * rows.count
        self.least_traffic = (_NEAR_MISS + _FAR_MISS) * min(far, far_count) + (
            _ROW + _SCATTERED_ROW
        ) * rows.count

    @lazy
    def _cut(self) -> CutRows:
        return CutRows(self._rows, self._far_count)

    def _compressed(self, numbers: list[int]) -> Blocks:
        compress, scratch = _COMPRESSORS[self._options.compression], np.full(self._far_count, -1)
        return self._cut.compressed(
            functools.partial(compress, scratch=scratch, alpha=self._options.alpha), numbers
        )

    @lazy
    def additions(self) -> float:
        """The cost of the sums themselves, compressed if that pays, going by a sample of the blocks."""
        edges = self._rows.num_edges
        if self._options.compression == "none" or not edges or not len(self._cut):
            return edges
        step = max(int(len(self._cut) ** 0.5) // 2, min(len(self._cut) // _SAMPLED_BLOCKS, 4), 1)
        numbers = list(range(step // 2, len(self._cut), step))
        sample, sampled_edges = self._compressed(numbers), self._cut.edges_in(numbers)
        saved = sampled_edges - sample.entries - _PARTIAL_SUM * sample.partial_sums
        compressed = edges - saved * self._cut.pointers[-1] / max(sampled_edges, 1)
        return compressed if self.traffic + compressed <= _WORTHWHILE * (self.traffic + edges) else edges

    def blocks(self) -> Blocks | None:
        is_forced = self._options.compression in ("sums", "tree")
        if (is_forced and len(self._cut)) or self.additions < self._rows.num_edges:
            return self._compressed(list(range(len(self._cut))))
        return None
