"""The edges of one type, laid out so that a vertex's can be drawn without looking at any other's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.graph.ends import edges_at
from fanin.graph.graph import DESTINATION
from fanin.sampling import kernels


class Drawn(NamedTuple):
    """Edges in the order of their destinations, and their positions among the candidates."""

    sources: np.ndarray
    destinations: np.ndarray
    picks: np.ndarray


class Request(NamedTuple):
    """For each row, the positions that it draws from and the run of picks that it fills."""

    key: int
    replace: bool
    names: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    offsets: np.ndarray

    def fill(self, picks: np.ndarray, *weights: np.ndarray) -> None:
        choose = kernels.draw_by_weight if weights else kernels.draw_uniformly
        choose(len(self.names), *self, picks, *weights)


class Candidates:
    """Each vertex's incoming edges, without those of weight 0, and oldest first if they have times."""

    def __init__(self, graph: Graph, weights: Tensor | None = None, times: Tensor | None = None) -> None:
        kept = None if times is None else times.argsort(stable=True)
        if weights is not None and not weights.all():
            kept = weights.nonzero().flatten() if kept is None else kept[weights[kept] != 0]
        if kept is not None:
            graph = Graph._trusted(edges_at(graph._ends, kept), graph.sizes)
        self._rows, self._kept = graph._rows(DESTINATION), kept
        self.pointers = self._rows.pointers.long().numpy()
        self.neighbors = self._rows.neighbors.int().numpy()
        self.times = None if times is None else times[self.edge_ids()].numpy()
        self.weights: tuple[np.ndarray, ...] = ()
        if weights is not None:
            ordered = weights[self.edge_ids()].double().numpy()
            self.weights = (ordered, np.empty_like(ordered))
            kernels.add_up_rows(self.pointers, *self.weights)

    def edge_ids(self, picks: np.ndarray | None = None) -> Tensor:
        """The positions in the graph's `edge_index` of these candidates, or of all."""
        ids = self._rows.edge_ids
        ids = (ids if picks is None else ids.index_select(0, torch.from_numpy(picks))).long()
        return ids if self._kept is None else self._kept[ids]

    def draw(
        self,
        vertices: np.ndarray,
        first_row: int,
        fanout: int = -1,
        *,
        key: int = 0,
        names: np.ndarray | None = None,
        replace: bool = False,
        limits: np.ndarray | None = None,
        latest: bool = False,
    ) -> Drawn:
        """Up to `fanout` edges into each of `vertices`, which are a batch's rows from `first_row` on.

        Args:
            key, names: fix each row's random numbers. A row's name is its vertex by default.
            limits: for each row, the latest time that its edges may have.
            latest: take the newest edges instead of random ones.
        """
        starts, stops = self._runs(vertices, limits)
        if limits is not None and self.times is not None and latest and fanout >= 0:
            starts, replace = np.maximum(starts, stops - fanout), False
        counts, replace = stops - starts, replace and fanout >= 0
        if fanout >= 0:
            counts = fanout * (counts > 0) if replace else np.minimum(counts, fanout)
        offsets = np.zeros(len(vertices) + 1, np.int64)
        total = int(np.cumsum(counts, out=offsets[1:])[-1]) if len(vertices) else 0
        if total >= 1 << 31:
            raise ValueError(f"a batch cannot hold {total:,} edges; lower batch_size or num_neighbors")
        picks, (sources, destinations) = np.empty(total, np.int64), np.empty((2, total), np.int32)
        if total:
            names = vertices if names is None else names
            self._choose(Request(key, replace, names, starts, stops, offsets), picks)
            kernels.read_edges(
                len(vertices), first_row, offsets, picks, self.neighbors, sources, destinations
            )
        return Drawn(sources, destinations, picks)

    def _runs(self, vertices: np.ndarray, limits: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        starts, stops = self.pointers[vertices], self.pointers[1:][vertices]
        if limits is not None and self.times is not None:
            kernels.cut_at_time(self.times, starts, stops, limits)
        return starts, stops

    def _choose(self, request: Request, picks: np.ndarray) -> None:
        request.fill(picks, *self.weights)
