"""One draw of sub-models: cutting their blocks out of a model, and writing them back."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear

from fanin.distributed.gist.anatomy import Anatomy, Width
from fanin.native import memory
from fanin.nn.views import gathered
from fanin.sampling.loading import at_least

_VALUES_AT_A_TIME = 1 << 17  # whole rows pass through the cache, and only their columns are picked one by one


class Block(NamedTuple):
    """The rows and columns of a parameter that a sub-model has; None for all."""

    rows: Tensor | None
    columns: Tensor | None
    shape: tuple[int, int]
    share: float
    """Of the parameter's weights."""
    scale: float
    """All columns over the block's, which makes a sum over the block's an estimate of the whole sum."""

    @property
    def is_shared(self) -> bool:
        return self.rows is None and self.columns is None


class Split:
    """Deals each hidden width of `model` out at random among `count` sub-models.

    Args:
        model: a GCN, GraphSAGE or GAT, of `fanin.nn.models` or of PyG. It may be on the meta device, where
            only `empty` works.
        seed: a number or several, which fix the draw.
        widths: the widths to split, where 0 is the input and 1 the first hidden width. By default, all the
            hidden ones. The sub-models each have the whole of any other.
    """

    def __init__(
        self,
        model: nn.Module,
        count: int,
        *,
        seed: int | Sequence[int] = 0,
        widths: Iterable[int] | None = None,
    ) -> None:
        self.model, self.count, self._anatomy = model, at_least(1, "count", count), Anatomy(model)
        random, all_widths = np.random.default_rng(seed), self._anatomy.widths
        self.units = {
            number: _deal(all_widths[number], count, random) for number in _chosen(all_widths, widths, count)
        }
        """For each split width, each sub-model's units in rising order."""

    def blocks(self, index: int) -> dict[str, Block]:
        """What sub-model `index` has of each parameter."""
        if not 0 <= index < self.count:
            raise IndexError(f"there is no sub-model {index} among {self.count}")
        own: dict[int | None, Tensor] = {number: units[index] for number, units in self.units.items()}
        blocks = {}
        for name, axes in self._anatomy.axes.items():
            rows, columns = own.get(axes.rows), own.get(axes.columns)
            height = axes.shape[0] if rows is None else len(rows)
            width = axes.shape[1] if columns is None else len(columns)
            share = height * width / math.prod(axes.shape)
            blocks[name] = Block(rows, columns, (height, width), share, axes.shape[1] / width)
        return blocks

    def empty(self, index: int) -> nn.Module:
        """Sub-model `index` on the CPU, with parameters that are not yet filled in."""
        narrow: dict[int, Any] = {}
        for name, block in self.blocks(index).items():
            whole = self.model.get_parameter(name)
            shape = block.shape if whole.dim() == 2 else (*whole.shape[:-1], -1)
            values = memory.empty(block.shape, whole.dtype).view(shape)
            narrow[id(whole)] = nn.Parameter(values, whole.requires_grad)
        sub_model = copy.deepcopy(self.model, narrow)
        _set_sizes(sub_model)
        if 0 in self.units:
            pick = functools.partial(_pick_inputs, self.units[0][index], self._anatomy.widths[0].size)
            sub_model.get_submodule("convs.0").register_forward_pre_hook(pick)
        return sub_model

    def take(self, index: int) -> nn.Module:
        """Sub-model `index` on the CPU: a narrower model of the same class, which takes the same inputs."""
        sub_model = self.empty(index)
        for name, block in self.blocks(index).items():
            whole, part = self._matrix(name), sub_model.get_parameter(name).detach().view(block.shape)
            for run, rows in _runs(block, whole):
                torch.mul(_columns(whole[rows], block).cpu(), block.scale, out=part[run])
        return sub_model

    def merge(self, sub_models: Iterable[nn.Module]) -> None:
        """Writes each sub-model's blocks into the model, and the mean of the parameters that all have.

        `sub_models` may be a generator that takes and trains each in turn, so that one exists at a time.
        """
        changes: dict[str, Tensor] = {}
        index = 0
        if isinstance(sub_models, Sequence):
            self._check_count(len(sub_models))
        for sub_model in sub_models:  # `enumerate` would hold on to one while the next is made
            blocks = self.blocks(index)
            _check_fits(sub_model, blocks, index)
            for name, block in blocks.items():
                whole = self._matrix(name)
                part = sub_model.get_parameter(name).detach().to(whole.device).view(block.shape)
                if block.is_shared:
                    changes[name] = changes.get(name, 0) + (part - whole)
                else:
                    _write(whole, block, part)
            del sub_model, part
            index += 1
        self._check_count(index)
        for name, change in changes.items():
            self._matrix(name).add_(change / self.count)

    def _check_count(self, given: int) -> None:
        if given != self.count:
            raise ValueError(f"merge needs all {self.count} sub-models, in order, but got {given}")

    def _matrix(self, name: str) -> Tensor:
        return self.model.get_parameter(name).detach().view(self._anatomy.axes[name].shape)


