"""One direction of a graph as compressed sparse rows, with its hubs cut into pieces."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from fanin.graph.sorting import sort_by_key

_SMALLEST_HUB, _LARGEST_PLAIN_ROW = 1 << 13, 1 << 16
_PIECES_PER_HUB = 256


@dataclass(frozen=True)
class Hubs:
    """Rows too long for one thread. Each table line is (row, start, stop, first piece, pieces)."""

    pieces: Tensor
    rows: Tensor


class Rows:
    """The edges grouped by one endpoint, in the caller's order within each row."""

    def __init__(self, near: Tensor, far: Tensor, degree: Tensor) -> None:
        self._near, self._degree = near, degree
        self.count, self.num_edges = len(degree), len(near)
        self.pointers = degree.new_zeros(self.count + 1)
        torch.cumsum(degree, 0, dtype=degree.dtype, out=self.pointers[1:])
        self.neighbors = sort_by_key(near, self.pointers, far)
        self.longest = int(degree.max()) if self.count else 0
        # From the graph alone, so that sums are ordered alike on any number of threads.
        self.hub_degree = min(max(_SMALLEST_HUB, self.num_edges // 128), _LARGEST_PLAIN_ROW)

    @cached_property
    def edge_ids(self) -> Tensor:
        """Each edge's position in the caller's order."""
        return sort_by_key(self._near, self.pointers, None)

    def positions_in(self, other: Rows) -> Tensor:
        """Each edge's position in the other direction's order."""
        order = sort_by_key(other._near, other.pointers, None)
        position = torch.empty_like(order)
        position[order] = torch.arange(len(order), dtype=order.dtype, device=order.device)
        return sort_by_key(self._near, self.pointers, position)

    @cached_property
    def hubs(self) -> Hubs | None:
        if self.longest <= self.hub_degree:
            return None
        hubs = (self._degree > self.hub_degree).nonzero().flatten()
        pieces: list[tuple[int, ...]] = []
        rows = []
        for row, start, stop in torch.stack([hubs, self.pointers[hubs], self.pointers[hubs + 1]], 1).tolist():
            length = max(_SMALLEST_HUB // 2, -(-(stop - start) // _PIECES_PER_HUB))
            cuts = range(start, stop, length)
            span = (len(pieces), len(cuts))
            rows.append((row, start, start, *span))
            pieces += [(row, cut, min(cut + length, stop), *span) for cut in cuts]
        return Hubs(hubs.new_tensor(pieces), hubs.new_tensor(rows))
