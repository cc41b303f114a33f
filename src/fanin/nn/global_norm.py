"""Batch normalisation over the rows of all ranks."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

from fanin.graph.exchange import Team, shared_sum

Model = TypeVar("Model", bound=nn.Module)


class BatchNorm(nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` whose statistics are those of all ranks' rows. A rank may have none."""

    group: Any = None

    def forward(self, input: Tensor) -> Tensor:
        if Team(self.group).size == 1 or not (self.training or self.running_mean is None):
            return super().forward(input)
        self._check_input_dim(input)
        if input.shape[1] != self.num_features:
            raise ValueError(f"expected {self.num_features} features, got {input.shape[1]}")
        x = input.to(torch.promote_types(input.dtype, torch.float32))
        mean, variance, count = _moments(x, self.group)
        if self.training and self.track_running_stats:
            self._track(mean.detach(), variance.detach() * count / (count - 1))
        scale = (variance + self.eps).rsqrt()
        scale = scale if self.weight is None else scale * self.weight
        shift = -mean * scale if self.bias is None else self.bias - mean * scale
        shape = (-1, *[1] * (x.dim() - 2))
        return torch.addcmul(shift.to(x.dtype).view(shape), x, scale.to(x.dtype).view(shape)).to(input.dtype)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        assert self.running_mean is not None and self.running_var is not None
        assert self.num_batches_tracked is not None
        self.num_batches_tracked += 1
        share = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.to(self.running_mean.dtype), share)
        self.running_var.lerp_(variance.to(self.running_var.dtype), share)


def _moments(x: Tensor, group: Any) -> tuple[Tensor, Tensor, int]:
    axes, rows = [0, *range(2, x.dim())], x.numel() // x.shape[1]
    variance, mean = torch.var_mean(x, axes, correction=0) if rows else (x.sum(axes),) * 2
    sums = shared_sum(torch.cat([mean.double() * rows, mean.new_tensor([rows], dtype=torch.float64)]), group)
    if (count := int(sums[-1].detach())) < 2:
        raise ValueError(f"batch normalisation needs at least two rows on all ranks together, not {count}")
    whole_mean = sums[:-1] / count
    return whole_mean, shared_sum((variance + (mean - whole_mean) ** 2) * rows, group) / count, count


def convert_batch_norm(model: Model, group: Any = None) -> Model:
    """Makes each batch norm in `model` span all ranks, in place, and returns `model`."""
    _convert(model, group, contextlib.ExitStack())
    return model


@contextlib.contextmanager
def spanning_ranks(layer: nn.Module, group: Any) -> Iterator[None]:
    """The same for one call of a layer on a shard, which is refused if it has another kind of global norm."""
    for module in layer.modules():
        if _mixes_rows(module):
            raise ValueError(
                f"{type(layer).__name__} holds a {type(module).__name__}, which sees one rank's rows only"
            )
    with contextlib.ExitStack() as undo:
        _convert(layer, group, undo)
        yield


def _mixes_rows(module: nn.Module) -> bool:
    if isinstance(module, pyg.LayerNorm):
        return module.mode == "graph"
    others = (pyg.GraphNorm, pyg.GraphSizeNorm, pyg.InstanceNorm, pyg.PairNorm, pyg.MeanSubtractionNorm)
    return isinstance(module, (*others, pyg.HeteroBatchNorm))


def _convert(model: nn.Module, group: Any, undo: contextlib.ExitStack) -> None:
    def change(module: nn.Module, name: str, value: Any) -> None:
        undo.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, value)

    for module in model.modules():
        if type(module) is nn.BatchNorm1d:
            change(module, "__class__", BatchNorm)
            if group is not None:
                change(module, "group", group)
        elif isinstance(module, pyg.BatchNorm):
            change(module, "allow_single_element", False)  # a rank with one row would skip the exchange
        elif isinstance(module, nn.modules.batchnorm._BatchNorm) and not isinstance(module, BatchNorm):
            raise ValueError(f"a {type(module).__name__} cannot span ranks; use torch.nn.BatchNorm1d")
