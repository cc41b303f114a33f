"""Cuts a graph into parts of equal work with few edges between them."""

from __future__ import annotations

import heapq
import operator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fanin.extras import require
from fanin.graph.convert import as_graph
from fanin.graph.graph import Graph

# METIS leaves parts empty, and complains on standard output, when it has only a few vertices for each.
_FEWEST_VERTICES_PER_PART = 4
_LARGEST_SHARE_OF_A_PART = 0.5


def metis_parts(graph: Graph | Tensor, parts: int, *, balance: str = "work", seed: int = 0) -> Tensor:
    """A part number in `range(parts)` for each vertex, as int64 on the graph's device.

    The direction of an edge is ignored, and a repeated edge costs as much to cut as its copies together. The
    same arguments give the same parts. With under four vertices a part, only the balance counts.
    A part may be empty where a few hubs hold most of the edges.

    Args:
        balance: what the parts have equal amounts of: "work", which is one per vertex and one per incoming
            edge, or "vertices".
    """
    graph, parts = as_graph(graph), operator.index(parts)
    if parts < 1:
        raise ValueError(f"parts must be at least 1, not {parts}")
    if balance not in ("work", "vertices"):
        raise ValueError(f"balance must be 'work' or 'vertices', not {balance!r}")
    pymetis = require("pymetis", "metis")
    weights = np.ones(graph.num_nodes, np.int64)
    if balance == "work":
        weights += graph.in_degree.cpu().numpy()
    if graph.num_nodes < _FEWEST_VERTICES_PER_PART * parts:
        owner = _heaviest_first(weights, parts)
    else:
        owner = _metis(pymetis, _undirected(graph), weights, parts, seed)
    return torch.from_numpy(owner).to(graph.device)


def _undirected(graph: Graph) -> scipy.sparse.csr_array:
    """How many edges join each pair of distinct vertices, in either direction."""
    sources, destinations = graph._ends.cpu().numpy()
    counts = scipy.sparse.csr_array(
        ((sources != destinations).astype(np.int32), (sources, destinations)), shape=graph.sizes
    )
    counts.eliminate_zeros()
    return counts + counts.T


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


def _heaviest_first(weights: np.ndarray, parts: int) -> np.ndarray:
    """Each vertex in turn joins the lightest part."""
    owner = np.empty(len(weights), np.int64)
    loads = [(0, part) for part in range(min(parts, len(weights)))]
    for vertex in np.argsort(-weights, kind="stable"):
        load, part = loads[0]
        owner[vertex] = part
        heapq.heapreplace(loads, (load + int(weights[vertex]), part))
    return owner
