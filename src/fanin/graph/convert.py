"""Converts an `edge_index` or sparse matrix once, and reuses the graph while the contents are the same.

A tensor's version counter misses edits through NumPy or `.data`, so the contents are compared every time.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fanin.graph.graph import Graph
from fanin.graph.inputs import Sizes, declared_sizes, is_sparse, plain_edge_index, size_pair, sparse_parts
from fanin.graph.scans import same_values

# Some code builds an equal tensor for every call, so the latest few graphs outlive theirs.
_RECENT_GRAPHS, _RECENT_EDGES = 4, 1 << 22
_GRAPHS_PER_TENSOR = 4
_FEW_EDGES = 1 << 12


class _Converted(NamedTuple):
    kind: Hashable
    arrays: tuple[Tensor, ...]
    graph: Graph


_by_identity: dict[int, tuple[weakref.ref[Any], tuple[_Converted, ...]]] = {}
_recent: tuple[_Converted, ...] = ()


def as_graph(edges: Any, num_nodes: Sizes = None) -> Graph:
    """The graph of a `Graph`, an `edge_index` or a sparse `adj_t`, which must have `num_nodes` if given."""
    if isinstance(edges, Graph):
        graph = edges
    elif is_sparse(edges):
        graph = _find_or_convert(edges, *sparse_parts(edges), lambda: Graph.from_sparse(edges))
    else:
        sizes = declared_sizes(edges) if num_nodes is None else size_pair(num_nodes)
        plain = plain_edge_index(edges)
        return _find_or_convert(edges, *_identified(plain, sizes), lambda: Graph(plain, sizes))
    if num_nodes is not None and num_nodes != graph.sizes:
        for name, size, own in zip(("source", "destination"), size_pair(num_nodes), graph.sizes, strict=True):
            if size not in (None, own):
                raise ValueError(f"the graph has {own} {name} vertices, but {size} rows were given for them")
    return graph


def edge_index_of(graph: Graph) -> Tensor:
    """`graph.edge_index`, which `as_graph` turns back into `graph` itself while it is unchanged."""
    edge_index = graph.edge_index
    _remember(edge_index, (_Converted(*_identified(graph._ends, graph.sizes), graph),))
    return edge_index


def _identified(edge_index: Tensor, sizes: Sizes) -> tuple[Hashable, tuple[Tensor, ...]]:
    """What to compare. A copy of a few edges' bytes is quicker to compare than a kernel is to start."""
    if edge_index.shape[1] <= _FEW_EDGES and edge_index.is_cpu:
        return (sizes, edge_index.numpy(force=True).astype(np.int64, copy=False).tobytes()), ()
    return sizes, (edge_index,)


def _find_or_convert(
    edges: Any, kind: Any, arrays: tuple[Tensor, ...], convert: Callable[[], Graph]
) -> Graph:
    global _recent
    _, known = _by_identity.get(id(edges), (None, ()))
    if (found := _matching(known, kind, arrays)) is not None:
        return found.graph
    if (found := _matching(_recent, kind, arrays)) is None:
        graph = convert()
        if arrays:
            arrays = tuple(x.contiguous().clone() for x in arrays) if is_sparse(edges) else (graph._ends,)
        found = _Converted(kind, arrays, graph)
        if graph.num_edges <= _RECENT_EDGES:
            _recent = (found, *_recent[: _RECENT_GRAPHS - 1])
    others = [other for other in known if other.kind != kind]
    _remember(edges, (found, *others[: _GRAPHS_PER_TENSOR - 1]))
    return found.graph


def _matching(candidates: tuple[_Converted, ...], kind: Any, arrays: tuple[Tensor, ...]) -> _Converted | None:
    for candidate in candidates:
        if candidate.kind == kind and all(map(same_values, arrays, candidate.arrays)):
            return candidate
    return None


def _remember(edges: Any, converted: tuple[_Converted, ...]) -> None:
    """Until `edges` dies, after which its id may be another tensor's."""
    key = id(edges)
    _by_identity[key] = weakref.ref(edges, functools.partial(_by_identity.pop, key)), converted


def forget_recent() -> None:
    global _recent
    _recent = ()
