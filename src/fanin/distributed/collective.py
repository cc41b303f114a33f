"""The steps that span vertices outside a layer. Every rank calls each, and for one process each is plain.

Each rank's backward pass gives its share of the gradient of one global loss. `sum_gradients` adds the shares.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from fanin.graph.exchange import Team
from fanin.graph.exchange import shared_sum as shared_sum
from fanin.graph.shard import Shard


def global_sum(values: Tensor, group: Any = None) -> Tensor:
    """The sum of all ranks' elements, for a loss or a metric. Its gradient is that of this rank's."""
    return _Total.apply(Team(group), values.sum(dtype=_wide(values)))


def global_mean(values: Tensor, group: Any = None) -> Tensor:
    """The mean of all ranks' elements, for a loss or a metric. A rank may have none."""
    own = torch.stack(
        [values.sum(dtype=torch.float64), values.new_tensor(values.numel(), dtype=torch.float64)]
    )
    total, count = _Total.apply(Team(group), own)
    return (total / count.detach()).to(_wide(values) or torch.get_default_dtype())


def _wide(values: Tensor) -> torch.dtype | None:
    return torch.promote_types(values.dtype, torch.float32) if values.is_floating_point() else None


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, team: Team, own: Tensor) -> Tensor:
        return team.reduced(own)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, gradient


@torch.no_grad()
def sum_gradients(model: nn.Module, group: Any = None) -> None:
    """Replaces each parameter's gradient by its sum over the ranks. One that no rank has stays None."""
    if (team := Team(group)).size == 1:
        return
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for dtype in dict.fromkeys(parameter.dtype for parameter in trained):
        alike = [parameter for parameter in trained if parameter.dtype == dtype]
        sizes = [parameter.numel() for parameter in alike]
        team.agree(f"{dtype} gradients of {sizes} values", alike[0].device)
        shares = [p.new_zeros(p.numel()) if p.grad is None else p.grad.to_dense().flatten() for p in alike]
        present = alike[0].new_tensor([parameter.grad is not None for parameter in alike])
        message = torch.cat([*shares, present]).to(torch.promote_types(dtype, torch.float32))
        *totals, present = team.reduced(message).to(dtype).split([*sizes, len(alike)])
        for parameter, total, ranks in zip(alike, totals, present.tolist(), strict=True):
            if ranks and parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = total.view_as(parameter).to_sparse(parameter.grad.sparse_dim())
            elif ranks:
                parameter.grad = torch.empty_like(parameter).copy_(total.view_as(parameter))


@torch.no_grad()
def broadcast_parameters(model: nn.Module, group: Any = None) -> None:
    """Gives every rank the parameters and buffers of rank 0."""
    team, tensors = Team(group), [*model.parameters(), *model.buffers()]
    if team.size == 1 or not tensors:
        return
    team.agree(f"a model of {[(x.dtype, tuple(x.shape)) for x in tensors]}", tensors[0].device)
    for tensor in tensors:
        tensor.copy_(team.broadcast(tensor))


@torch.no_grad()
def gather_rows(x: Tensor, shard: Shard) -> Tensor:
    """All ranks' rows of `x` in the order of their global ids, on every rank and without gradients."""
    shard._check_rows(x)
    team = shard._team
    team.agree(f"rows of {x.dtype} {tuple(x.shape[1:])} to gather", x.device)
    counts = team.transposed([len(x)] * team.size, x.device)
    whole = x.new_empty(sum(counts), *x.shape[1:])
    for rank, count in enumerate(counts):
        nodes, rows = (
            team.broadcast(own if rank == team.rank else own.new_empty(count, *own.shape[1:]), rank)
            for own in (shard.nodes, x)
        )
        whole[nodes] = rows
    return whole
