"""Gathers and scatters that are spelled with a graph's own indices, as PyG's layers spell them.

An `Index` is a real view of an `edge_index` that knows which end of the edges it lists. Selecting rows by
it records a `gather`, scattering by it records a `reduce`, and any other use sees the plain integers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fanin.program import ir, reductions
from fanin.program.ir import DESTINATION, EDGE, SOURCE, ShapeError
from fanin.program.tracing import queries, shapes  # noqa: F401 (their rules are extended here)
from fanin.program.tracing.operands import LOADABLE, is_plain
from fanin.program.tracing.standin import RULES, StandIn, Unfusable, function, method, overwrite
from fanin.program.tracing.trace import Trace
from fanin.program.tracing.vertex import Vertex

_RULES: dict[Any, Callable[..., Any]] = {}
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}


class Index(Tensor):
    """An `edge_index`, or one of its rows, perhaps repeated along further axes."""

    plain: Tensor
    owner: Indices
    side: int | None  # None for the whole `edge_index`

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (handler := _RULES.get(func)) is not None:
            try:
                return handler(*args, **kwargs)
            except (Unfusable, ShapeError, TypeError, AttributeError):
                pass
        result = func(*_plain(args), **_plain(kwargs))
        return args[0].owner.recognise(result) if args and type(args[0]) is Index else result

    def __getitem__(self, item: Any) -> Any:
        if self.side is None and type(item) is int:
            return self.owner.rows[item]
        return self.owner.recognise(self.plain[_plain(item)])

    def expand_as(self, other: Tensor) -> Tensor:
        return self.owner.recognise(self.plain.expand(other.shape))

    # These are several times quicker than the way round through `__torch_function__`.
    dtype = property(lambda self: self.plain.dtype)  # type: ignore[assignment]
    layout = property(lambda self: self.plain.layout)  # type: ignore[assignment]
    shape = property(lambda self: self.plain.shape)  # type: ignore[assignment]

    def dim(self) -> int:
        return self.plain.dim()

    def size(self, *args: Any, **kwargs: Any) -> Any:
        return self.plain.size(*args, **kwargs)


class Indices:
    """The `Index` tensors of one call. When it ends, they are ordinary tensors again.

    Args:
        edge_index: the edges of `v.graph`, in its order.
        sides: the end that each row of `edge_index` lists.
    """

    def __init__(self, v: Vertex, edge_index: Tensor, sides: tuple[int, int]) -> None:
        self.v, self.trace = v, v._trace
        self.trace.has_indices = True
        self._plain, self._version = edge_index, _version(edge_index)
        self._made: list[Index] = []
        self.edge_index = self._index(edge_index, None)
        self.rows = [self._index(edge_index[row], side) for row, side in enumerate(sides)]

    def __enter__(self) -> Indices:
        return self

    def __exit__(self, *error: object) -> None:
        for index in self._made:
            index.__dict__.clear()
            index.__class__ = Tensor  # type: ignore[assignment]

    def recognise(self, value: Any) -> Any:
        """`value`, as an `Index` if it is a view of one row."""
        if type(value) is tuple:
            return tuple(map(self.recognise, value))
        if type(value) is not Tensor or value.dtype != self._plain.dtype or value.layout is not torch.strided:
            return value
        for row in self.rows:
            if (
                value.data_ptr() == row.plain.data_ptr()
                and value.shape[:1] == row.plain.shape
                and value.stride()[:1] == row.plain.stride()
                and all(
                    n == 1 or not step for n, step in zip(value.shape[1:], value.stride()[1:], strict=True)
                )
            ):
                return self._index(value, row.side)
        return value

    def are_unchanged(self) -> bool:
        return _version(self._plain) == self._version

    def _index(self, plain: Tensor, side: int | None) -> Index:
        index = plain.as_subclass(Index)
        index.plain, index.owner, index.side = plain, self, side
        self._made.append(index)
        return index


def side_of(index: Any, rows: Any, dim: Any) -> int | None:
    """The end that an `Index` lists, provided that kernels can read `rows`, and `dim` is its first axis."""
    if type(index) is not Index or not index.owner.are_unchanged():
        return None
    trace = index.owner.trace
    if type(rows) is StandIn:
        is_readable = rows.trace is trace
    else:
        is_readable = is_plain(rows) and rows.dtype in LOADABLE and rows.device == trace.extent.device
    return index.side if is_readable and rows.dim() and dim in (0, -rows.dim()) else None


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _plain(tree: Any) -> Any:
    if type(tree) is Index:
        return tree.plain
    if isinstance(tree, dict):
        return {key: _plain(value) for key, value in tree.items()}
    if isinstance(tree, tuple | list) and any(isinstance(item, Index | tuple | list) for item in tree):
        return (list if isinstance(tree, list) else tuple)(map(_plain, tree))
    return tree


def _vertex_domain(trace: Trace, side: int) -> int:
    return DESTINATION if trace.extent.size(SOURCE) == trace.extent.size(DESTINATION) else side


def _gathered(input: Any, dim: Any, index: Any, is_repeated: bool) -> Tensor:
    side = side_of(index, input, dim)
    if side is None or index.shape[1:] != (input.shape[1:] if is_repeated else ()):
        raise Unfusable
    v, vertices = index.owner.v, index.owner.trace.extent.size(side)
    if type(input) is not StandIn and input.shape[0] > vertices:
        input = input[:vertices]
    if input.shape[0] != vertices or (type(input) is StandIn and input.node.domain == EDGE):
        raise Unfusable
    return v.neighbors(input) if side == SOURCE else v.own(input)


def _getitem(input: Any, item: Any) -> Tensor:
    first, *rest = item if type(item) is tuple and item else (item,)
    if type(first) is not Index:
        return _other_getitem(input, item)
    if not all(other is None or other is ... or type(other) is slice for other in rest):
        raise Unfusable
    rows = _gathered(input, 0, first, is_repeated=False)
    return rows[(slice(None), *rest)].clone() if rest else rows


def _reduced(target: Any, dim: Any, index: Any, source: Any, kind: str, is_repeated: bool) -> StandIn:
    """The reduction of `source` over each row of `target`."""
    side = side_of(index, source, dim)
    if (
        side is None
        or side_of(index, target, dim) is None
        or index.shape[1:] != (source.shape[1:] * is_repeated)
    ):
        raise Unfusable
    trace = index.owner.trace
    if (
        not source.dtype.is_floating_point
        or source.dtype != target.dtype
        or source.shape[0] != index.shape[0]
        or target.shape != (trace.extent.size(side), *source.shape[1:])
        or (type(source) is StandIn and source.node.domain != EDGE)
    ):
        raise Unfusable
    if type(source) is not StandIn and type(target) is not StandIn and source.dim() == 1:
        raise Unfusable  # such as a degree, which torch counts sooner than a kernel starts
    node = source.node if type(source) is StandIn else trace.load(source, EDGE)
    if side == DESTINATION:
        return trace.make(reductions.reduction(kind, node), source.dtype)
    if kind == "mean":
        raise Unfusable
    return trace.make(ir.reduce(kind, side, _vertex_domain(trace, side), node), source.dtype)


def _is_zeros(target: Any, like: Any) -> bool:
    return type(target) is StandIn and target.node is ir.expand(
        ir.constant(0.0), like.node.domain, like.node.shape
    )


def _stored(target: Any, result: Tensor, in_place: bool) -> Tensor:
    if not in_place:
        return result
    return overwrite(target, result) if type(target) is StandIn is type(result) else target.copy_(result)


def _added(target: Any, total: Tensor, in_place: bool) -> Tensor:
    if _is_zeros(target, total):
        return _stored(target, total, in_place)
    return target.add_(total) if in_place else target + total


def _scatter_add(in_place: bool, input: Any, dim: Any, index: Any, src: Any) -> Tensor:
    return _added(input, _reduced(input, dim, index, src, "sum", is_repeated=True), in_place)


def _index_add(in_place: bool, input: Any, dim: Any, index: Any, source: Any, *, alpha: float = 1) -> Tensor:
    total = _reduced(input, dim, index, source, "sum", is_repeated=False)
    return _added(input, total if alpha == 1 else total * alpha, in_place)


def _scatter_reduce(
    in_place: bool, input: Any, dim: Any, index: Any, src: Any, reduce: str, *, include_self: bool = True
) -> Tensor:
    if reduce == "sum" and include_self:
        return _scatter_add(in_place, input, dim, index, src)
    if include_self or reduce not in _REDUCTIONS:
        raise Unfusable
    result = _reduced(input, dim, index, src, _REDUCTIONS[reduce], is_repeated=True)
    if not _is_zeros(input, result):
        has_edges = index.owner.v.graph._degree(index.side).view(-1, *[1] * (src.dim() - 1)) > 0
        result = torch.where(has_edges, result, input.clone())  # type: ignore[assignment]
    return _stored(input, result, in_place)


def _filled(name: str, value: float, domains: tuple[int, ...]) -> None:
    """What is scattered into, or counted, stays a constant until something needs its memory."""
    real = RULES[getattr(Tensor, name)]

    def handler(like: StandIn, *size: Any, **kwargs: Any) -> Tensor:
        shape = tuple(size[0]) if len(size) == 1 and isinstance(size[0], tuple | list) else size
        trace = like.trace
        if trace.has_indices and shape and not kwargs and all(type(n) is int and n > 0 for n in shape):
            for domain in domains:
                if trace.extent.size(domain) == shape[0]:
                    return trace.make(ir.expand(ir.constant(value), domain, shape[1:]), like.kind)
        return real(like, *size, **kwargs)

    method(name, handler)


def _serve(name: str, handler: Callable[..., Any]) -> None:
    method(name, handler)
    function(name, handler)
    for namespace in (Tensor, torch):
        if hasattr(namespace, name):
            _RULES[getattr(namespace, name)] = handler


_other_getitem = RULES[Tensor.__getitem__]
_serve("__getitem__", _getitem)
_serve("index_select", lambda input, dim, index: _gathered(input, dim, index, is_repeated=False))
_serve("gather", lambda input, dim, index: _gathered(input, dim, index, is_repeated=True))
_SCATTERS: dict[str, Callable[..., Tensor]] = {
    "scatter_add": _scatter_add,
    "index_add": _index_add,
    "scatter_reduce": _scatter_reduce,
}
for _name, _handler in _SCATTERS.items():
    _serve(_name, functools.partial(_handler, False))
    _serve(f"{_name}_", functools.partial(_handler, True))
_filled("new_zeros", 0.0, (DESTINATION, SOURCE))
_filled("new_ones", 1.0, (EDGE,))
