"""Samples neighbours hop by hop, which writes a batch in breadth-first order as it goes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin.graph import sorting
from fanin.graph.graph import DESTINATION
from fanin.sampling import arguments
from fanin.sampling.batch import Batch, HeteroBatch, SampledEdges, SampledVertices, assemble, store_of
from fanin.sampling.candidates import Candidates, Drawn
from fanin.sampling.numbering import DisjointNumbering, Marks, Numbering
from fanin.sampling.subgraphs import both_ways, reordered
from fanin.sampling.whole import Whole, end_types

_NONE = np.empty(0, np.int64)
_NO_EDGES = Drawn(_NONE.astype(np.int32), _NONE.astype(np.int32), _NONE)


class NeighborSampler:
    """Draws the neighbourhoods of seeds. The arguments are those of `NeighborLoader`."""

    def __init__(
        self,
        whole: Whole,
        num_neighbors: Sequence[int] | Mapping[Any, Sequence[int]],
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
    ) -> None:
        self.whole, self.replace = whole, bool(replace)
        self.fanouts = arguments.fanouts(whole, num_neighbors)
        self.hops = len(next(iter(self.fanouts.values())))
        self.subgraph_type = arguments.choice(
            "subgraph_type", subgraph_type, ("directional", "bidirectional", "induced")
        )
        self.latest = arguments.choice("temporal_strategy", temporal_strategy, ("uniform", "last")) == "last"
        if self.latest and time_attr is None:
            raise ValueError("temporal_strategy='last' needs time_attr")
        self.is_temporal = time_attr is not None
        self.disjoint = disjoint or self.is_temporal  # each seed has a past of its own
        weights, times = arguments.edge_weights(whole, weight_attr), arguments.edge_times(whole, time_attr)
        self.candidates = {
            key: Candidates(relation.graph, weights.get(key), times.get(key))
            for key, relation in whole.relations.items()
        }
        self._idle_marks: list[dict[Any, Marks]] = []

    def sample(
        self, seeds: Mapping[Any, Tensor], random: np.random.Generator, times: Tensor | None = None
    ) -> Batch | HeteroBatch:
        """The batch of these seeds of each type. `times` has one for each seed, in the same order."""
        given = {key: arguments.vertex_ids(ids, self.whole.sizes[key], "seed") for key, ids in seeds.items()}
        if self.is_temporal and (times is None or len(times) != sum(map(len, given.values()))):
            raise ValueError("sampling by time needs a time for each seed")
        limits = arguments.as_times(times, "a seed's time").numpy() if times is not None else None
        marks = self._take_marks()
        rows = self._number_seeds({key: ids.numpy() for key, ids in given.items()}, marks)
        counts, drawn = self._expand(rows, random, limits)
        if self.subgraph_type == "induced":
            drawn = {key: [self._induce(key, rows, limits)] for key in drawn}
        self._idle_marks.append(marks)

        vertices = {key: SampledVertices(torch.from_numpy(rows[key].vertices), counts[key]) for key in rows}
        edges = {key: self._joined(key, parts, vertices) for key, parts in drawn.items()}
        trees = {key: torch.from_numpy(rows[key].trees) for key in rows if self.disjoint}
        if self.subgraph_type == "bidirectional":
            edges = both_ways(vertices, edges, self.disjoint)
        if self.subgraph_type != "directional":
            vertices, edges, orders = reordered(vertices, edges)
            trees = {key: tree[orders[key]] for key, tree in trees.items()}
        if self.subgraph_type == "bidirectional":
            edges = {key: self._never_scaled_down(key, sampled, vertices) for key, sampled in edges.items()}
        batch = assemble(self.whole, vertices, edges, has_degrees=not self.is_temporal)
        for key, tree in trees.items():
            store_of(batch, key).batch = tree
        for key, ids in given.items():
            store_of(batch, key).batch_size = len(ids)
        return batch

    def _take_marks(self) -> dict[Any, Marks]:
        try:
            return self._idle_marks.pop()
        except IndexError:  # the first batch, or other threads hold them all
            return {key: Marks(size) for key, size in self.whole.sizes.items()}

    def _never_scaled_down(
        self, key: Any, edges: SampledEdges, vertices: dict[Any, SampledVertices]
    ) -> SampledEdges:
        """In a directed graph, added edges can give a vertex more than it has in all."""
        n_id = vertices[end_types(key)[DESTINATION]].n_id
        ratio = self.whole.relations[key].graph._degree(DESTINATION)[n_id].double() / edges.pointers.diff()
        return edges._replace(scale=ratio.clamp(min=1)[edges.ends[DESTINATION]])

    def _number_seeds(self, seeds: dict[Any, np.ndarray], marks: dict[Any, Marks]) -> dict[Any, Any]:
        if not self.disjoint:
            return {key: Numbering(seeds.get(key, _NONE), marks[key]) for key in marks}
        rows, first = {key: DisjointNumbering(_NONE, _NONE) for key in marks}, 0
        for key, ids in seeds.items():
            rows[key] = DisjointNumbering(ids, np.arange(first, first + len(ids)))
            first += len(ids)
        return rows

    def _expand(
        self, rows: dict[Any, Any], random: np.random.Generator, limits: np.ndarray | None
    ) -> tuple[dict[Any, list[int]], dict[Any, list[Drawn]]]:
        counts = {key: [len(numbering.vertices)] for key, numbering in rows.items()}
        drawn = {key: [_NO_EDGES] for key in self.candidates}
        for hop in range(self.hops):
            for key, candidates in self.candidates.items():
                source, destination = end_types(key)
                own, first = rows[destination], sum(counts[destination][:-1])
                frontier = slice(first, first + counts[destination][-1])
                trees = None if own.trees is None else own.trees[frontier]
                edges = candidates.draw(
                    own.vertices[frontier],
                    first,
                    self.fanouts[key][hop],
                    key=int(random.integers(1 << 63)),
                    names=None if trees is None else trees << 32 | own.vertices[frontier],
                    replace=self.replace,
                    limits=None if limits is None else limits[trees],
                    latest=self.latest,
                )
                rows[source].add(edges.sources, None if trees is None else own.trees[edges.destinations])
                drawn[key].append(edges)
            for key, numbering in rows.items():
                counts[key].append(len(numbering.vertices) - sum(counts[key]))
        return counts, drawn

    def _induce(self, key: Any, rows: dict[Any, Any], limits: np.ndarray | None) -> Drawn:
        """Every edge of one type between two vertices of the batch."""
        source, own = (rows[name] for name in end_types(key))
        edges = self.candidates[key].draw(
            own.vertices, 0, limits=None if limits is None else limits[own.trees]
        )
        sources = source.find(edges.sources, None if own.trees is None else own.trees[edges.destinations])
        kept = np.flatnonzero(sources >= 0)
        return Drawn(sources[kept], edges.destinations[kept], edges.picks[kept])

    def _joined(self, key: Any, parts: list[Drawn], vertices: dict[Any, SampledVertices]) -> SampledEdges:
        source, destination = (vertices[name] for name in end_types(key))
        ends = np.empty((2, sum(len(part.picks) for part in parts)), np.int32)
        for side in range(2):
            np.concatenate([part[side] for part in parts], out=ends[side])
        pointers = np.zeros(len(destination.n_id) + 1, np.int32)
        np.cumsum(sorting.count(torch.from_numpy(ends[1]), len(pointers) - 1).numpy(), out=pointers[1:])
        if source is destination and not self.disjoint:
            # A repeated seed's loop led to the seed's first row, where a layer would not see it as a loop.
            seed_edges, ids = ends[:, : pointers[source.counts[0]]], source.n_id.numpy()
            np.copyto(seed_edges[0], seed_edges[1], where=ids[seed_edges[0]] == ids[seed_edges[1]])
        e_id = functools.partial(_edge_ids, self.candidates[key], [part.picks for part in parts])
        return SampledEdges(torch.from_numpy(ends), torch.from_numpy(pointers), e_id)


def _edge_ids(candidates: Candidates, picks: list[np.ndarray]) -> Tensor:
    return candidates.edge_ids(np.concatenate(picks))
