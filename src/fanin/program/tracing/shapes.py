"""Views, slices and joins along the axes of a row. The first axis must stay as it is."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.program import ir
from fanin.program.ir import Node, Shape
from fanin.program.tracing.operands import LOADABLE, lead_of, promoted, rowwise, view_of
from fanin.program.tracing.standin import StandIn, Unfusable, feature_axis, function, method, rule, standing


def _integers(values: Sequence[Any]) -> Shape:
    """Sizes, given one by one or as a sequence."""
    values = values[0] if len(values) == 1 and isinstance(values[0], tuple | list) else values
    if not values or not all(type(value) is int for value in values):
        raise Unfusable
    return tuple(values)


def _row_shape(x: StandIn, sizes: Shape) -> Shape:
    if sizes[0] != -1 and sizes[0] != x.shape[0]:
        raise Unfusable
    return sizes[1:]


def _completed(sizes: Shape, total: int) -> Shape:
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) > 1 or min(sizes, default=0) < -1 or not known:
        raise Unfusable
    return tuple(total // known if size == -1 else size for size in sizes)


def _reshaped(x: StandIn, shape: Shape) -> StandIn:
    return view_of(x, ir.reshape(x.node, shape))


def _axis(x: Any, dim: Any) -> int:
    return feature_axis(dim, len(standing(x).node.shape))


def _reshape(input: Any, *shape: Any) -> StandIn:
    sizes = _integers(shape)
    if sizes.count(-1) > 1:
        raise Unfusable
    return _reshaped(input, _completed(_row_shape(standing(input), sizes), input.node.size))


def _flatten(input: Any, start_dim: int = 0, end_dim: int = -1) -> StandIn:
    shape = standing(input).node.shape
    if start_dim == 0 and input.node.size == 1 and end_dim == -1:
        return _reshaped(input, ())
    start, end = _axis(input, start_dim), _axis(input, end_dim) + 1
    if start >= end:
        raise Unfusable
    return _reshaped(input, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


def _unflatten(input: Any, dim: int, sizes: Sequence[int]) -> StandIn:
    axis, shape = _axis(input, dim), input.node.shape
    return _reshaped(input, (*shape[:axis], *_completed(_integers([sizes]), shape[axis]), *shape[axis + 1 :]))


def _unsqueeze(input: Any, dim: int) -> StandIn:
    shape = standing(input).node.shape
    axis = feature_axis(dim, len(shape) + 1)
    return _reshaped(input, (*shape[:axis], 1, *shape[axis:]))


def _squeeze(input: Any, dim: int | None = None) -> StandIn:
    shape = standing(input).node.shape
    if dim is None or (not shape and dim in (0, -1)):
        if input.shape[0] == 1:
            raise Unfusable
        return _reshaped(input, tuple(size for size in shape if size != 1))
    axis = _axis(input, dim)
    return _reshaped(input, shape if shape[axis] != 1 else shape[:axis] + shape[axis + 1 :])


def _permute(input: Any, *dims: Any) -> StandIn:
    first, *rest = _integers(dims)
    order = tuple(_axis(input, dim) for dim in rest)
    if first != 0 or sorted(order) != list(range(len(standing(input).node.shape))):
        raise Unfusable
    return view_of(input, ir.permute(input.node, order))


def _transpose(input: Any, dim0: int, dim1: int) -> StandIn:
    first, second = _axis(input, dim0), _axis(input, dim1)
    order = list(range(len(input.node.shape)))
    order[first], order[second] = second, first
    return view_of(input, ir.permute(input.node, tuple(order)))


def _expand(input: Any, *size: Any) -> StandIn:
    node, sizes = standing(input).node, _row_shape(input, _integers(size))
    if len(sizes) != len(node.shape) or min(sizes, default=0) < -1:
        raise Unfusable
    shape = tuple(old if new == -1 else new for old, new in zip(node.shape, sizes, strict=True))
    return view_of(input, ir.expand(node, node.domain, shape))


def _repeat(input: Any, *repeats: Any) -> StandIn:
    node, (first, *counts) = standing(input).node, _integers(repeats)
    if first != 1 or len(counts) != len(node.shape) or min(counts, default=1) < 1:
        raise Unfusable
    pairs = list(zip(counts, node.shape, strict=True))
    spaced = ir.reshape(node, tuple(size for _, old in pairs for size in (1, old)))
    repeated = ir.expand(spaced, node.domain, tuple(itertools.chain(*pairs)))
    return input.trace.make(ir.reshape(repeated, tuple(count * old for count, old in pairs)), input.kind)


def _without_axis(node: Node, axis: int, index: int) -> Node:
    return ir.reshape(ir.narrow(node, axis, index, index + 1), node.shape[:axis] + node.shape[axis + 1 :])


def _sliced(node: Node, axis: int, chosen: range) -> Node:
    if chosen.step < 1 or not chosen:
        raise Unfusable
    if chosen.step == 1:
        return ir.narrow(node, axis, chosen.start, chosen.stop)
    # Pad to a whole number of steps, and take the first of each.
    shape = node.shape
    padding = ir.expand(ir.constant(0.0), node.domain, ir.resized(shape, axis, chosen.step - 1))
    padded = ir.cat(axis, ir.narrow(node, axis, chosen.start, chosen[-1] + 1), padding)
    return _without_axis(
        ir.reshape(padded, (*shape[:axis], len(chosen), chosen.step, *shape[axis + 1 :])), axis + 1, 0
    )


def _getitem(input: Any, index: Any) -> StandIn:
    node, items = standing(input).node, list(index) if type(index) is tuple else [index]
    if not all(item is None or item is ... or type(item) in (int, slice) for item in items):
        raise Unfusable
    missing = len(node.shape) + 1 - sum(type(item) in (int, slice) for item in items)
    if missing < 0 or items.count(...) > 1:
        raise Unfusable
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * missing
    if items[0] != slice(None):
        raise Unfusable
    axis = 0
    for item in items[1:]:
        if item is None:
            node = ir.reshape(node, (*node.shape[:axis], 1, *node.shape[axis:]))
        elif type(item) is slice:
            node = _sliced(node, axis, range(node.shape[axis])[item])
        elif -node.shape[axis] <= item < node.shape[axis]:
            node = _without_axis(node, axis, item % node.shape[axis])
        else:
            raise Unfusable
        axis += type(item) is not int
    return view_of(input, node)


def _along(input: Any, dim: int, item: int | slice) -> StandIn:
    return _getitem(input, (slice(None),) * (_axis(input, dim) + 1) + (item,))


def _narrow(input: Any, dim: int, start: int, length: int) -> StandIn:
    if not 0 <= start < start + length <= standing(input).node.shape[_axis(input, dim)]:
        raise Unfusable
    return _along(input, dim, slice(start, start + length))


def _split(tensor: Any, split_size_or_sections: Any, dim: int = 0) -> tuple[StandIn, ...]:
    size, lengths = standing(tensor).node.shape[_axis(tensor, dim)], split_size_or_sections
    if type(lengths) is int and lengths > 0:
        lengths = [min(lengths, size - start) for start in range(0, size, lengths)]
    if sum(lengths) != size:
        raise Unfusable
    return tuple(
        _narrow(tensor, dim, stop - n, n)
        for n, stop in zip(lengths, itertools.accumulate(lengths), strict=True)
    )


def _chunk(input: Any, chunks: int, dim: int = 0) -> tuple[StandIn, ...]:
    if chunks < 1:
        raise Unfusable
    return _split(input, -(-standing(input).node.shape[_axis(input, dim)] // chunks), dim)


def _unbind(input: Any, dim: int = 0) -> tuple[StandIn, ...]:
    return tuple(_along(input, dim, i) for i in range(standing(input).node.shape[_axis(input, dim)]))


def _joined(tensors: Sequence[Any], dim: int, is_new_axis: bool) -> StandIn:
    lead, kind = lead_of(tensors), promoted(tensors)
    nodes = [rowwise(lead, tensor, kind) for tensor in tensors]
    axis = feature_axis(dim, len(lead.node.shape) + is_new_axis)
    if kind not in LOADABLE or any(len(node.shape) != len(lead.node.shape) for node in nodes):
        raise Unfusable
    if is_new_axis:
        nodes = [ir.reshape(node, (*node.shape[:axis], 1, *node.shape[axis:])) for node in nodes]
    return lead.trace.make(ir.cat(axis, *nodes), kind)


def _converted(input: Any, dtype: Any) -> StandIn:
    if dtype not in LOADABLE:
        raise Unfusable
    if dtype == standing(input).kind:
        return input
    if dtype == torch.bool:
        return input != 0
    is_exact = torch.promote_types(input.kind, dtype) == dtype
    # A wider cast is marked too: it decides the precision of the whole program.
    return input.trace.make(
        input.node if is_exact and dtype != torch.float64 else ir.cast(input.node, dtype), dtype
    )


def _to(input: Any, *args: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False) -> Any:
    for arg in args:
        if isinstance(arg, Tensor):
            dtype, device = arg.dtype, arg.device
        elif isinstance(arg, torch.dtype):
            dtype = arg
        else:
            device = arg
    if type(input) is not StandIn:
        return input.to(device, dtype, non_blocking)
    if device is not None and torch.device(device) != input.device:
        raise Unfusable
    return _converted(input, dtype or input.kind)


def _filled_like(input: Any, fill_value: float) -> StandIn:
    node = standing(input).node
    if not input.kind.is_floating_point or isinstance(fill_value, Tensor):
        raise Unfusable
    return input.trace.make(ir.expand(input.trace.scalar(fill_value), node.domain, node.shape), input.kind)


def _like(name: str) -> Any:
    return lambda input, other: getattr(input, name)(other.shape)


# Not through `rule`: the in-place forms of these change a shape.
for _name, _handler in {
    **dict.fromkeys(("view", "reshape"), _reshape),
    **{f"{name}_as": _like(name) for name in ("view", "reshape", "expand")},
    **dict.fromkeys(("transpose", "swapaxes"), _transpose),
    **dict.fromkeys(("expand", "broadcast_to"), _expand),
    **dict.fromkeys(("cat", "concat", "concatenate"), lambda tensors, dim=0: _joined(tensors, dim, False)),
    **{
        name: functools.partial(_converted, dtype=getattr(torch, name))
        for name in ("float", "double", "half", "bfloat16", "bool")
    },
    "stack": lambda tensors, dim=0: _joined(tensors, dim, True),
    "flatten": _flatten,
    "unflatten": _unflatten,
    "unsqueeze": _unsqueeze,
    "squeeze": _squeeze,
    "permute": _permute,
    "repeat": _repeat,
    "__getitem__": _getitem,
    "select": lambda input, dim, index: _along(input, dim, *_integers([index])),
    "narrow": _narrow,
    "split": _split,
    "chunk": _chunk,
    "unbind": _unbind,
    "to": _to,
    "type_as": lambda input, other: _to(input, other.device, other.dtype),
    **dict.fromkeys(("contiguous", "positive", "__pos__"), standing),
    "detach": lambda input: view_of(standing(input), ir.apply("detach", input.node)),
    "full_like": _filled_like,
    "zeros_like": lambda input: _filled_like(input, 0),
    "ones_like": lambda input: _filled_like(input, 1),
}.items():
    function(_name, _handler)
    if hasattr(Tensor, _name):
        method(_name, _handler)

rule("clone")(lambda input: standing(input).trace.make(input.node, input.kind))
