"""Batches from the vertices and edges that any sampler chose. Both functions check what they are given."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from fanin.graph.graph import DESTINATION, SOURCE
from fanin.sampling.batch import Batch, SampledEdges, SampledVertices, assemble
from fanin.sampling.loading import at_least
from fanin.sampling.subgraphs import by_destination, reordered
from fanin.sampling.whole import Whole


def from_hops(
    whole: Whole,
    n_id: Tensor,
    counts: Sequence[int],
    edge_index: Tensor,
    e_id: Tensor,
    scale: Tensor | None = None,
) -> Batch:
    """The batch of vertices that are already grouped by hop.

    Args:
        whole: the graph that they were drawn from.
        n_id: their ids there, the seeds first.
        counts: how many are seeds, and how many each hop added.
        edge_index: the edges, in any order, as positions in `n_id`. An edge's source lies at most one hop
            further out than its destination.
        e_id: the edges' positions in the graph's `edge_index`.
        scale: for each edge, the factor with which GCN's sum estimates the graph's. By default, the
            destination's degree in the graph over that in the batch.
    """
    vertices, edges = _checked(whole, n_id, counts, edge_index, e_id, scale)
    hop = torch.repeat_interleave(torch.tensor(counts))
    if (hop[edges.ends[SOURCE]] > hop[edges.ends[DESTINATION]] + 1).any():
        raise ValueError("an edge's source lies more than one hop further out than its destination")
    batch = assemble(whole, {None: vertices}, {None: edges})
    batch.batch_size = counts[0]
    return batch


def from_subgraph(
    whole: Whole, n_id: Tensor, num_seeds: int, edge_index: Tensor, e_id: Tensor, scale: Tensor | None = None
) -> Batch:
    """The batch of any subgraph whose first `num_seeds` vertices are the seeds. See `from_hops`.

    The other vertices are put in breadth-first order: `batch.order` holds the positions that they had.
    """
    vertices, edges = _checked(whole, n_id, [num_seeds, len(n_id) - num_seeds], edge_index, e_id, scale)
    new_vertices, new_edges, orders = reordered({None: vertices}, {None: edges})
    batch = assemble(whole, new_vertices, new_edges)
    batch.batch_size, batch.order = num_seeds, orders[None]
    return batch


def _checked(
    whole: Whole, n_id: Tensor, counts: Sequence[int], edge_index: Tensor, e_id: Tensor, scale: Tensor | None
) -> tuple[SampledVertices, SampledEdges]:
    counts = [at_least(0, "a hop's number of vertices", count) for count in counts]
    _check_ids("n_id", n_id, whole.graph.num_nodes, sum(counts))
    _check_ids("e_id", e_id, whole.graph.num_edges, edge_index.shape[-1])
    scale = None if scale is None else scale.reshape(e_id.shape)
    edges = by_destination(edge_index, (len(n_id), len(n_id)), e_id.long, scale)
    return SampledVertices(n_id.to(torch.int64, copy=True), counts), edges


def _check_ids(name: str, ids: Tensor, limit: int, length: int) -> None:
    if ids.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), not {tuple(ids.shape)}")
    if length and not 0 <= ids.min() <= ids.max() < limit:
        raise IndexError(f"{name} must lie from 0 to {limit - 1}, not {int(ids.min())} to {int(ids.max())}")
