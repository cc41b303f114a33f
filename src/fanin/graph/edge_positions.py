"""Where a shard's edges lie in the whole graph, also after loops were removed or added."""

from __future__ import annotations

import torch
from torch import Tensor

from fanin.graph.shard import Shard

_POSITIONS_AT_ONCE = 1 << 22


def renaming(shard: Shard) -> Tensor:
    """For each edge, its position here xor its position in the whole graph. Collective the first time."""

    def build() -> Tensor:
        return _positions(shard) ^ torch.arange(shard.num_edges, device=shard.device)

    return shard.derived("renaming", build)


def _positions(shard: Shard) -> Tensor:
    """`shard.edges` has gaps where loops were removed, and ends in -1 for each added one."""
    team, own = shard._team, shard.edges[shard.edges >= 0]
    count = int(team.reduced(own.new_tensor(len(own))))
    span = int(team.reduced(own[-1] + 1 if len(own) else own.new_zeros(()), "max"))
    closed, before = own.clone(), 0
    for start in range(0, span if span > count else 0, _POSITIONS_AT_ONCE):
        here = slice(*torch.searchsorted(own, own.new_tensor([start, start + _POSITIONS_AT_ONCE])).tolist())
        is_kept = own.new_zeros(min(_POSITIONS_AT_ONCE, span - start), dtype=torch.uint8)
        is_kept[own[here] - start] = 1
        kept_so_far = team.reduced(is_kept).cumsum(0)
        closed[here] = before + kept_so_far[own[here] - start] - 1
        before += int(kept_so_far[-1])
    return torch.cat([closed, count + shard.nodes[: shard.num_edges - len(own)]])
