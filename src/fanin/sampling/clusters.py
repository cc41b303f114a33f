"""Cluster sampling: a batch is a few METIS parts, with every edge among them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from fanin.graph.partition import metis_parts
from fanin.sampling import arguments
from fanin.sampling.batch import Batch
from fanin.sampling.building import from_subgraph
from fanin.sampling.candidates import Candidates
from fanin.sampling.loading import Loader, at_least
from fanin.sampling.pairs import expand
from fanin.sampling.whole import Whole


class ClusterLoader(Loader):
    """Cuts the graph into `num_parts` once, and makes each batch of `batch_size` of them.

    An epoch has each seed once. `parts` holds each vertex's part, which `seed` does not change.

    Args:
        input_nodes: the seeds, as ids or a mask; by default all vertices. A batch's other vertices only
            send messages, and a part with no seed is left out.
        **options: `batch_size`, `shuffle`, `seed`, `num_workers` and the other arguments of `Loader`.
    """

    _whole: Whole

    def __init__(self, data: Data, num_parts: int, input_nodes: Any = None, **options: Any) -> None:
        num_parts = at_least(1, "num_parts", num_parts)
        self.data, self._whole = data, Whole(data)
        graph = self._whole.graph
        _, seeds, input_id = arguments.input_vertices(self._whole, input_nodes)
        self._input_id = np.full(graph.num_nodes, -1)
        self._input_id[seeds.numpy()] = input_id.numpy()
        if np.count_nonzero(self._input_id >= 0) < len(seeds):
            raise ValueError("input_nodes repeats a vertex, which a cluster can hold only once")
        super().__init__(0, **options)

        self.parts = metis_parts(graph, num_parts)
        self._candidates, parts = Candidates(graph), self.parts.numpy()
        self._with_seeds = np.unique(parts[seeds.numpy()])
        self.num_inputs = len(self._with_seeds)
        # Each part is two runs of vertices: its seeds, and the others.
        self._run = parts + num_parts * (self._input_id < 0)
        self._members = np.argsort(self._run, kind="stable")
        self._starts = np.searchsorted(self._run[self._members], np.arange(2 * num_parts + 1))
        self._rank = np.argsort(self._members) - self._starts[self._run]

    def sample(self, inputs: Tensor, random: np.random.Generator) -> Batch:
        parts, all_runs = self._with_seeds[inputs.numpy()], len(self._starts) - 1
        runs = np.append(parts, parts + all_runs // 2)
        starts, stops = self._starts[runs], self._starts[runs + 1]
        n_id, lengths = self._members[expand(starts, stops)[1]], stops - starts
        first_row = np.full(all_runs, -1)
        first_row[runs] = lengths.cumsum() - lengths

        sources, destinations, picks = self._candidates.draw(n_id, 0)
        rows = first_row[self._run[sources]]
        kept = np.flatnonzero(rows >= 0)
        edge_index = torch.from_numpy(np.stack([rows[kept] + self._rank[sources[kept]], destinations[kept]]))
        seeds, e_id = int(lengths[: len(parts)].sum()), self._candidates.edge_ids(picks[kept])
        batch = from_subgraph(self._whole, torch.from_numpy(n_id), seeds, edge_index, e_id)
        batch.input_id = torch.from_numpy(self._input_id[n_id[:seeds]])
        return batch
