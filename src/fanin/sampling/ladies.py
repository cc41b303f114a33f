"""LADIES: each hop adds a fixed number of vertices, chosen by their importance to the hop before."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from fanin.sampling import arguments
from fanin.sampling.batch import Batch
from fanin.sampling.building import from_hops
from fanin.sampling.candidates import Candidates
from fanin.sampling.loading import Loader, at_least
from fanin.sampling.pairs import look_up
from fanin.sampling.whole import Whole


class LadiesLoader(Loader):
    """Layer-dependent importance sampling, whose batches grow with the sum of the hops' sizes.

    A vertex's importance is the squared length of its column in GCN's matrix, over the rows that the last hop
    added. Those rows keep every edge from a vertex in the batch. `batch.edge_scale` is one over the chance
    that an edge had: sums weighted by it, and GCN on `batch.layers`, estimate the graph's without bias.

    Args:
        num_nodes: how many new vertices each hop adds, if there are that many.
        input_nodes: the seeds, as ids or a mask; by default all vertices.
        **options: `batch_size`, `shuffle`, `seed`, `num_workers` and the other arguments of `Loader`.
    """

    _whole: Whole

    def __init__(self, data: Data, num_nodes: Sequence[int], input_nodes: Any = None, **options: Any) -> None:
        if not isinstance(num_nodes, Sequence) or isinstance(num_nodes, str):
            raise TypeError(f"num_nodes must be a list with a number for each hop, not {num_nodes!r}")
        self.sizes = [at_least(1, "a hop's size in num_nodes", size) for size in num_nodes]
        self.data, self._whole = data, Whole(data)
        self._candidates = Candidates(self._whole.graph)
        self._inverse_degree = 1 / (self._whole.graph.in_degree.numpy() + 1)
        _, self.seeds, self.input_id = arguments.input_vertices(self._whole, input_nodes)
        super().__init__(len(self.seeds), **options)

    def sample(self, inputs: Tensor, random: np.random.Generator) -> Batch:
        n_id, counts = self.seeds[inputs].numpy(), [len(inputs)]
        edges, scales = [np.empty((3, 0), np.int64)], [np.empty(0, np.float32)]
        for size in self.sizes:
            added, hop_edges, scale = self._hop(n_id, len(n_id) - counts[-1], size, random)
            n_id = np.append(n_id, added)
            counts.append(len(added))
            edges.append(hop_edges)
            scales.append(scale)
        joined, scale = np.hstack(edges), np.concatenate(scales)
        batch = from_hops(
            self._whole,
            torch.from_numpy(n_id),
            counts,
            torch.from_numpy(joined[:2]),
            self._candidates.edge_ids(joined[2]),
            torch.from_numpy(scale),
        )
        # The edges were made in the order of their destinations, which the batch keeps.
        batch.input_id, batch.edge_scale = self.input_id[inputs], torch.tensor(scale, device="cpu")
        return batch

    def _hop(
        self, n_id: np.ndarray, first: int, size: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The new vertices; the source's row, destination's row and position of each edge; and its scale."""
        sources, destinations, picks = self._candidates.draw(n_id[first:], first)
        ids, column = np.unique(sources, return_inverse=True)
        order = np.argsort(n_id, kind="stable")
        rows = look_up(n_id[order], order, ids, -1)
        outside = np.flatnonzero(rows < 0)
        importance = np.bincount(column, self._inverse_degree[n_id][destinations]) * self._inverse_degree[ids]
        chances = np.ones(len(ids))
        chances[outside] = inclusion_chances(importance[outside], size)
        chosen = outside[draw_with_chances(chances[outside], random)]
        rows[chosen] = len(n_id) + np.arange(len(chosen))

        kept = np.flatnonzero(rows[column] >= 0)
        column, destinations = column[kept], destinations[kept]
        # The loop of a repeated seed stays a loop.
        source_rows = np.where(ids[column] == n_id[destinations], destinations, rows[column])
        scale = (1 / chances[column]).astype(np.float32)
        return ids[chosen], np.stack([source_rows, destinations, picks[kept]]), scale


def inclusion_chances(importance: np.ndarray, size: int) -> np.ndarray:
    """Chances that add up to `size`, in proportion to the positive `importance` except where they reach 1."""
    if len(importance) <= size:
        return np.ones(len(importance))
    rising = np.sort(importance)
    # If the `i` most important are certain, the others share `size - i`. Take the first `i` that fits.
    factors = (size - np.arange(size)) / rising.cumsum()[::-1][:size]
    fits = factors * rising[::-1][:size] <= 1
    fits[-1] = True
    return np.minimum(importance * factors[fits.argmax()], 1)


def draw_with_chances(chances: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Systematic sampling: as many distinct positions as the chances add up to, each with its own chance."""
    order = random.permutation(len(chances))
    marks = random.random() + np.arange(round(chances.sum()))
    places = np.searchsorted(chances[order].cumsum(), marks, "right")
    return np.unique(order[np.minimum(places, len(order) - 1)])
