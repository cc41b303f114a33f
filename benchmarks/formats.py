"""A dataset in each library's own form, built outside the timing and once a graph."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from benchmarks.datasets import Dataset


def with_self_loops(pairs: Tensor, nodes: int) -> Tensor:
    """Exactly one for each vertex, in its place in the order of (destination, source)."""
    pairs = torch.cat([pairs[:, pairs[0] != pairs[1]], torch.arange(nodes).expand(2, -1)], dim=1)
    return pairs[:, np.argsort((pairs[1] * nodes + pairs[0]).numpy(), kind="stable")]


def edge_index(dataset: Dataset, self_loops: bool = False) -> Tensor:
    """Sorted by destination, which suits scatter and needs no permutation in a sparse matrix."""
    return with_self_loops(dataset.edge_index(), dataset.nodes) if self_loops else dataset.edge_index()


def csr_tensor(matrix: sp.csr_matrix, dtype: torch.dtype) -> Tensor:
    offsets, columns, values = map(torch.tensor, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(offsets, columns, values.to(dtype), matrix.shape)


@lru_cache(maxsize=1)
def for_fanin(dataset: Dataset, graph_as: str) -> Any:
    import fanin

    if graph_as == "edge_index":
        return dataset.edge_index()
    graph = fanin.Graph(dataset.edge_index(), num_nodes=dataset.nodes)
    return graph.optimize() if graph_as == "optimized" else graph


def dgl_graph(pairs: Tensor, nodes: int) -> Any:
    import dgl

    graph = dgl.graph(tuple(pairs.int()), num_nodes=nodes)
    graph.create_formats_()
    return graph


@lru_cache(maxsize=2)
def for_dgl(dataset: Dataset, self_loops: bool = False) -> Any:
    return dgl_graph(edge_index(dataset, self_loops), dataset.nodes)
