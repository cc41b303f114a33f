"""The immutable graph that every program runs on."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fanin.graph import sorting
from fanin.graph.ends import checked_copy, copied, edges_at, non_loop_positions
from fanin.graph.inputs import Sizes, declared_sizes, is_sparse, plain_edge_index, sparse_edge_index
from fanin.graph.layout import Layout, Options
from fanin.graph.rows import Rows, inverse

T = TypeVar("T")

# An edge's two sides, numbered as the rows of an `edge_index`.
SOURCE, DESTINATION = 0, 1


def _lasting(build: Callable[..., T], *arguments: Any) -> T:
    """`build(*arguments)` outside inference mode, whose tensors could not be used for training later."""
    if not torch.is_inference_mode_enabled():
        return build(*arguments)
    with torch.inference_mode(False):
        return build(*arguments)


class Graph:
    """Directed edges from sources to destinations, checked once and never changed.

    Args:
        edge_index: integers of shape (2, edges): sources above destinations. It is copied.
        num_nodes: the number of vertices, or (sources, destinations) for a bipartite graph. By default,
            one more than the largest index.
    """

    __slots__ = ("__weakref__", "_derived", "_ends", "_layout", "_sizes")

    def __init__(self, edge_index: Tensor, num_nodes: Sizes = None) -> None:
        plain = plain_edge_index(edge_index)
        sizes = declared_sizes(edge_index) if num_nodes is None else num_nodes
        self._hold(*_lasting(checked_copy, plain, sizes))

    def _hold(self, ends: Tensor, sizes: tuple[int, int], layout: Layout | None = None) -> Graph:
        self._ends, self._sizes, self._layout = ends, sizes, layout
        self._derived: dict[Hashable, Any] = {}
        return self

    @staticmethod
    def _trusted(edge_index: Tensor, sizes: tuple[int, int]) -> Graph:
        """A graph of a copy of these edges, which are not checked."""
        return Graph._sharing(_lasting(copied, edge_index, sizes), sizes, None)

    @staticmethod
    def _sharing(ends: Tensor, sizes: tuple[int, int], layout: Layout | None) -> Graph:
        """A graph of these very edges, which must be as `copied` makes them."""
        return object.__new__(Graph)._hold(ends, sizes, layout)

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
        return self if ends is self._ends else Graph._trusted(ends, self._sizes)._with(self._layout)

    def optimize(self, *, order: str = "auto", compression: str = "auto", alpha: int = 4) -> Graph:
        """The same graph, stored so that programs move fewer bytes; or this one, if nothing would be gained.

        Vertex ids and the order of the edges stay. "auto" decides from counts, so it always decides alike.

        Args:
            order: in which the rows are visited: "auto", "ids", "communities" or "metis".
            compression: of neighbour sums: "auto", "none", "sums" (shared partial sums, which only add) or
                "tree" (CBM, which subtracts too and is less accurate, so "auto" never takes it).
            alpha: a partial sum, or a parent in the tree, must save more than this many entries.
        """
        options = Options(order, compression, alpha).checked()
        # A sampled graph means more than its edges, which is all that the result would keep.
        if type(self) is not Graph or (self._layout is not None and self._layout.options == options):
            return self
        from fanin.graph.optimizer.choice import choose_layout

        with torch.inference_mode(False):
            return self._with(choose_layout(self._plain_on_cpu(), options))

    def relabeled(self) -> tuple[Graph, Tensor]:
        """The graph with its vertices numbered in the order that `optimize` chose, and their old ids.

        Its features are `x[old_ids]`, which are then read and written in sequence. Edges keep their order.
        """
        count, layout = self.num_nodes, self._layout
        if layout is None or layout.orders is None:
            return self, torch.arange(count, device=self.device)
        new_id = inverse(layout.orders[DESTINATION])
        ends = new_id.to(self.device).index_select(0, self._ends.flatten()).view_as(self._ends)
        graph = Graph._trusted(ends, self._sizes)._with(layout.relabeled(new_id))
        return graph, layout.orders[DESTINATION].to(self.device, torch.int64, copy=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the edges and what `optimize` made of them. The file appears whole or not at all."""
        from fanin.graph import files

        files.save(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str], *, mmap: bool = True) -> Graph:
        """A saved graph, on the CPU. A damaged file is a `ValueError`.

        While a mapped file is in use it may be deleted, or replaced by `save`, but not written to in place.
        """
        from fanin.graph import files

        return files.load(path, mmap)

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, remembered with the graph. It must depend on the graph and the key alone."""
        if key not in self._derived:
            # The first to finish wins: another thread's kernel may already hold its arrays' addresses.
            self._derived.setdefault(key, _lasting(build))
        return self._derived[key]

    def reversed(self) -> Graph:
        """Every edge turned round, in the same order."""

        def build() -> Graph:
            graph = Graph._trusted(self._ends.flip(0), self._sizes[::-1])
            return graph._with(self._layout and self._layout.reversed())

        return self.derived("reversed", build)

    def for_reversed(self, edge_values: Tensor) -> Tensor:
        """A tensor with a row for each edge, in the order of `reversed()`. Only a shard's differs."""
        return edge_values

    @property
    def non_loop_edges(self) -> Tensor | None:
        """The positions of the edges that are not self-loops, or None if that is all of them."""
        kept = self._non_loop_edges()
        return None if kept is None else kept.clone()

    def without_self_loops(self) -> Graph:
        kept = self._non_loop_edges()
        if kept is None:
            return self
        return self.derived("no loops", lambda: self._variation(edges_at(self._ends, kept)))

    def with_self_loops(self) -> Graph:
        """The edges that are not loops, then one loop for each vertex that is on both sides."""

        def build() -> Graph:
            # Not through `_non_loop_edges`, whose positions would stay and are as large as the graph.
            kept = non_loop_positions(self._ends)
            loops = torch.arange(min(self._sizes), dtype=self._ends.dtype, device=self.device).expand(2, -1)
            return self._variation(
                torch.cat([self._ends if kept is None else edges_at(self._ends, kept), loops], 1)
            )

        return self.derived("loops", build)

    def __repr__(self) -> str:
        sources, destinations = self._sizes
        nodes = sources if sources == destinations else self._sizes
        storage = "" if self._layout is None else f", {self._layout.summary(self.num_edges)}"
        return f"Graph(num_nodes={nodes}, num_edges={self.num_edges}{storage})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, so that what is read back is checked again.
        if self._layout is None:
            return Graph, (self._ends, self._sizes)
        from fanin.graph import files

        return files.put_together, files.taken_apart(self)

    def __deepcopy__(self, memo: Any) -> Graph:
        return self

    def _with(self, layout: Layout | None) -> Graph:
        return self if layout is self._layout else Graph._sharing(self._ends, self._sizes, layout)

    def _plain_on_cpu(self) -> Graph:
        """A twin to work on, so that the rows built on the way do not stay with this graph."""
        return Graph._sharing(self._ends.cpu(), self._sizes, None)

    def _variation(self, ends: Tensor) -> Graph:
        """A graph with nearly these edges, stored like this one."""
        graph, layout = Graph._trusted(ends, self._sizes), self._layout
        if layout is not None and any(layout.blocks):
            from fanin.graph.optimizer.choice import adapted_layout

            layout = adapted_layout(graph._plain_on_cpu(), layout)
        return graph._with(layout)

    def _constant(self, values: Tensor) -> Tensor:
        """Marks a tensor on the vertices that the graph fixes and users never see: a shard sends it once."""
        return values

    # Kernels trust the arrays below, so they are handed only to Fanin's own code.

    def _non_loop_edges(self) -> Tensor | None:
        return self.derived("non-loop edges", lambda: non_loop_positions(self._ends))

    def _degree(self, side: int) -> Tensor:
        return self.derived(("degree", side), lambda: sorting.count(self._ends[side], self._sizes[side]))

    def _covers(self, side: int) -> bool:
        """Whether every vertex on this side has an edge."""
        return self.derived(
            ("covers", side), lambda: int(self._degree(side).count_nonzero()) == self._sizes[side]
        )

    def _rows(self, side: int) -> Rows:
        def build() -> Rows:
            ends = self._ends.unbind()
            rows = Rows(ends[side], ends[1 - side], self._derived.get(("degree", side), self._sizes[side]))
            self._derived.setdefault(("degree", side), rows.degree)
            return rows

        return self.derived(("rows", side), build)

    def _rows_in(self, side: int, order: Tensor | None) -> Rows:
        if order is None:
            return self._rows(side)
        return Rows(self._ends[side], self._ends[1 - side], self._sizes[side], vertices=order.to(self.device))

    def _swept_rows(self, side: int) -> Rows:
        """The rows in the order in which sweeps visit them."""
        if self._layout is None or (orders := self._layout.orders) is None:
            return self._rows(side)
        return self.derived(("swept rows", side), lambda: self._rows_in(side, orders[side]))

    def _destination_positions(self) -> Tensor:
        """Where each edge of the sources' swept rows lies in the destinations'."""
        return self.derived(
            "positions", lambda: self._swept_rows(SOURCE).positions_in(self._swept_rows(DESTINATION))
        )
