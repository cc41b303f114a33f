"""The array of a graph's edges: two contiguous rows of the narrowest indices, all within its sizes."""

from __future__ import annotations

import torch
from torch import Tensor

from fanin.graph.inputs import Sizes, size_pair
from fanin.graph.scans import copy_if_in_range, has_loops, is_scannable
from fanin.native import memory

_SIDES = ("source", "destination")
# Fewer edges stay in the cache between torch's two passes, and are not worth compiling one for.
_MANY_EDGES = 1 << 15


def index_dtype(sizes: tuple[int, int], num_edges: int) -> torch.dtype:
    return torch.int32 if max(*sizes, num_edges) < 1 << 31 else torch.int64


def copied(edge_index: Tensor, sizes: tuple[int, int]) -> Tensor:
    dtype = index_dtype(sizes, edge_index.shape[1])
    if edge_index.is_cpu and edge_index.nbytes >= memory.SMALLEST_POOLED:
        return memory.empty(tuple(edge_index.shape), dtype).copy_(edge_index)
    return edge_index.to(dtype, copy=True, memory_format=torch.contiguous_format)


def checked_copy(edge_index: Tensor, num_nodes: Sizes) -> tuple[Tensor, tuple[int, int]]:
    """`copied` and `checked_sizes`, in one pass if the sizes are given."""
    edges = edge_index.shape[1]
    if edges >= _MANY_EDGES and is_scannable(edge_index):
        sources, destinations = size_pair(num_nodes)
        if sources is not None and destinations is not None:
            sizes = sources, destinations
            if copy_if_in_range(
                edge_index, sizes, out := memory.empty((2, edges), index_dtype(sizes, edges))
            ):
                return out, sizes
    sizes = checked_sizes(edge_index, num_nodes)
    return copied(edge_index, sizes), sizes


def checked_sizes(edge_index: Tensor, num_nodes: Sizes) -> tuple[int, int]:
    """The numbers of sources and destinations, once every index is known to lie within them."""
    sources, destinations = size_pair(num_nodes)
    if sources == destinations and sources and edge_index.shape[1] and edge_index.is_cpu:
        lowest, highest = torch.aminmax(edge_index)
        if lowest.item() >= 0 and highest.item() < sources:
            return sources, sources
    lows, highs = [0, 0], [-1, -1]
    if edge_index.shape[1]:
        lows, highs = edge_index.amin(1).tolist(), edge_index.amax(1).tolist()
    if num_nodes is None:
        num_nodes = max(*highs, -1) + 1
    sizes = [
        max(high + 1, 0) if n is None else n for n, high in zip(size_pair(num_nodes), highs, strict=True)
    ]
    for side, name in enumerate(_SIDES):
        if lows[side] < 0 or highs[side] >= sizes[side]:
            index = lows[side] if lows[side] < 0 else highs[side]
            edge = int((edge_index[side] == index).nonzero()[0])
            raise IndexError(
                f"edge_index: edge {edge} has {name} {index}, out of range for {sizes[side]} {name} vertices "
                "(num_nodes, or the rows of the features)"
            )
    return sizes[0], sizes[1]


def non_loop_positions(ends: Tensor) -> Tensor | None:
    """Of the edges that are not self-loops, or None if that is all of them."""
    return torch.ne(*ends).nonzero().view(-1) if has_loops(ends) else None


def edges_at(ends: Tensor, positions: Tensor) -> Tensor:
    """`ends[:, positions]`, several times as fast."""
    return ends.gather(1, positions.expand(2, -1))
