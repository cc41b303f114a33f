"""One direction of a graph as compressed sparse rows, with its hubs cut into pieces."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fanin.graph.sorting import grouped, sort_by_key
from fanin.lazy import lazy

_SMALLEST_HUB, _LARGEST_PLAIN_ROW = 1 << 13, (1 << 16) - 1
_PIECES_PER_HUB = 256


def hub_degree(num_edges: int) -> int:
    """From the graph alone, so that sums are ordered alike on any number of threads."""
    return min(max(_SMALLEST_HUB, num_edges // 128), _LARGEST_PLAIN_ROW)


def inverse(order: Tensor) -> Tensor:
    """Where each number is in a permutation."""
    position = torch.empty_like(order)
    position[order] = torch.arange(len(order), dtype=order.dtype, device=order.device)
    return position


@dataclass(frozen=True)
class Hubs:
    """Rows too long for one thread. Each table line is (vertex, start, stop, first piece, pieces)."""

    pieces: Tensor
    rows: Tensor


class Rows:
    """The edges grouped by one endpoint, in the caller's order within each row.

    Row `i` is that of vertex `i`, or of `vertices[i]` if those are given. In place of the degrees, the number
    of vertices will do: sorting then counts them on its way.
    """

    def __init__(
        self,
        near: Tensor,
        far: Tensor,
        degree: Tensor | int,
        is_sorted: bool = False,
        vertices: Tensor | None = None,
    ) -> None:
        if vertices is not None:
            near = inverse(vertices).index_select(0, near)
            degree = degree[vertices] if isinstance(degree, Tensor) else degree
        self._near, self._is_sorted, self.vertices = near, is_sorted, vertices
        self.neighbors, self.degree, self.pointers, self.longest = grouped(near, degree, far, is_sorted)
        self.count, self.num_edges = self.degree.shape[0], near.shape[0]
        self.hub_degree = hub_degree(self.num_edges)

    @lazy
    def edge_ids(self) -> Tensor:
        """Each edge's position in the caller's order."""
        return sort_by_key(self._near, self.degree, None, self._is_sorted)

    def positions_in(self, other: Rows) -> Tensor:
        """Each edge's position in the other direction's order."""
        position = inverse(sort_by_key(other._near, other.degree, None, other._is_sorted))
        return sort_by_key(self._near, self.degree, position, self._is_sorted)

    @lazy
    def hubs(self) -> Hubs | None:
        """As a CPU's threads share them."""
        return self.cut(
            self.hub_degree, lambda edges: (-(-edges // _PIECES_PER_HUB)).clamp(min=_SMALLEST_HUB // 2)
        )

    def cut(self, hub_degree: int, piece_length: Callable[[Tensor], Tensor]) -> Hubs | None:
        """The rows longer than `hub_degree`, each in pieces of a length that depends on its own."""
        if self.longest <= hub_degree:
            return None
        rows = (self.degree > hub_degree).nonzero().flatten()
        start, stop = self.pointers[rows].long(), self.pointers[rows + 1].long()
        length = piece_length(stop - start)
        count = -((start - stop) // length)
        first = count.cumsum(0) - count
        vertices = rows if self.vertices is None else self.vertices[rows].long()
        hubs, owner = torch.stack([vertices, start, start, first, count], 1), torch.repeat_interleave(count)
        pieces = hubs[owner]
        pieces[:, 1] += (torch.arange(len(owner), device=owner.device) - first[owner]) * length[owner]
        pieces[:, 2] = torch.minimum(pieces[:, 1] + length[owner], stop[owner])
        return Hubs(pieces, hubs)
