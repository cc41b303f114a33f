"""The `edge_index` that a layer's own `forward` gets for a shard.

Its second row lists owned vertices, and is an ordinary tensor. Its first row also lists the halo, for which
the layer's tensors have no rows: selecting by it fetches those, and summing by it sends their shares back.
Adding or removing loops keeps that meaning. Any other use could be wrong, and is refused.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from fanin.graph.shard import Shard
from fanin.nn.guarding import HARMLESS

_COPIES = {Tensor.clone, Tensor.contiguous, Tensor.detach, Tensor.long, Tensor.to}
_SPREADS = {Tensor.view, Tensor.reshape, Tensor.unsqueeze, Tensor.expand, Tensor.expand_as}
_SELECTIONS = {Tensor.index_select, torch.index_select}
_LOOP_TESTS = {Tensor.__eq__, Tensor.__ne__, Tensor.eq, Tensor.ne, torch.eq, torch.ne}
_IN_PLACE_SUMS = {Tensor.scatter_add_, Tensor.index_add_}
_SUMS = {Tensor.scatter_add, Tensor.index_add, torch.scatter_add, torch.index_add, *_IN_PLACE_SUMS}


class ShardIndex(Tensor):
    """A whole `edge_index`, or its sources."""

    plain: Tensor
    shard: Shard
    layer_name: str
    is_whole: bool

    @staticmethod
    def of(plain: Tensor, shard: Shard, layer_name: str, is_whole: bool = True) -> ShardIndex:
        index = plain.as_subclass(ShardIndex)
        index.plain, index.shard, index.layer_name, index.is_whole = plain, shard, layer_name, is_whole
        return index

    def alike(self, plain: Tensor, is_whole: bool) -> ShardIndex:
        return ShardIndex.of(plain, self.shard, self.layer_name, is_whole)

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"{self.layer_name} {reason}, so it could be wrong on a shard")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        index = next(leaf for leaf in tree_leaves((args, kwargs)) if type(leaf) is ShardIndex)
        plain, named = tree_map(lambda x: x.plain if type(x) is ShardIndex else x, (args, kwargs))
        if function in HARMLESS:
            return function(*plain, **named)
        if args and args[0] is index and function in _COPIES:
            return index.alike(function(*plain, **named), index.is_whole)
        rule = _use_whole if index.is_whole else _use_sources
        if (result := rule(index, function, args, plain, named)) is NotImplemented:
            index.refuse(f"uses {getattr(function, '__name__', 'an attribute')} on the sources of its edges")
        return result


def _use_whole(index: ShardIndex, function: Any, args: Any, plain: Any, named: dict[str, Any]) -> Any:
    axis = named.get("dim", plain[1] if len(plain) > 1 else 0)
    if function is Tensor.__getitem__ and args[0] is index:
        row, *columns = plain[1] if type(plain[1]) is tuple else (plain[1],)
        if type(row) is int and len(columns) < 2:
            return function(*plain) if row % 2 else index.alike(function(*plain), is_whole=False)
        if type(row) is slice and row == slice(None) and (result := function(*plain)).dim() == 2:
            return index.alike(result, is_whole=True)
    elif function in (Tensor.unbind, torch.unbind) and axis == 0:
        return index.alike(index.plain[0], is_whole=False), index.plain[1]
    elif axis in (1, -1) and (function is torch.cat or (function in _SELECTIONS and args[0] is index)):
        return index.alike(function(*plain, **named), is_whole=True)
    return NotImplemented


def _use_sources(index: ShardIndex, function: Any, args: Any, plain: Any, named: dict[str, Any]) -> Any:
    if args and args[0] is index and (function in _SPREADS or function is Tensor.__getitem__):
        return index.alike(function(*plain, **named), is_whole=False)
    if function in _LOOP_TESTS and all(isinstance(operand, Tensor) for operand in plain):
        return function(*plain)
    if function is torch.stack and len(args[0]) == 2 and type(args[0][1]) is not ShardIndex:
        is_rows = index.plain.dim() == 1 and named.get("dim", plain[1] if len(plain) > 1 else 0) == 0
        return index.alike(torch.stack(plain[0]), is_whole=True) if is_rows else NotImplemented
    if not args or type(x := args[0]) is ShardIndex or not isinstance(x, Tensor) or named:
        return NotImplemented
    if function is Tensor.__setitem__ and args[1] is index and bool((index.plain < len(x)).all()):
        return function(*plain)  # as PyG keeps the weights of loops
    if function is Tensor.__getitem__ and (args[1][0] if type(args[1]) is tuple else args[1]) is index:
        return _with_halo(index, x, 0)[plain[1]]
    if function in _SELECTIONS and args[2] is index:
        return function(_with_halo(index, x, args[1]), *plain[1:])
    if function in _SUMS and args[1] in (0, -x.dim()) and args[2] is index:
        return _summed(index, function, x, plain[1:])
    return NotImplemented


def with_halo_along(shard: Shard, x: Tensor, axis: int) -> Tensor:
    return shard.with_halo(x.movedim(axis, 0)).movedim(0, axis)


def _with_halo(index: ShardIndex, x: Tensor, axis: int) -> Tensor:
    if x.shape[axis] != index.shard.num_nodes:
        index.refuse("selects by its edges' sources from a tensor that is not on the owned vertices")
    return with_halo_along(index.shard, x, axis)


def _summed(index: ShardIndex, function: Callable[..., Tensor], x: Tensor, rest: tuple[Any, ...]) -> Tensor:
    shard, owned = index.shard, index.shard.num_nodes
    if len(x) != owned:
        index.refuse("sums by its edges' sources into a tensor that is not on the owned vertices")
    shares = function(x.new_zeros(shard.local.num_sources, *x.shape[1:]), *rest)
    total = shares[:owned] + shard._route.give_back(shares[owned:], owned)
    return x.add_(total) if function in _IN_PLACE_SUMS else x + total
