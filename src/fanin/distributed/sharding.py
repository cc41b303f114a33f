"""Shards a graph that every rank holds."""

from __future__ import annotations

import hashlib
from typing import Any

import torch
from torch import Tensor

from fanin.distributed.group import join
from fanin.distributed.messages import broadcast_json
from fanin.graph import Graph, as_graph
from fanin.graph.exchange import Team
from fanin.graph.partition import partition
from fanin.graph.shard import Shard
from fanin.graph.shard_part import cut


def shard(
    graph: Graph | Tensor, method: str | Tensor = "metis", *, seed: int = 0, group: Any = None
) -> Shard:
    """This rank's part of `graph`, on the graph's device. Every rank calls it with the same graph.

    If there is no process group yet, the one that `torchrun` describes is joined; without that, this process
    is the only rank. The shards of an optimised graph are optimised.

    Args:
        method: "block", "metis" or "hypergraph", or each vertex's rank.
    """
    graph = as_graph(graph)
    if type(graph) is not Graph:
        raise TypeError(f"only a whole graph can be sharded, not {graph!r}")
    if group is None:
        join()
    team = Team(group)
    team.agree(f"a graph of {graph.sizes[0]} vertices with the edges {_digest(graph._ends)}", graph.device)
    if isinstance(method, Tensor):
        team.agree(f"the partition {_digest(method)}", graph.device)
    owners = method if isinstance(method, Tensor) else _partitioned(graph, method, seed, team)
    (part,) = cut(graph, owners, team.size, [team.rank])
    result = Shard.from_part(part.to(graph.device), group)
    team.agree(f"a graph optimised with {graph._layout and graph._layout.options}", graph.device)
    if graph._layout is None:
        return result
    _, compression, alpha = graph._layout.options
    return result.optimize(order="ids", compression=compression, alpha=alpha)


def _digest(values: Tensor) -> str:
    return hashlib.sha256(values.cpu().contiguous().numpy().data).hexdigest()[:12]


def _partitioned(graph: Graph, method: str, seed: int, team: Team) -> Tensor:
    """Rank 0 partitions for all. If it fails, they all say why."""
    owners = torch.zeros(graph.num_nodes, dtype=torch.int64, device=graph.device)
    if team.rank == 0:
        try:
            owners = partition(graph, team.size, method, seed=seed)
        except Exception as error:
            broadcast_json(f"{type(error).__name__}: {error}", team, graph.device)
            raise
    if problem := broadcast_json(None, team, graph.device):
        raise RuntimeError(f"rank 0 could not partition the graph: {problem}")
    return team.broadcast(owners)
