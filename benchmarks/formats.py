"""A dataset in each library's own form, built outside the timing and once a graph."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from benchmarks.datasets import Dataset


def edge_index(dataset: Dataset, self_loops: bool = False) -> Tensor:
    """Sorted by destination, which suits scatter and needs no permutation in a sparse matrix."""
    pairs = dataset.edge_index()
    if not self_loops:
        return pairs
    loops = torch.arange(dataset.nodes).expand(2, -1)
    pairs = torch.cat([pairs[:, pairs[0] != pairs[1]], loops], dim=1)
    return pairs[:, pairs[1].argsort(stable=True)]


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
