"""How many vertices a call has. A plain `edge_index` does not say, so the program's tensors do."""

from __future__ import annotations

from typing import Any

from fanin.graph import Graph, as_graph
from fanin.graph.inputs import declared_sizes, is_sparse, plain_edge_index
from fanin.program.ir import DESTINATION, EDGE, SOURCE

_NAMES = ("source vertices", "destination vertices", "edges")


class WrongGuess(BaseException):
    """A size had to be guessed, and a later tensor showed another. The function runs again."""


class Extent:
    def __init__(self, edges: Any) -> None:
        self._edges = edges
        self._graph: Graph | None = None
        self._guessed: list[int] = []
        # For SOURCE, DESTINATION and EDGE; None while unknown.
        self.rows: list[int | None]
        if isinstance(edges, Graph) or is_sparse(edges):
            self._graph = graph = as_graph(edges)
            self.rows, self.device = [*graph.sizes, graph.num_edges], graph.device
        else:
            edge_index = plain_edge_index(edges)
            sizes = (edges is not edge_index and declared_sizes(edges)) or (None, None)
            self.rows, self.device = [*sizes, edge_index.shape[1]], edge_index.device

    def has_rows(self, domain: int, rows: int) -> bool:
        """Whether `domain` has so many rows. If that was unknown, now it has."""
        if self.rows[domain] is None:
            self.rows[domain] = rows
        elif self.rows[domain] != rows and domain in self._guessed:
            for side in self._guessed:
                self.rows[side] = None
            self.rows[domain], self._graph, self._guessed = rows, None, []
            raise WrongGuess
        return self.rows[domain] == rows

    def require(self, domain: int, rows: int, what: str) -> None:
        if self.rows[domain] != rows and not self.has_rows(domain, rows):
            raise ValueError(
                f"{what} has {rows} rows, but the graph has {self.rows[domain]} {_NAMES[domain]}"
            )

    def size(self, domain: int) -> int:
        return self.graph().sizes[domain] if domain != EDGE else self.rows[EDGE] or 0

    def graph(self) -> Graph:
        """A side that no tensor has been read for is taken to be as large as the other."""
        if self._graph is None:
            sources, destinations = self.rows[SOURCE], self.rows[DESTINATION]
            sizes = (
                destinations if sources is None else sources,
                sources if destinations is None else destinations,
            )
            try:
                self._graph = as_graph(self._edges, None if sizes[SOURCE] is None else sizes)
            except IndexError as error:
                if (sources is None) == (destinations is None):
                    raise
                raise IndexError(f"{error}. If the graph is bipartite, pass a fanin.Graph") from None
            self._guessed = [side for side in (SOURCE, DESTINATION) if self.rows[side] is None]
            self.rows[:EDGE] = self._graph.sizes
        return self._graph
