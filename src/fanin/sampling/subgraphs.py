"""Batches with more edges than were sampled. Those bring vertices nearer the seeds, so the order changes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.graph.graph import DESTINATION, SOURCE
from fanin.graph.rows import inverse
from fanin.sampling.batch import SampledEdges, SampledVertices
from fanin.sampling.whole import are_named_reverses, end_types


def by_destination(
    edge_index: Tensor, sizes: tuple[int, int], e_id: Callable[[], Tensor], scale: Tensor | None = None
) -> SampledEdges:
    """Edges that are in any order, checked and sorted."""
    graph = Graph(edge_index, sizes)
    rows = graph._rows(DESTINATION)
    order = rows.edge_ids
    ends = torch.stack([rows.neighbors, graph._ends[DESTINATION][order]])
    return SampledEdges(ends, rows.pointers, lambda: e_id()[order], None if scale is None else scale[order])


def both_ways(
    vertices: Mapping[Any, SampledVertices], edges: Mapping[Any, SampledEdges], disjoint: bool
) -> dict[Any, SampledEdges]:
    """Each edge in both directions, once, as in PyG.

    An edge between two types turns into one of the reverse type, if exactly one leads back. An added edge has
    the `e_id` of the one that it mirrors, so its type must list the same edges in the same order.
    """
    firsts = {key: _first_rows(sampled, disjoint) for key, sampled in vertices.items()}
    result = {}
    for key, own in edges.items():
        source, destination = end_types(key)
        ends, ids = own.ends.long(), own.e_id()
        if (reverse := reverse_type(key, list(edges))) != ():
            mirrored = edges[reverse]
            ends, ids = torch.cat([ends, mirrored.ends.flip(0)], 1), torch.cat([ids, mirrored.e_id()])
        sizes = (len(firsts[source]), len(firsts[destination]))
        keys = firsts[destination][ends[DESTINATION]] * sizes[SOURCE] + firsts[source][ends[SOURCE]]
        pairs, kept = np.unique(keys.numpy(), return_index=True)
        matrix = scipy.sparse.csr_array((kept + 1, np.divmod(pairs, max(sizes[SOURCE], 1))), sizes[::-1])
        entries = matrix[firsts[destination].numpy()].tocoo()  # each repeat of a seed gets the seed's edges
        rows, columns, kept_ids = entries.row, entries.col, ids[torch.from_numpy(entries.data - 1)]
        if source == destination:
            columns = np.where(columns == firsts[source].numpy()[rows], rows, columns)
        result[key] = by_destination(torch.from_numpy(np.stack([columns, rows])), sizes, kept_ids.clone)
    return result


def reverse_type(key: Any, edge_types: list[Any]) -> Any:
    """The type that the reverse of an edge has, or () if that is not clear."""
    if end_types(key)[SOURCE] == end_types(key)[DESTINATION]:
        return key
    forth, back = (
        [other for other in edge_types if end_types(other) == end_types(key)[::step]] for step in (1, -1)
    )
    if len(forth) == len(back) == 1:
        return back[0]
    return next((other for other in back if are_named_reverses(key, other)), ())


def reordered(
    vertices: Mapping[Any, SampledVertices], edges: Mapping[Any, SampledEdges]
) -> tuple[dict[Any, SampledVertices], dict[Any, SampledEdges], dict[Any, Tensor]]:
    """The same subgraph in breadth-first order, and the row that each vertex had before."""
    groups = _by_distance(vertices, edges)
    new_vertices, orders, places = {}, {}, {}
    for key, (n_id, counts) in vertices.items():
        order = orders[key] = torch.from_numpy(np.concatenate(groups[key]))
        places[key] = inverse(order)
        sizes = [len(group) for group in groups[key]]
        new_vertices[key] = SampledVertices(n_id[order], sizes + [0] * (len(counts) - len(sizes)))
    new_edges = {}
    for key, (ends, _, e_id, scale) in edges.items():
        sources, destinations = (places[name] for name in end_types(key))
        edge_index = torch.stack([sources[ends[SOURCE]], destinations[ends[DESTINATION]]])
        new_edges[key] = by_destination(edge_index, (len(sources), len(destinations)), e_id, scale)
    return new_vertices, new_edges, orders


def _by_distance(
    vertices: Mapping[Any, SampledVertices], edges: Mapping[Any, SampledEdges]
) -> dict[Any, list[np.ndarray]]:
    """The rows at each distance from the seeds. Those with no path to a seed form a last group."""
    groups = {key: [np.arange(counts[0])] for key, (_, counts) in vertices.items()}
    is_left = {key: np.arange(len(n_id)) >= counts[0] for key, (n_id, counts) in vertices.items()}
    matrices = {}
    for key, (ends, pointers, _, _) in edges.items():
        entries = (np.ones(ends.shape[1], bool), ends[SOURCE].numpy(), pointers.numpy())
        matrices[key] = scipy.sparse.csr_array(entries, [len(is_left[name]) for name in end_types(key)][::-1])
    while any(left.any() for left in is_left.values()):
        is_next = {key: np.zeros_like(left) for key, left in is_left.items()}
        for key, matrix in matrices.items():
            source, destination = end_types(key)
            reached = matrix[groups[destination][-1]].indices
            is_next[source][reached] = is_left[source][reached]
        for key, found in (is_next if any(found.any() for found in is_next.values()) else is_left).items():
            groups[key].append(np.flatnonzero(found))
            is_left[key][groups[key][-1]] = False
    return groups


def _first_rows(vertices: SampledVertices, disjoint: bool) -> Tensor:
    """For each row, the first that holds the same vertex. Only seeds repeat."""
    rows = np.arange(len(vertices.n_id))
    if not disjoint:
        seeds = vertices.n_id[: vertices.counts[0]].numpy()
        _, first, distinct = np.unique(seeds, return_index=True, return_inverse=True)
        rows[: len(seeds)] = first[distinct]
    return torch.from_numpy(rows)
