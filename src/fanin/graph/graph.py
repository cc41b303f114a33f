"""The immutable graph that every program runs on."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fanin.graph import sorting
from fanin.graph.inputs import (
    Sizes,
    checked_sizes,
    declared_sizes,
    is_sparse,
    plain_edge_index,
    sparse_edge_index,
)
from fanin.graph.rows import Rows
from fanin.native import memory

T = TypeVar("T")

# An edge's two sides, numbered as the rows of an `edge_index`.
SOURCE, DESTINATION = 0, 1


class Graph:
    """Directed edges from sources to destinations, checked once and never changed.

    Args:
        edge_index: integers of shape (2, edges): sources above destinations. It is copied.
        num_nodes: the number of vertices, or (sources, destinations) for a bipartite graph. By default,
            one more than the largest index.
    """

    __slots__ = ("__weakref__", "_derived", "_ends", "_sizes")

    def __init__(self, edge_index: Tensor, num_nodes: Sizes = None) -> None:
        plain = plain_edge_index(edge_index)
        self._adopt(
            plain, checked_sizes(plain, declared_sizes(edge_index) if num_nodes is None else num_nodes)
        )

    def _adopt(self, edge_index: Tensor, sizes: tuple[int, int]) -> Graph:
        dtype = torch.int32 if max(*sizes, edge_index.shape[1]) < 1 << 31 else torch.int64
        shape = tuple(edge_index.shape)
        with torch.inference_mode(False):
            ends = (
                memory.empty(shape, dtype) if edge_index.is_cpu else edge_index.new_empty(shape, dtype=dtype)
            )
            self._ends = ends.copy_(edge_index)
        self._sizes = sizes
        self._derived: dict[Hashable, Any] = {}
        return self

    @staticmethod
    def _trusted(edge_index: Tensor, sizes: tuple[int, int]) -> Graph:
        return object.__new__(Graph)._adopt(edge_index, sizes)

    @staticmethod
    def from_scipy(matrix: Any) -> Graph:
        """One edge per stored entry, row = source, in the order of `matrix.tocoo()`. Values are not kept."""
        if not hasattr(matrix, "tocoo") or matrix.ndim != 2:
            raise TypeError(f"expected a two-dimensional SciPy sparse matrix, not {type(matrix).__name__}")
        entries = matrix.tocoo()
        return Graph(torch.from_numpy(np.stack([entries.row, entries.col])), tuple(matrix.shape))

    @staticmethod
    def from_sparse(adj_t: Any) -> Graph:
        """One edge per stored entry of a torch sparse matrix, row = destination. Values are not kept."""
        if not is_sparse(adj_t):
            raise TypeError(f"expected a torch sparse matrix, not a dense {type(adj_t).__name__}")
        return Graph(*sparse_edge_index(adj_t))

    @property
    def sizes(self) -> tuple[int, int]:
        """(sources, destinations)"""
        return self._sizes

    @property
    def num_sources(self) -> int:
        return self._sizes[SOURCE]

    @property
    def num_destinations(self) -> int:
        return self._sizes[DESTINATION]

    @property
    def num_nodes(self) -> int:
        if self._sizes[SOURCE] != self._sizes[DESTINATION]:
            raise ValueError(f"this needs one set of vertices, but the graph is bipartite: {self!r}")
        return self._sizes[SOURCE]

    @property
    def num_edges(self) -> int:
        return self._ends.shape[1]

    @property
    def device(self) -> torch.device:
        return self._ends.device

    @property
    def edge_index(self) -> Tensor:
        """A copy of the edges, as int64."""
        return self._ends.to(torch.int64, copy=True)

    @property
    def in_degree(self) -> Tensor:
        return self._degree(DESTINATION).to(torch.int64, copy=True)

    @property
    def out_degree(self) -> Tensor:
        return self._degree(SOURCE).to(torch.int64, copy=True)

    def to(self, device: torch.device | str | int) -> Graph:
        """The same edges on another device, where their rows are then built. Keep it: each call copies."""
        ends = self._ends.to(device)
        if ends.is_meta:
            raise ValueError("a graph cannot move to the meta device, which holds no data")
        return self if ends is self._ends else Graph._trusted(ends, self._sizes)

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, remembered with the graph. It must depend on the graph and the key alone."""
        if key not in self._derived:
            # An inference tensor could not be used for training later.
            with torch.inference_mode(False):
                # The first to finish wins: another thread's kernel may already hold its arrays' addresses.
                self._derived.setdefault(key, build())
        return self._derived[key]

    def reversed(self) -> Graph:
        """Every edge turned round, in the same order."""
        return self.derived("reversed", lambda: Graph._trusted(self._ends.flip(0), self._sizes[::-1]))

    @property
    def non_loop_edges(self) -> Tensor | None:
        """The positions of the edges that are not self-loops, or None if that is all of them."""
        kept = self._non_loop_edges()
        return None if kept is None else kept.clone()

    def without_self_loops(self) -> Graph:
        kept = self._non_loop_edges()
        if kept is None:
            return self
        return self.derived("no loops", lambda: Graph._trusted(self._ends[:, kept], self._sizes))

    def with_self_loops(self) -> Graph:
        """The edges that are not loops, then one loop for each vertex that is on both sides."""

        def build() -> Graph:
            kept = self._non_loop_edges()
            loops = torch.arange(min(self._sizes), dtype=self._ends.dtype, device=self.device).expand(2, -1)
            others = self._ends if kept is None else self._ends[:, kept]
            return Graph._trusted(torch.cat([others, loops], 1), self._sizes)

        return self.derived("loops", build)

    def __repr__(self) -> str:
        sources, destinations = self._sizes
        nodes = sources if sources == destinations else self._sizes
        return f"Graph(num_nodes={nodes}, num_edges={self.num_edges})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, so that what is read back is checked again.
        return Graph, (self._ends, self._sizes)

    def __deepcopy__(self, memo: Any) -> Graph:
        return self

    # Kernels trust the arrays below, so they are handed only to Fanin's own code.

    def _non_loop_edges(self) -> Tensor | None:
        def build() -> Tensor | None:
            kept = self._ends[SOURCE] != self._ends[DESTINATION]
            return None if kept.all() else kept.nonzero().flatten()

        return self.derived("non-loop edges", build)

    def _degree(self, side: int) -> Tensor:
        return self.derived(("degree", side), lambda: sorting.count(self._ends[side], self._sizes[side]))

    def _covers(self, side: int) -> bool:
        """Whether every vertex on this side has an edge."""
        return self.derived(("covers", side), lambda: bool(self._degree(side).all()))

    def _rows(self, side: int) -> Rows:
        return self.derived(
            ("rows", side), lambda: Rows(self._ends[side], self._ends[1 - side], self._degree(side))
        )

    def _destination_positions(self) -> Tensor:
        """Where each edge of the source-major order lies in the destination-major order."""
        return self.derived("positions", lambda: self._rows(SOURCE).positions_in(self._rows(DESTINATION)))
