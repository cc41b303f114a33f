"""`NeighborLoader`: minibatches of seeds with their sampled neighbourhoods."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from fanin.sampling import arguments
from fanin.sampling.batch import Batch, HeteroBatch, store_of
from fanin.sampling.loading import Loader
from fanin.sampling.neighbors import NeighborSampler
from fanin.sampling.whole import Whole


class NeighborLoader(Loader):
    """PyG's `NeighborLoader`, with no compiled extension, whose batches also have `layers`.

    Args:
        data: the graph. Its attributes may be tensors or NumPy arrays, memory-mapped ones included.
        num_neighbors: how many incoming edges each vertex draws at each hop, or -1 for all. A heterogeneous
            graph takes one list, or a list for each edge type.
        input_nodes: the seeds, as ids or a mask; by default all vertices. A heterogeneous graph takes a
            vertex type, or (type, seeds).
        input_time: a time for each of `input_nodes`; by default the seeds' `time_attr`.
        replace: draw with replacement.
        subgraph_type: "directional" keeps the edges that were drawn, "bidirectional" adds their reverses, and
            "induced" keeps every edge between two of the batch's vertices.
        disjoint: give each seed a subgraph of its own. `batch.batch` says whose each vertex is.
        temporal_strategy: draw among the edges that are old enough, "uniform", or take the "last" of them.
        time_attr: an attribute of the vertices or the edges. No edge in a seed's subgraph, and no source of
            one, is later than the seed. It implies `disjoint`.
        weight_attr: an attribute of the edges, to draw in proportion to. An edge of weight 0 is never taken.
        directed: False is PyG's older spelling of "induced".
        is_sorted: has no effect.
        **options: `batch_size`, `shuffle`, `seed`, `num_workers` and the other arguments of `Loader`.
    """

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: Sequence[int] | Mapping[Any, Sequence[int]],
        input_nodes: Any = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        *,
        directed: bool = True,
        is_sorted: bool = False,
        **options: Any,
    ) -> None:
        self.data = data
        self._whole = whole = Whole(data)
        self.input_type, self.seeds, self.input_id = arguments.input_vertices(whole, input_nodes)
        super().__init__(len(self.seeds), **options)
        subgraph_type = subgraph_type if directed else "induced"
        self.sampler = NeighborSampler(
            whole, num_neighbors, replace, subgraph_type, disjoint, temporal_strategy, time_attr, weight_attr
        )
        self.times = self._seed_times(whole, input_time, time_attr)

    def sample(self, inputs: Tensor, random: np.random.Generator) -> Batch | HeteroBatch:
        times = None if self.times is None else self.times[inputs]
        batch = self.sampler.sample({self.input_type: self.seeds[inputs]}, random, times)
        store = store_of(batch, self.input_type)
        store.input_id, store.seed_time = self.input_id[inputs], times
        return batch

    def _seed_times(self, whole: Whole, input_time: Any, time_attr: str | None) -> Tensor | None:
        if time_attr is None:
            if input_time is not None:
                raise ValueError("input_time needs time_attr, the times to compare it with")
            return None
        if input_time is None:
            if (times := arguments.vertex_times(whole, self.input_type, time_attr)) is None:
                raise ValueError(f"the seeds have no attribute {time_attr!r}, so they need input_time")
            return arguments.as_times(times[self.seeds], time_attr)
        times = arguments.as_times(torch.as_tensor(input_time), "input_time")
        if times.shape != self.seeds.shape:
            raise ValueError(f"input_time has shape {tuple(times.shape)} for {len(self.seeds)} seeds")
        return times
