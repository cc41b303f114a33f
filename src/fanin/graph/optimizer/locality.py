"""Orders of the vertices in which near rows share neighbours, and a count of how well an order does."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from fanin.graph.graph import DESTINATION, SOURCE, Graph
from fanin.native.compiled import AHEAD, compiled, prefetch

# Rows of 128 float32 values that a core's own cache (1 MB) and a shared one (16 MB) hold.
NEAR_CACHE_ROWS, FAR_CACHE_ROWS = 2048, 32768
# The most vertices in a community, at each level of communities of communities.
_LIMITS = (1024, 1024, 4096, 16384)
_MOST_ROUNDS, _FEW_MOVES = 12, 0.02
# A hub's first neighbours are enough to place it.
_MOST_VOTES = 256
_METIS_PART = 512
_CACHED_VERTICES = 1 << 17


def visiting_orders(graph: Graph, method: str, is_symmetric: bool) -> tuple[Tensor, Tensor]:
    """The sources and the destinations, by "communities" or by "metis" parts."""
    sources, destinations = graph.sizes
    whole = graph
    if sources != destinations:
        ends = graph.edge_index + torch.tensor([[0], [sources]])
        whole = Graph._trusted(ends, (sources + destinations,) * 2)
    if method == "metis":
        from fanin.graph.partition import metis_parts

        order = metis_parts(whole, max(whole.num_nodes // _METIS_PART, 1)).argsort(stable=True)
    elif is_symmetric:
        order = _community_order(whole)
    else:
        order = _community_order(
            Graph._trusted(torch.cat([whole._ends, whole._ends.flip(0)], 1), whole.sizes)
        )
    order = order.to(graph._ends.dtype)
    if sources == destinations:
        return order, order
    return order[order < sources], order[order >= sources] - sources


def _community_order(graph: Graph) -> Tensor:
    """Louvain's method with a limit on size. Within a community, rows go by falling degree."""
    degree = graph.in_degree.numpy()
    keys, group = [-degree], np.arange(graph.num_nodes)
    volume, size = degree, np.ones_like(degree)
    for limit in _LIMITS:
        rows = graph._rows(DESTINATION)
        labels = _move_vertices(rows.pointers.numpy(), rows.neighbors.numpy(), volume, size, limit)
        labels = np.unique(labels, return_inverse=True)[1]
        group = labels[group]
        keys.append(group)
        volume, size = (np.bincount(labels, values).astype(np.int64) for values in (volume, size))
        between = _edges_between(graph._ends.numpy(), labels)
        graph = Graph._trusted(torch.from_numpy(between), (len(size), len(size)))
    return torch.from_numpy(np.lexsort(keys))


@compiled
def _edges_between(ends: np.ndarray, labels: np.ndarray) -> np.ndarray:
    between, count = np.empty(ends.shape, ends.dtype), 0
    for edge in range(ends.shape[1]):
        source, destination = labels[ends[SOURCE, edge]], labels[ends[DESTINATION, edge]]
        between[SOURCE, count], between[DESTINATION, count] = source, destination
        count += source != destination
    return between[:, :count]


@compiled
def _move_vertices(
    pointers: np.ndarray, neighbors: np.ndarray, volume: np.ndarray, size: np.ndarray, limit: int
) -> np.ndarray:
    """Moves each vertex to the neighbouring community where modularity gains most, until few move."""
    count, total, last = len(size), 1, len(neighbors) - 1
    is_large = count > _CACHED_VERTICES
    labels, votes = np.empty(count, neighbors.dtype), np.zeros(count, np.int32)
    held, seen = np.empty((count, 2), np.int64), np.empty(_MOST_VOTES + 1, np.int64)
    for vertex in range(count):
        labels[vertex], held[vertex, 0], held[vertex, 1] = vertex, volume[vertex], size[vertex]
        total += volume[vertex]
    for _ in range(_MOST_ROUNDS):
        moves = 0
        for vertex in range(count):
            start, stop, own = pointers[vertex], pointers[vertex + 1], labels[vertex]
            step, found = (stop - start) // _MOST_VOTES + 1, 0
            for edge in range(start, stop, step):
                if is_large:
                    prefetch(labels, neighbors[min(edge + 2 * AHEAD, last)])
                    soon = labels[neighbors[min(edge + AHEAD, last)]]
                    prefetch(votes, soon)
                    prefetch(held, soon)
                if neighbors[edge] != vertex:
                    label = seen[found] = labels[neighbors[edge]]
                    found += votes[label] == 0
                    votes[label] += step
            held[own, 0] -= volume[vertex]
            held[own, 1] -= size[vertex]
            share = volume[vertex] / total
            best, best_gain = own, votes[own] - share * held[own, 0]
            for i in range(found):
                label = seen[i]
                if votes[label] > best_gain and held[label, 1] + size[vertex] <= limit:
                    gain = votes[label] - share * held[label, 0]
                    if gain > best_gain:
                        best, best_gain = label, gain
                votes[label] = 0
            labels[vertex] = best
            held[best, 0] += volume[vertex]
            held[best, 1] += size[vertex]
            moves += best != own
        if moves <= _FEW_MOVES * count:
            break
    return labels


def cache_misses(neighbors: Tensor, far_count: int) -> tuple[int, int]:
    """How many of these reads miss the near cache, and the far one. Both evict their oldest row."""
    return _count_misses(neighbors.numpy(), far_count)


@compiled
def _count_misses(neighbors: np.ndarray, far_count: int) -> tuple[int, int]:
    evicted_at = np.zeros((far_count, 2), np.int64)
    near = far = 0
    for edge, neighbor in enumerate(neighbors):
        prefetch(evicted_at, neighbors[min(edge + AHEAD, len(neighbors) - 1)])
        if evicted_at[neighbor, 0] <= near:
            near += 1
            evicted_at[neighbor, 0] = near + NEAR_CACHE_ROWS
            if evicted_at[neighbor, 1] <= far:
                far += 1
                evicted_at[neighbor, 1] = far + FAR_CACHE_ROWS
    return near, far
