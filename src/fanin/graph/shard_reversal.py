"""Turns a shard's edges round. One that starts at another rank's vertex then belongs to that rank."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from fanin.graph.exchange import Route


class Handover(NamedTuple):
    """The route of the edges that leave, and where the new edges lie among the old and then the arrived."""

    route: Route
    order: Tensor


class Reversal(NamedTuple):
    """The new edges as local ids, their positions in the whole graph, and the route of the new halo."""

    ends: Tensor
    edges: Tensor
    route: Route
    handover: Handover


def reversal(ends: Tensor, edges: Tensor, owned: int, route: Route) -> Reversal:
    """Collective. The arguments describe this rank's shard."""
    team, device = route.team, ends.device

    def ranks_of(counts: list[int]) -> Tensor:
        """For rows that are grouped by rank, each row's rank."""
        return torch.repeat_interleave(torch.tensor(counts, device=device))

    def starts_of(counts: list[int]) -> Tensor:
        return torch.tensor([0, *counts], device=device).cumsum(0)

    def route_for(rows: Tensor, receivers: Tensor) -> Route:
        counts = receivers.bincount(minlength=team.size).tolist()
        return Route(team, rows, counts, team.transposed(counts, device))

    sources, destinations = ends.long()
    leaving = (sources >= owned).nonzero().flatten()
    leaving = leaving[sources[leaving].argsort(stable=True)]
    in_halo = sources[leaving] - owned
    to_rank = ranks_of(route.arriving)[in_halo]
    edge_route = route_for(leaving, to_rank)
    # The destination of an edge that leaves joins its new owner's halo.
    span = max(owned, 1)
    needed, in_needed = (to_rank * span + destinations[leaving]).unique(return_inverse=True)
    back = route_for(needed % span, needed // span)

    # Each end travels as its place among the rows that one of the two ranks sends to the other.
    places = [in_halo - starts_of(route.arriving)[to_rank], in_needed - starts_of(back.counts)[to_rank]]
    arrived = team.swapped(torch.stack([*places, edges[leaving]], 1), edge_route.counts, edge_route.arriving)
    from_rank = ranks_of(edge_route.arriving)
    near = route.rows[starts_of(route.counts)[from_rank] + arrived[:, 0]]
    far = owned + starts_of(back.arriving)[from_rank] + arrived[:, 1]

    edges = torch.cat([edges, arrived[:, 2]])
    order = torch.cat([sources < owned, torch.ones_like(near, dtype=torch.bool)]).nonzero().flatten()
    order = order[edges[order].argsort(stable=True)]
    ends = torch.stack([torch.cat([destinations, far]), torch.cat([sources, near])])[:, order]
    return Reversal(ends, edges[order], back, Handover(edge_route, order))