def _chosen(widths: list[Width], asked: Iterable[int] | None, count: int) -> list[int]:
    output = len(widths) - 1
    chosen = sorted({at_least(0, "a width", each) for each in (range(1, output) if asked is None else asked)})
    if not chosen:
        raise ValueError("there is no width to split: GIST needs a hidden one, and so at least 2 layers")
    if chosen[-1] >= output:
        raise ValueError(
            f"width {chosen[-1]} cannot be split: the model has 0 (its input) to {output - 1}, then outputs"
        )
    for number in chosen:
        heads, units = widths[number]
        if units < count:
            name = f"hidden width {number}" if number else "the input"
            each = f" in each of its {heads} heads" if heads > 1 else ""
            raise ValueError(f"{count} sub-models are too many: {name} has only {units} units{each}")
    return chosen


def _deal(width: Width, count: int, random: np.random.Generator) -> list[Tensor]:
    """A sub-model gets equally many units of each head, so that it has all the heads."""
    order = random.permuted(np.arange(width.size).reshape(width), axis=1)
    return [torch.from_numpy(np.sort(hand, axis=None)) for hand in np.array_split(order, count, axis=1)]


def _runs(block: Block, whole: Tensor) -> Iterator[tuple[slice, slice | Tensor]]:
    """A few rows of the block at a time, with their places in the whole matrix."""
    step = max(_VALUES_AT_A_TIME // whole.shape[1], 1)
    for start in range(0, block.shape[0], step):
        run = slice(start, start + step)
        yield run, run if block.rows is None else block.rows[run]


def _columns(lines: Tensor, block: Block) -> Tensor:
    if block.columns is None:
        return lines
    return lines.gather(1, block.columns.to(lines.device).expand(len(lines), -1))


def _write(whole: Tensor, block: Block, part: Tensor) -> None:
    for run, rows in _runs(block, whole):
        lines, values = whole[rows], part[run] / block.scale
        if not math.log2(block.scale).is_integer():  # scaling there and back would round an untouched weight
            before = _columns(lines, block)
            values = torch.where(part[run] == before * block.scale, before, values)
        if block.columns is not None:
            values = lines.scatter_(1, block.columns.to(lines.device).expand(len(lines), -1), values)
        whole[rows] = values


def _check_fits(sub_model: nn.Module, blocks: dict[str, Block], index: int) -> None:
    sizes = {name: parameter.numel() for name, parameter in sub_model.named_parameters()}
    if sizes != {name: math.prod(block.shape) for name, block in blocks.items()}:
        raise ValueError(f"the model given in place {index} does not have the sizes of sub-model {index}")


def _set_sizes(sub_model: Any) -> None:
    for layer in sub_model.convs:
        maps = [part for part in layer.children() if isinstance(part, Linear)]
        for part in maps:
            part.out_channels, part.in_channels = part.weight.shape
        layer.in_channels = maps[0].in_channels
        layer.out_channels = maps[0].out_channels // getattr(layer, "heads", 1)


def _pick_inputs(columns: Tensor, size: int, layer: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    x = gathered(arguments[0])
    columns = columns.to(x.device)
    if x.shape[1] != size:
        raise ValueError(f"the features have {x.shape[1]} columns, but the model takes {size}")
    if x.layout is not torch.sparse_csr:
        return x.index_select(1, columns), *arguments[1:]
    places = columns.new_full((size,), -1).index_copy_(0, columns, torch.arange(len(columns)).to(columns))
    places = places[x.col_indices()]
    is_kept = places >= 0
    offsets = nn.functional.pad(is_kept.cumsum(0), (1, 0))[x.crow_indices()]
    shape = (x.shape[0], len(columns))
    x = torch.sparse_csr_tensor(offsets, places[is_kept], x.values()[is_kept], shape, check_invariants=False)
    return x, *arguments[1:]
