"""Global pooling: an aggregation along edges from each vertex to the graph that it belongs to."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from fanin.aggregation import aggregate
from fanin.graph import as_graph

# Below this many values, torch's scatter finishes a sum before a graph is built and a kernel launched.
SMALL_SUM = 1 << 21

_PYG = {"sum": pyg.global_add_pool, "mean": pyg.global_mean_pool, "max": pyg.global_max_pool}


def global_add_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The sum of the rows of each graph: `(vertices, features)` to `(graphs, features)`.

    `batch` holds each vertex's graph, and None means that there is one. Passing `size`, the number of
    graphs, keeps empty graphs at the end.
    """
    return _pool(x, batch, size, "sum")


def global_mean_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The mean of the rows of each graph; see `global_add_pool`."""
    return _pool(x, batch, size, "mean")


def global_max_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The maximum of the rows of each graph; see `global_add_pool`."""
    return _pool(x, batch, size, "max")


def _pool(x: Tensor, batch: Tensor | None, size: int | None, reduce: str) -> Tensor:
    if batch is None:
        return _PYG[reduce](x, batch, size)
    axis = max(x.dim() - 2, 0)
    rows = x.shape[axis]
    if batch.shape != (rows,):
        raise ValueError(f"batch has shape {tuple(batch.shape)} for {rows} vertices")
    is_small_sum = reduce != "max" and x.is_cpu and x.dtype.itemsize >= 4 and x.numel() < SMALL_SUM
    if is_small_sum or not x.is_floating_point():
        return _PYG[reduce](x, batch, size)
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(_pool)(x, batch, size, reduce)
    if size is None:
        size = int(batch.max()) + 1 if rows else 0
    graph = as_graph(torch.stack([torch.arange(rows, device=batch.device), batch]), (rows, size))
    return aggregate(graph, x.movedim(axis, 0), reduce).movedim(0, axis)
