"""A sampled subgraph in breadth-first order, whose prefixes are the graphs that its layers need.

This is the hierarchical adjacency matrix of Benke et al. (2024).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.graph.graph import DESTINATION, SOURCE, Graph
from fanin.graph.rows import Rows
from fanin.lazy import lazy


class Origin(NamedTuple):
    """What a subgraph knows of the graph that it came from. Each entry is worked out when it is read."""

    edge_attributes: Mapping[str, Any]
    """The graph's edge attributes, for the subgraph's edges."""
    degrees: Mapping[tuple[str | None, int], tuple[Tensor, Tensor | int]]
    """For (attribute that weighs the edges, weight of an added loop): each vertex's in-degree and the weight
    of its loop. With 0, no loops are added and the graph's own count as ordinary edges."""
    scale: Tensor | None = None
    """A factor for each edge, with which sums over the subgraph estimate the graph's. By default it is the
    destination's degree in the graph over that in the subgraph."""


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Edges in the order of their destinations, among vertices in the order of their distance from the seeds.

    The three tuples count what lies within each distance. Kernels trust all of it.
    """

    ends: Tensor
    pointers: Tensor
    sources: tuple[int, ...]
    destinations: tuple[int, ...]
    edges: tuple[int, ...]
    origin: Origin

    def view(self, depth: int) -> View:
        """The graph for a layer that `depth` more follow."""
        return View(self, depth)

    def views(self, count: int) -> list[View]:
        if count < 0:
            raise ValueError(f"the number of layers must not be negative, not {count}")
        whole = self.view(len(self.edges) - 1)
        return [self.view(depth) if depth < whole.depth else whole for depth in reversed(range(count))]

    def moved(self, move: Callable[[Tensor], Tensor]) -> Hierarchy:
        with torch.inference_mode(False):
            ends = move(self.ends)
            if ends is self.ends:
                return self
            return dataclasses.replace(self, ends=ends, pointers=move(self.pointers))

    # Users get copies, one for all views, since they may change them.

    @lazy
    def edge_index(self) -> Tensor:
        return self.ends.to(torch.int64, copy=True)

    @lazy
    def row_pointers(self) -> Tensor:
        return self.pointers.to(torch.int64, copy=True)

    def __deepcopy__(self, memo: Any) -> Hierarchy:
        return dataclasses.replace(self)


class View(Graph):
    """The edges of a batch that one layer needs. Its destinations are the first rows of its sources.

    A layer cuts longer tensors, of vertices or of edges, down to it.
    """

    __slots__ = ("_hierarchy", "depth")

    def __init__(self, hierarchy: Hierarchy, depth: int) -> None:
        last = len(hierarchy.edges) - 1
        self._hierarchy = hierarchy
        self.depth = min(depth, last)
        sizes = (hierarchy.sources[min(depth + 1, last)], hierarchy.destinations[self.depth])
        self._hold(hierarchy.ends[:, : hierarchy.edges[self.depth]], sizes)

    @property
    def coo(self) -> Tensor:
        """The first columns of the batch's `edge_index`, which it shares."""
        return self._hierarchy.edge_index[:, : self.num_edges]

    @property
    def csr(self) -> tuple[Tensor, Tensor]:
        """The pointers of the destinations' rows, and the sources that they point to."""
        return self._hierarchy.row_pointers[: self.num_destinations + 1], self.coo[SOURCE]

    def trim(self, edge_values: Tensor) -> Tensor:
        """This view's rows of a tensor that has one for each edge of the batch."""
        if len(edge_values) not in self._hierarchy.edges[self.depth :]:
            raise ValueError(
                f"a tensor of {len(edge_values)} rows fits neither the view's {self.num_edges} edges nor the "
                f"batch's {self._hierarchy.edges[-1]}"
            )
        return edge_values[: self.num_edges]

    def to(self, device: torch.device | str | int) -> Graph:
        hierarchy = self._hierarchy.moved(lambda tensor: tensor.to(device))
        return self if hierarchy is self._hierarchy else hierarchy.view(self.depth)

    def __repr__(self) -> str:
        return f"View(num_nodes={self._sizes}, num_edges={self.num_edges})"

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self._hierarchy, self.depth)

    def _degree(self, side: int) -> Tensor:
        if side == SOURCE:
            return super()._degree(side)
        return self.derived(("degree", side), self._hierarchy.pointers[: self.num_destinations + 1].diff)

    def _covers(self, side: int) -> bool:
        # Some seed is nearly always nobody's neighbour, so counting the sources would not pay.
        return side == DESTINATION and super()._covers(side)

    def _rows(self, side: int) -> Rows:
        return presorted_rows(self) if side == DESTINATION else super()._rows(side)


def presorted_rows(graph: Graph) -> Rows:
    """The rows of a graph whose edges are in the order of their destinations, on the same memory."""
    sources, destinations = graph._ends
    return graph.derived(
        ("rows", DESTINATION), lambda: Rows(destinations, sources, graph._degree(DESTINATION), is_sorted=True)
    )
