"""The order in which a GPU takes one side's rows, and the pieces of its hubs. Built once for a graph."""

from __future__ import annotations

import torch
from torch import Tensor

from fanin.graph.rows import Hubs, Rows

# The rows that share a program should be equally long, but rows with near ids often share neighbours. So
# short rows are sorted by length only within a window of ids. Long ones all go first, so that none ends last.
_WINDOW, _LONGEST_SHORT_ROW = 2048, 64
# A row's turns run one after another. It is a hub once it would take a good part of the whole kernel's time.
_SMALLEST_HUB, _LARGEST_PLAIN_ROW, _EDGES_PER_HUB_EDGE = 128, 1024, 1 << 14


class Jobs:
    def __init__(self, rows: Rows, hub_degree: int | None) -> None:
        if hub_degree is None:
            hub_degree = min(max(rows.num_edges // _EDGES_PER_HUB_EDGE, _SMALLEST_HUB), _LARGEST_PLAIN_ROW)
        pointers = rows.pointers
        degree = pointers.diff().long()
        window = torch.arange(rows.count, device=pointers.device) // _WINDOW + 1
        rank = torch.where(degree > _LONGEST_SHORT_ROW, 0, window * (_LONGEST_SHORT_ROW + 1)) - degree

        def piece_length(edges: Tensor) -> Tensor:
            # Every piece merges the results of all, so there should be no more pieces than edges in one.
            return edges.double().sqrt().long().clamp(min=-(-hub_degree // 2))

        hubs = rows.cut(hub_degree, piece_length)
        self.hubs = hubs and Hubs(hubs.pieces.to(pointers.dtype), hubs.rows.to(pointers.dtype))
        order = rank.argsort(stable=True)
        if hubs:
            order = order[degree[order] <= hub_degree]
        # A line of (row, start, stop) for each row that is not a hub.
        vertices = order.to(pointers.dtype) if rows.vertices is None else rows.vertices[order]
        self.rows = torch.stack([vertices, pointers[order], pointers[order + 1]], 1)
        self.are_short = rows.num_edges <= 4 * rows.count
