"""Cuts a graph into what each rank holds. This needs no process group."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from fanin.graph.graph import DESTINATION, Graph
from fanin.graph.rows import inverse


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """A shard as plain data. Local ids count the owned vertices first, then the halo."""

    rank: int
    parts: int
    num_nodes: int
    """Of the whole graph."""
    nodes: Tensor
    """The global ids of the owned vertices, those that read no halo first."""
    halo: Tensor
    """Global ids, grouped by their owners."""
    halo_counts: tuple[int, ...]
    send: Tensor
    """The local ids of the vertices in each other rank's halo, in that halo's order."""
    send_counts: tuple[int, ...]
    edges: Tensor
    """The positions in the whole graph of the edges that end here, rising."""
    ends: Tensor
    """Those edges' sources above their destinations, as local ids."""

    def to(self, device: torch.device | str) -> Part:
        moved = {name: value.to(device) for name, value in vars(self).items() if isinstance(value, Tensor)}
        return dataclasses.replace(self, **moved)  # type: ignore[arg-type]

    def check(self) -> None:
        """All but `ends`, which `Graph` checks."""
        limits = {"nodes": self.num_nodes, "halo": self.num_nodes, "send": len(self.nodes), "edges": 1 << 62}
        for name, limit in limits.items():
            ids = getattr(self, name)
            if ids.dim() != 1 or ids.dtype != torch.int64 or bool(((ids < 0) | (ids >= limit)).any()):
                raise ValueError(f"part {self.rank}: {name} must be int64 ids from 0 to {limit - 1}")
        for name, counts in (("halo", self.halo_counts), ("send", self.send_counts)):
            fits = len(counts) == self.parts and min(counts) >= 0 and not counts[self.rank]
            if not fits or sum(counts) != len(getattr(self, name)):
                raise ValueError(f"part {self.rank}: {name}_counts does not fit {name}")
        if self.ends.shape != (2, len(self.edges)):
            raise ValueError(f"part {self.rank}: ends does not have a column for each of the edges")


def cut(graph: Graph, owners: Tensor, parts: int, ranks: Iterable[int] | None = None) -> Iterator[Part]:
    """The parts of `ranks`, by default all, given each vertex's rank. They are on the CPU.

    Vertices keep the order of their ids, or the one that `optimize` chose, among the interior and the rest.
    """
    count, owners = graph.num_nodes, owners.cpu()
    if owners.shape != (count,) or owners.is_floating_point():
        raise ValueError(f"expected a whole number for each of {count} vertices, got {tuple(owners.shape)}")
    owners = owners.long()
    if len(wrong := owners[(owners < 0) | (owners >= parts)]):
        raise ValueError(f"a vertex's rank must be from 0 to {parts - 1}, not {int(wrong[0])}")
    sources, destinations = graph._ends.cpu()
    holders = owners.index_select(0, destinations)
    is_crossing = owners.index_select(0, sources) != holders

    layout = graph._layout
    order = layout.orders[DESTINATION].long() if layout and layout.orders else torch.arange(count)
    place = (2 * owners).index_put_((destinations[is_crossing].long(),), 2 * holders[is_crossing] + 1)
    order = order[place[order].argsort(stable=True)]
    position, owned = inverse(order), owners.bincount(minlength=parts)
    starts = (owned.cumsum(0) - owned).tolist()

    # Positions are grouped by owner, so these are sorted by receiver, then sender, then the sender's row.
    copies = (holders[is_crossing] * count + position[sources[is_crossing].long()]).unique()
    receivers, copied = copies // max(count, 1), copies % max(count, 1)
    senders = owners[order[copied]]
    edges = holders.argsort(stable=True).split(holders.bincount(minlength=parts).tolist())
    del holders, is_crossing
    for rank in range(parts) if ranks is None else ranks:
        start, size, is_here, is_sent = starts[rank], int(owned[rank]), receivers == rank, senders == rank
        far, near = (position[ends[edges[rank]].long()] for ends in (sources, destinations))
        is_halo = (far < start) | (far >= start + size)
        far[is_halo] = torch.searchsorted(copied[is_here], far[is_halo]) + start + size
        yield Part(
            rank,
            parts,
            count,
            nodes=order[start : start + size].clone(),
            halo=order[copied[is_here]],
            halo_counts=tuple(senders[is_here].bincount(minlength=parts).tolist()),
            send=copied[is_sent] - start,
            send_counts=tuple(receivers[is_sent].bincount(minlength=parts).tolist()),
            edges=edges[rank].clone(),
            ends=torch.stack([far, near]).sub_(start).to(graph._ends.dtype),
        )
