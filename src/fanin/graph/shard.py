"""One rank's part of a graph. It looks like a square graph of the vertices that the rank owns.

Whatever is said to be collective must be called by every rank, in the same order.
"""

from __future__ import annotations

import os
from typing import Any, NoReturn

import torch
from torch import Tensor

from fanin.graph.exchange import Route, Team, Traffic
from fanin.graph.graph import DESTINATION, SOURCE, Graph
from fanin.graph.shard_part import Part
from fanin.graph.shard_reversal import Handover, reversal


class Local(Graph):
    """What a shard's kernels run on: edges from the owned vertices and the halo to the owned vertices."""

    __slots__ = ("interior", "route")

    def __init__(self, graph: Graph, route: Route) -> None:
        self._hold(graph._ends, graph._sizes, graph._layout)
        self._derived, self.route = graph._derived, route
        sources, destinations = graph._ends
        waiting = destinations[sources >= graph.num_destinations]
        # The rows before this one read no halo, so they can be computed while it travels.
        self.interior = int(waiting.min()) if len(waiting) else graph.num_destinations


class Shard(Graph):
    """The edges that end at this rank's vertices. Tensors on vertices have a row for each of `nodes`.

    Attributes:
        nodes: the global ids of the owned vertices, in the order of their rows.
        halo: the global ids of the other ranks' vertices that have an edge to here.
        edges: the edges' positions in the whole graph, in the order of their rows.
        local: the same edges as a plain bipartite graph, from `nodes` and then `halo` to `nodes`.
    """

    __slots__ = ("_inner", "_most_edges", "edges", "halo", "local", "nodes")

    def __init__(
        self, local: Graph, route: Route, nodes: Tensor, halo: Tensor, edges: Tensor, most_edges: int
    ) -> None:
        self.local, self.nodes, self.halo, self.edges = local, nodes, halo, edges
        self._inner, self._most_edges = Local(local, route), most_edges
        self._hold(local._ends, (len(nodes), len(nodes)))

    @staticmethod
    def from_part(part: Part, group: Any = None) -> Shard:
        """This rank's shard, on the device of the part's tensors. Collective."""
        team = Team(group)
        if (part.rank, part.parts) != (team.rank, team.size):
            raise ValueError(f"rank {team.rank} of {team.size} was given part {part.rank} of {part.parts}")
        part.check()
        device = part.ends.device
        with torch.inference_mode(False):
            local = Graph(part.ends, (len(part.nodes) + len(part.halo), len(part.nodes)))
            route = Route(
                team, part.send.to(torch.int64, copy=True), [*part.send_counts], [*part.halo_counts]
            )
            fits = team.transposed(route.counts, device) == route.arriving
            owned = int(team.reduced(torch.tensor(len(part.nodes), device=device)))
            # The ids can be exchanged and compared only if the counts fit on every rank.
            fits = _everywhere(team, fits and owned == part.num_nodes, device)
            if not fits or not _everywhere(team, route.copied(part.nodes).equal(part.halo), device):
                raise ValueError("the ranks' parts do not belong to one partition of one graph")
            most_edges = int(team.reduced(torch.tensor(local.num_edges, device=device), "max"))
        return Shard(local, route, part.nodes, part.halo, part.edges, most_edges)

    @property
    def rank(self) -> int:
        return self._team.rank

    @property
    def ranks(self) -> int:
        return self._team.size

    @property
    def traffic(self) -> Traffic:
        """The running counts, which the graphs made from this shard add to as well."""
        return self._team.traffic

    def with_halo(self, x: Tensor) -> Tensor:
        """`x` and then the halo's rows of it, as `local` reads them. Collective and differentiable."""
        self._check_rows(x)
        return torch.cat([x, self._route.fetch(x)])

    def to(self, device: torch.device | str | int) -> Graph:
        if (local := self.local.to(device)) is self.local:
            return self
        old = self._route
        route = Route(old.team, old.rows.to(device), old.counts, old.arriving)
        nodes, halo, edges = (ids.to(device) for ids in (self.nodes, self.halo, self.edges))
        return Shard(local, route, nodes, halo, edges, self._most_edges)

    def optimize(self, *, order: str = "auto", compression: str = "auto", alpha: int = 4) -> Shard:
        # Always a new shard: what it remembers is found collectively, so all ranks must forget alike.
        return self._alike(self.local.optimize(order=order, compression=compression, alpha=alpha), self.edges)

    def without_self_loops(self) -> Graph:
        def build() -> Shard:
            kept = self._non_loop_edges()
            return self._alike(
                self.local.without_self_loops(), self.edges if kept is None else self.edges[kept]
            )

        return self.derived("no loops", build)

    def with_self_loops(self) -> Graph:
        """The added loops have the position -1 in `edges`."""

        def build() -> Shard:
            others = self.edges[self._ends[SOURCE] != self._ends[DESTINATION]]
            edges = torch.cat([others, others.new_full((self.num_nodes,), -1)])
            return self._alike(self.local.with_self_loops(), edges)

        return self.derived("loops", build)

    def reversed(self) -> Graph:
        """The shard of the reversed graph, with the same `nodes` and other `edges`. Collective."""
        return self.derived("reversed", self._turned)[0]

    def for_reversed(self, edge_values: Tensor) -> Tensor:
        """Collective and differentiable: an edge between two ranks changes hands when it is turned."""
        if len(edge_values) != self.num_edges:
            raise ValueError(f"rank {self.rank} has {self.num_edges} edges, not {len(edge_values)}")
        _, (route, order) = self.derived("reversed", self._turned)
        return torch.cat([edge_values, route.fetch(edge_values)]).index_select(0, order)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._refuse("saved; `fanin partition` writes shards to files")

    def __reduce__(self) -> tuple[Any, ...]:
        self._refuse("pickled")

    def __repr__(self) -> str:
        layout = self.local._layout
        storage = "" if layout is None else f", {layout.summary(self.num_edges)}"
        counts = f"num_nodes={self.num_nodes}, halo={len(self.halo)}, num_edges={self.num_edges}"
        return f"Shard(rank {self.rank} of {self.ranks}, {counts}{storage})"

    @property
    def _route(self) -> Route:
        return self._inner.route

    @property
    def _team(self) -> Team:
        return self._inner.route.team

    def _alike(self, local: Graph, edges: Tensor) -> Shard:
        return Shard(local, self._route, self.nodes, self.halo, edges, self._most_edges)

    def _check_rows(self, x: Tensor) -> None:
        if len(x) != self.num_nodes:
            raise ValueError(f"rank {self.rank} owns {self.num_nodes} vertices, but was given {len(x)} rows")

    def _refuse(self, what: str) -> NoReturn:
        raise TypeError(f"a shard is tied to its ranks, and cannot be {what}")

    def _turned(self) -> tuple[Shard, Handover]:
        turned = reversal(self._ends, self.edges, self.num_nodes, self._route)
        halo = turned.route.copied(self.nodes)
        local = Graph(turned.ends, (self.num_nodes + len(halo), self.num_nodes))
        return Shard(local, turned.route, self.nodes, halo, turned.edges, self._most_edges), turned.handover

    def _constant(self, values: Tensor) -> Tensor:
        self._derived["constant", id(values)] = values
        return values

    def _is_constant(self, values: Tensor) -> bool:
        return ("constant", id(values)) in self._derived

    def _constant_halo(self, values: Tensor) -> Tensor:
        return self.derived(("halo", id(values)), lambda: self._route.copied(values))

    def _degree(self, side: int) -> Tensor:
        """In the whole graph. For the sources it is collective."""

        def build() -> Tensor:
            counts, route = self.local._degree(side).long(), self._route
            if side == SOURCE:
                elsewhere = route.team.swapped(counts[self.num_nodes :], route.arriving, route.counts)
                counts = counts[: self.num_nodes].index_add(0, route.rows, elsewhere)
            return self._constant(counts)

        return self.derived(("degree", side), build)

    def _covers(self, side: int) -> bool:
        return self.derived(
            ("covers", side), lambda: _everywhere(self._team, bool(self._degree(side).all()), self.device)
        )

    def _rows(self, side: int) -> NoReturn:
        self._refuse("sampled or read as a whole graph")


def _everywhere(team: Team, holds: bool, device: torch.device) -> bool:
    return bool(team.reduced(torch.tensor(int(holds), device=device), "min"))
