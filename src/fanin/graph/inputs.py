"""Reads and checks the descriptions of edges that users hand in."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

Sizes = int | tuple[int | None, int | None] | None
_INDEX_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def is_sparse(edges: Any) -> bool:
    """Whether this is a torch sparse matrix, or torch-sparse's `SparseTensor`."""
    if isinstance(edges, Tensor):
        return edges.layout is not torch.strided
    return type(edges).__name__ == "SparseTensor"


def plain_edge_index(edge_index: Any) -> Tensor:
    if type(edge_index) is not Tensor:
        if not isinstance(edge_index, Tensor):
            hint = "; use Graph.from_scipy" if hasattr(edge_index, "tocoo") else ""
            raise TypeError(f"edge_index must be a tensor or a Graph, not {type(edge_index).__name__}{hint}")
        # PyG's EdgeIndex wraps its data.
        edge_index = edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index
    if edge_index.layout is not torch.strided:
        raise TypeError("edge_index must be dense; use Graph.from_sparse for a sparse matrix")
    if edge_index.dtype not in _INDEX_TYPES:
        raise TypeError(f"edge_index must have an integer dtype, not {edge_index.dtype}")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape (2, edges), not {tuple(edge_index.shape)}")
    if edge_index.is_meta:
        raise ValueError("edge_index is on the meta device, which holds no data")
    return edge_index


def declared_sizes(edge_index: Any) -> tuple[int, int] | None:
    """The sizes that PyG's `EdgeIndex` carries, if it has both."""
    sizes = edge_index.sparse_size() if hasattr(type(edge_index), "sparse_size") else (None,)
    return None if None in sizes else sizes  # type: ignore[return-value]


def size_pair(num_nodes: Sizes) -> tuple[int | None, int | None]:
    pair = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
    if len(pair) == 2 and type(pair[0]) is int is type(pair[1]) and not (pair[0] | pair[1]) >> 62:
        return pair[0], pair[1]
    try:
        sources, destinations = (None if size is None else operator.index(size) for size in pair)
    except (TypeError, ValueError):
        raise TypeError(f"num_nodes must be an integer or a pair of them, not {num_nodes!r}") from None
    if not all(size is None or 0 <= size < 1 << 62 for size in (sources, destinations)):
        raise ValueError(f"num_nodes must be at least 0 and below 2**62, not {num_nodes}")
    return sources, destinations


def _coo(matrix: Tensor) -> Tensor:
    # Coalescing merges duplicate edges, but torch differentiates only the values of a coalesced matrix.
    return matrix.coalesce() if matrix.requires_grad else matrix


def sparse_parts(adj_t: Any) -> tuple[tuple[Any, ...], tuple[Tensor, ...]]:
    """What fixes a sparse matrix's structure: (layout, sources, destinations) and its index arrays."""
    if not isinstance(adj_t, Tensor):
        return (torch.sparse_csr, adj_t.size(1), adj_t.size(0)), adj_t.csr()[:2]
    if adj_t.dim() != 2 or adj_t.dense_dim():
        raise ValueError(f"a sparse graph must be a matrix of scalars, not of shape {tuple(adj_t.shape)}")
    kind = (adj_t.layout, adj_t.shape[1], adj_t.shape[0])
    if adj_t.layout is torch.sparse_csr:
        return kind, (adj_t.crow_indices(), adj_t.col_indices())
    if adj_t.layout is torch.sparse_csc:
        return kind, (adj_t.ccol_indices(), adj_t.row_indices())
    if adj_t.layout is torch.sparse_coo:
        return kind, (_coo(adj_t)._indices(),)
    raise TypeError(f"a sparse graph must have the COO, CSR or CSC layout, not {adj_t.layout}")


def sparse_edge_index(adj_t: Any) -> tuple[Tensor, tuple[int, int]]:
    (layout, sources, destinations), arrays = sparse_parts(adj_t)
    if layout is torch.sparse_coo:
        return arrays[0].flip(0), (sources, destinations)
    pointers, indices = arrays
    counts = pointers.diff()
    rows = destinations if layout is torch.sparse_csr else sources
    # torch does not check these when it builds a sparse tensor.
    if len(pointers) != rows + 1 or pointers[0] != 0 or pointers[-1] != len(indices) or (counts < 0).any():
        raise ValueError(
            f"the sparse matrix's index pointers must rise from 0 to {len(indices)} in {rows} steps"
        )
    expanded = torch.repeat_interleave(counts, output_size=len(indices))
    ends = (indices, expanded) if layout is torch.sparse_csr else (expanded, indices)
    return torch.stack(ends), (sources, destinations)


def edge_values(edges: Any) -> Tensor | None:
    """A sparse matrix's values, in the order of its graph's edges. Other graphs have none."""
    if not is_sparse(edges):
        return None
    if not isinstance(edges, Tensor):
        return edges.storage.value()
    if edges.layout is torch.sparse_coo and not edges.requires_grad:
        return edges._values()
    return _coo(edges).values() if edges.layout is torch.sparse_coo else edges.values()
