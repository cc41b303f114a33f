"""Cuts a graph into parts of equal work with few edges between them."""

from __future__ import annotations

import functools
import itertools
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fanin.extras import require
from fanin.graph.convert import as_graph
from fanin.graph.graph import Graph
from fanin.graph.partition_balance import giants, heaviest_first, rebalanced

METHODS = ("block", "metis", "hypergraph")
# Each partitioner's module, and the extra that installs it.
_LIBRARIES = {"metis": ("pymetis", "metis"), "hypergraph": ("mtkahypar", "hypergraph")}
# METIS leaves parts empty, and complains on standard output, when it has only a few vertices for each.
FEWEST_VERTICES_PER_PART = 4
_LARGEST_SHARE_OF_A_PART = 0.5
# Mt-KaHyPar spends all the imbalance that it is given, and every rank waits for the heaviest.
_HYPERGRAPH_IMBALANCE = 0.01
# Its sums of weights have 32 bits.
_LARGEST_TOTAL_WEIGHT = 1 << 30


def partition(graph: Graph | Tensor, parts: int, method: str = "metis", *, seed: int = 0) -> Tensor:
    """A part number in `range(parts)` for each vertex, as int64 on the graph's device.

    A part's work is one for each of its vertices and one for each edge that ends there. No part has over 3%
    more than the mean, where the degrees allow. A vertex with a whole part's work gets a part to itself.
    The same arguments give the same parts, on any number of threads.

    Args:
        method: "block" gives runs of consecutive ids. "metis" cuts few edges. "hypergraph" is slower, and
            minimises what ranks send: the number of other parts that each vertex has an edge into.
    """
    graph, parts = as_graph(graph), _checked_count(parts)
    library = partitioner(method)
    weights = graph.in_degree.cpu().numpy() + 1
    owner = np.zeros(graph.num_nodes, np.int64)
    if graph.num_nodes <= parts:
        return torch.arange(graph.num_nodes, device=graph.device)
    alone = giants(weights, parts)
    parts -= len(alone)
    owner[alone] = parts + np.arange(len(alone))
    if parts > 1:
        counts, rest = _directed(graph), np.delete(np.arange(graph.num_nodes), alone)
        # A giant's edges to the others still count, since its row goes to each part that they reach.
        reach = counts[np.append(rest, alone)][:, rest] if len(alone) else counts
        counts, weights = reach[: len(rest)], weights[rest]
        neighbors = counts + counts.T
        if method == "hypergraph":
            found = _hypergraph(library, reach, weights, parts, seed)
        elif method == "metis" and len(rest) >= FEWEST_VERTICES_PER_PART * parts:
            found = _metis(library, neighbors, weights, parts, seed)
        else:
            found = ((np.cumsum(weights) - weights / 2) * (parts / weights.sum())).astype(np.int64)
        owner[rest] = rebalanced(found, weights, parts, neighbors)
    return torch.from_numpy(owner).to(graph.device)


def partitioner(method: str) -> Any:
    """The module that a method needs, if any. Fails if the method is unknown or not installed."""
    if method not in METHODS:
        raise ValueError(f"the method must be one of {', '.join(METHODS)}, not {method!r}")
    return require(*_LIBRARIES[method]) if method in _LIBRARIES else None


def metis_parts(graph: Graph | Tensor, parts: int, *, balance: str = "work", seed: int = 0) -> Tensor:
    """A part number in `range(parts)` for each vertex, as int64 on the graph's device.

    The direction of an edge is ignored, and a repeated edge costs as much to cut as its copies together. The
    same arguments give the same parts. With under four vertices a part, only the balance counts.
    A part may be empty where a few hubs hold most of the edges.

    Args:
        balance: what the parts have equal amounts of: "work", which is one per vertex and one per incoming
            edge, or "vertices".
    """
    graph, parts = as_graph(graph), _checked_count(parts)
    if balance not in ("work", "vertices"):
        raise ValueError(f"balance must be 'work' or 'vertices', not {balance!r}")
    pymetis = partitioner("metis")
    weights = np.ones(graph.num_nodes, np.int64)
    if balance == "work":
        weights += graph.in_degree.cpu().numpy()
    if graph.num_nodes < FEWEST_VERTICES_PER_PART * parts:
        owner = heaviest_first(weights, parts)
    else:
        counts = _directed(graph)
        owner = _metis(pymetis, counts + counts.T, weights, parts, seed)
    return torch.from_numpy(owner).to(graph.device)


def _checked_count(parts: int) -> int:
    if (parts := operator.index(parts)) < 1:
        raise ValueError(f"parts must be at least 1, not {parts}")
    return parts


def _directed(graph: Graph) -> scipy.sparse.csr_array:
    """How many edges lead from each vertex to each other one."""
    sources, destinations = graph._ends.cpu().numpy()
    counts = scipy.sparse.csr_array(
        ((sources != destinations).astype(np.int32), (sources, destinations)), shape=graph.sizes
    )
    counts.eliminate_zeros()
    return counts


def _metis(pymetis: Any, counts: scipy.sparse.csr_array, weights: np.ndarray, parts: int, seed: int) -> Any:
    index = pymetis.zero_copy_dtype()
    _, owner = pymetis.part_graph(
        parts,
        pymetis.CSRAdjacency(counts.indptr.astype(index), counts.indices.astype(index)),
        vweights=_capped(weights, parts).astype(index),
        eweights=counts.data.astype(index),
        options=pymetis.Options(seed=seed % (1 << 31)),
    )
    return np.array(owner, np.int64)


def _capped(weights: np.ndarray, parts: int) -> np.ndarray:
    """No vertex outweighs a part, which would make METIS leave others empty."""
    while weights.max() > (cap := max(1, int(weights.sum() / parts * _LARGEST_SHARE_OF_A_PART))):
        weights = np.minimum(weights, cap)
    return weights


@functools.cache
def _started(mtkahypar: Any) -> Any:
    """Its threads can be started only once in a process."""
    # The thread that starts them spreads its memory over all NUMA nodes for good, so it must not be this one.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(mtkahypar.initialize, torch.get_num_threads(), print_warnings=False).result()


def _hypergraph(
    mtkahypar: Any, reach: scipy.sparse.csr_array, weights: np.ndarray, parts: int, seed: int
) -> np.ndarray:
    """A vertex and those that it has an edge into form a net, which costs one for each further part."""
    pins = reach + scipy.sparse.eye(*reach.shape, dtype=reach.dtype, format="csr")
    pins = pins[np.diff(pins.indptr) > 1]
    # The deterministic presets ignore the library's seed, so the seed renames the vertices instead.
    names = np.roll(np.arange(len(weights)), seed % len(weights))
    ids, ends = names[pins.indices], pins.indptr.tolist()
    nets = [ids[start:stop] for start, stop in itertools.pairwise(ends)]
    scaled = np.empty_like(weights)
    scaled[names] = -(-weights // (1 + weights.sum() // _LARGEST_TOTAL_WEIGHT))

    library = _started(mtkahypar)
    context = library.context_from_preset(mtkahypar.PresetType.DETERMINISTIC)
    context.set_partitioning_parameters(parts, _HYPERGRAPH_IMBALANCE, mtkahypar.Objective.KM1)
    context.logging = False
    hypergraph = library.create_hypergraph(context, len(names), len(nets), nets, scaled, [1] * len(nets))
    del nets
    return np.array(hypergraph.partition(context).get_partition(), np.int64)[names]
