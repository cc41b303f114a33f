"""Pooling of graphs whose vertices lie on several ranks. Every rank gets a row for every graph."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fanin.graph.exchange import Team, shared_sum
from fanin.nn import pool


def global_add_pool(x: Tensor, batch: Tensor | None, size: int | None = None, group: Any = None) -> Tensor:
    """As `fanin.nn.global_add_pool`, given this rank's rows of `x` and `batch`."""
    batch, size = _members(x, batch, size, group)
    return _sum(x, batch, size, group).to(x.dtype)


def global_mean_pool(x: Tensor, batch: Tensor | None, size: int | None = None, group: Any = None) -> Tensor:
    """The mean of the rows of each graph; see `global_add_pool`."""
    batch, size = _members(x, batch, size, group)
    return (_sum(x, batch, size, group) / _counts(batch, size, Team(group)).clamp(min=1)).to(x.dtype)


def global_max_pool(x: Tensor, batch: Tensor | None, size: int | None = None, group: Any = None) -> Tensor:
    """The maximum of the rows of each graph, whose gradient is shared among ties on all ranks."""
    (batch, size), team = _members(x, batch, size, group), Team(group)
    with torch.no_grad():
        is_absent = batch.bincount(minlength=size).unsqueeze(1) == 0
        best = team.reduced(pool.global_max_pool(x, batch, size).masked_fill(is_absent, -torch.inf), "max")
        best = best.masked_fill(_counts(batch, size, team) == 0, 0)
        is_best = x == best[batch]
        ties = _sum(is_best.float(), batch, size, group)
    # Zeros that carry the gradient, or the NaN that a maximum over ranks may drop.
    carrier = torch.where((is_best & x.isfinite()) | x.isnan(), x - x.detach(), 0)
    return best + (_sum(carrier, batch, size, group) / ties.clamp(min=1)).to(x.dtype)


def _members(x: Tensor, batch: Tensor | None, size: int | None, group: Any) -> tuple[Tensor, int]:
    if x.dim() != 2:
        raise ValueError(f"expected a matrix with a row for each owned vertex, got shape {tuple(x.shape)}")
    if batch is None:
        return x.new_zeros(len(x), dtype=torch.int64), 1
    if size is None:
        size = int(Team(group).reduced(batch.max() if len(batch) else batch.new_tensor(-1), "max")) + 1
    return batch, size


def _sum(x: Tensor, batch: Tensor, size: int, group: Any) -> Tensor:
    wide = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else x.dtype
    return shared_sum(pool.global_add_pool(x.to(wide), batch, size), group)


def _counts(batch: Tensor, size: int, team: Team) -> Tensor:
    return team.reduced(batch.bincount(minlength=size)).unsqueeze(1)
