"""A part of a graph together with its vertices' and edges' rows of some tensors."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.graph.shard_part import Part, cut
from fanin.graph.table import take_rows


class Piece(NamedTuple):
    """All that one rank needs. The tensors are dense or CSR."""

    part: Part
    node_data: dict[str, Tensor]
    edge_data: dict[str, Tensor]


def pieces(
    graph: Graph,
    owners: Tensor,
    parts: int,
    node_data: Mapping[str, Tensor],
    edge_data: Mapping[str, Tensor],
    ranks: Iterable[int] | None = None,
) -> Iterator[Piece]:
    """Those of `ranks`, by default all, one at a time."""
    for data, count, what in (
        (node_data, graph.num_nodes, "vertices"),
        (edge_data, graph.num_edges, "edges"),
    ):
        for name, values in data.items():
            if values.shape[:1] != (count,):
                raise ValueError(f"{name} has the shape {tuple(values.shape)}, for {count} {what}")
    for part in cut(graph, owners, parts, ranks):
        yield Piece(
            part,
            {name: take_rows(values.detach(), part.nodes).cpu() for name, values in node_data.items()},
            {name: take_rows(values.detach(), part.edges).cpu() for name, values in edge_data.items()},
        )


def parts_of(rank: int, ranks: int, parts: int) -> range:
    """Which parts a rank takes. Partitioners give near numbers to parts that lie together."""
    return range(rank * parts // ranks, (rank + 1) * parts // ranks)


def merged(own: Sequence[Piece], rank: int, ranks: int) -> Piece:
    """One piece made of this rank's `parts_of`. Each rank can do so alone, as all order their halos by id."""
    parts, first = [piece.part for piece in own], own[0].part
    if first.parts == ranks:
        return own[0]
    holder = torch.tensor([each for each in range(ranks) for _ in parts_of(each, ranks, first.parts)])

    def crossing(ids: list[Tensor], counts: list[tuple[int, ...]]) -> tuple[Tensor, tuple[int, ...]]:
        others = torch.cat([holder.repeat_interleave(torch.tensor(each)) for each in counts])
        pairs = (others * first.num_nodes + torch.cat(ids))[others != rank].unique()
        size = max(first.num_nodes, 1)
        return pairs % size, tuple((pairs // size).bincount(minlength=ranks).tolist())

    halo, halo_counts = crossing([part.halo for part in parts], [part.halo_counts for part in parts])
    sent, send_counts = crossing([part.nodes[part.send] for part in parts], [p.send_counts for p in parts])
    edges, edge_order = torch.cat([part.edges for part in parts]).sort()
    ends = torch.cat([torch.cat([part.nodes, part.halo])[part.ends] for part in parts], 1)[:, edge_order]
    nodes = torch.cat([part.nodes for part in parts])
    node_order = torch.isin(nodes, ends[1, torch.isin(ends[0], halo)]).argsort(stable=True)
    nodes = nodes[node_order]
    known, local = torch.cat([nodes, halo]).sort()
    send, ends = (local[torch.searchsorted(known, ids.contiguous())] for ids in (sent, ends))
    return Piece(
        Part(rank, ranks, first.num_nodes, nodes, halo, halo_counts, send, send_counts, edges, ends),
        _joined([piece.node_data for piece in own], node_order),
        _joined([piece.edge_data for piece in own], edge_order),
    )


def csr(offsets: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(offsets, columns, values, tuple(shape), check_invariants=True)


def _joined(data: list[dict[str, Tensor]], order: Tensor) -> dict[str, Tensor]:
    return {name: take_rows(_stacked([each[name] for each in data]), order) for name in data[0]}


def _stacked(tables: list[Tensor]) -> Any:
    if tables[0].layout is not torch.sparse_csr:
        return torch.cat(tables)
    lengths = torch.cat([torch.zeros(1, dtype=torch.int64), *(each.crow_indices().diff() for each in tables)])
    columns = torch.cat([each.col_indices() for each in tables]).long()
    values = torch.cat([each.values() for each in tables])
    return csr(lengths.cumsum(0), columns, values, (len(lengths) - 1, *tables[0].shape[1:]))
