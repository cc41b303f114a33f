"""Ego networks: each seed's sampled neighbourhood, with every edge in it, as a graph of its own."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from fanin.graph import Graph
from fanin.graph.view import Hierarchy
from fanin.sampling import arguments
from fanin.sampling.batch import Batch
from fanin.sampling.candidates import Drawn
from fanin.sampling.deferred import Deferred
from fanin.sampling.loading import Loader
from fanin.sampling.neighbors import NeighborSampler
from fanin.sampling.pairs import PairIndex, expand
from fanin.sampling.whole import Attributes, Relation, Whole

# Looking up one pair costs about as much as reading this many edges.
_READS_PER_LOOKUP = 2


class EgoLoader(Loader):
    """For each seed, the subgraph induced by a sampled breadth-first search. `batch.batch` says whose.

    A network may be deeper than the model: `batch.layers(k)` covers what lies within `k` edges of the seeds.
    GCN normalises by the degrees within the network, as it does when it is given `batch.edge_index`.

    Args:
        num_neighbors, input_nodes, weight_attr: as for `NeighborLoader`.
        **options: `batch_size`, `shuffle`, `seed`, `num_workers` and the other arguments of `Loader`.
    """

    def __init__(
        self,
        data: Data,
        num_neighbors: Sequence[int],
        input_nodes: Any = None,
        *,
        weight_attr: str | None = None,
        **options: Any,
    ) -> None:
        self.data = data
        self._whole = whole = Whole(data)
        self.sampler = _EgoSampler(whole, num_neighbors, weight_attr)
        _, self.seeds, self.input_id = arguments.input_vertices(whole, input_nodes)
        super().__init__(len(self.seeds), **options)

    def sample(self, inputs: Tensor, random: np.random.Generator) -> Batch:
        batch = self.sampler.sample({None: self.seeds[inputs]}, random)
        batch.input_id = self.input_id[inputs]
        attributes = self.sampler.whole.relations[None].attributes
        batch._store._hierarchy = _with_own_degrees(batch._store._hierarchy, attributes)
        return batch


class _EgoSampler(NeighborSampler):
    def __init__(self, whole: Whole, num_neighbors: Sequence[int], weight_attr: str | None) -> None:
        graph = whole.graph
        super().__init__(
            whole, num_neighbors, subgraph_type="induced", disjoint=True, weight_attr=weight_attr
        )
        self._index = PairIndex(graph, self.candidates[None])

    def _induce(self, key: Any, rows: dict[Any, Any], limits: np.ndarray | None) -> Drawn:
        """A vertex reads its own edges, or if they far outnumber its network's members, looks those up."""
        candidates, members = self.candidates[key], rows[key]
        vertices, trees = members.vertices, members.trees
        by_tree, sizes = np.argsort(trees, kind="stable"), np.bincount(trees)
        degrees = candidates.pointers[vertices + 1] - candidates.pointers[vertices]
        is_hub = degrees > _READS_PER_LOOKUP * sizes[trees]
        hubs, others = np.flatnonzero(is_hub), np.flatnonzero(~is_hub)

        read = candidates.draw(vertices[others], 0)
        readers = others[read.destinations]
        scanned = np.stack([members.find(read.sources, trees[readers]), readers, read.picks])

        stops = sizes.cumsum()[trees[hubs]]
        hub, place = expand(stops - sizes[trees[hubs]], stops)
        pair, edges = self._index.find(vertices[by_tree[place]], vertices[hubs[hub]])
        looked_up = np.stack([by_tree[place[pair]], hubs[hub[pair]], self._index.positions[edges]])

        found = np.hstack([scanned[:, scanned[0] >= 0], looked_up[:, looked_up[2] >= 0]])
        sources, destinations, picks = found[:, np.argsort(found[1], kind="stable")]
        return Drawn(sources.astype(np.int32), destinations.astype(np.int32), picks)


def _with_own_degrees(hierarchy: Hierarchy, attributes: Attributes) -> Hierarchy:
    origin, size = hierarchy.origin, hierarchy.destinations[-1]

    def count(key: str | None, fill: int) -> tuple[Tensor, Tensor | int]:
        own = copy.copy(attributes)
        own.values = {} if key is None else {key: origin.edge_attributes[key]}
        relation = Relation(Graph._trusted(hierarchy.ends, (size, size)), own, {})
        return relation.degrees_of(torch.arange(size, device="cpu"))[key, fill]

    degrees = Deferred({kind: functools.partial(count, *kind) for kind in origin.degrees})
    return dataclasses.replace(hierarchy, origin=origin._replace(degrees=degrees))
