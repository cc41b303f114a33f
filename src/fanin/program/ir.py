"""The intermediate representation: an acyclic graph of values, each with one row per item of its domain.

Nodes are interned, so equal expressions are the same object and any of them can key a cache.
"""

from __future__ import annotations

import functools
import math
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from fanin.graph.graph import DESTINATION, SOURCE

__all__ = ["DESTINATION", "SOURCE"]

# Domains. On a square graph all per-vertex values are in DESTINATION, whichever side reads them.
EDGE, SHARED = 2, 3
# The sources of a shard that other ranks own. Values there are only received and joined.
HALO = 4

Shape = tuple[int, ...]
VIEWS = frozenset({"reshape", "expand", "slice", "permute"})
EXCHANGES = frozenset({"halo", "join", "collect"})
CONTRACTIONS = frozenset({"reduce", "total", "matmul", "outer", *EXCHANGES})
# These are stored in the dtype that is their `attr`.
TYPED = frozenset({"cast", "matmul", "outer", *EXCHANGES})
NOT_DIFFERENTIABLE = frozenset({"detach", "lt", "le", "eq", "ne", "random", "halo"})

cached = functools.lru_cache(maxsize=1 << 14)


class Slot(NamedTuple):
    """Where an `input` node's tensor is found."""

    number: int
    dtype: torch.dtype
    needs_grad: bool = False
    # Edge values that never leave the plan are kept in destination-major order, not in the caller's.
    is_sorted: bool = False


class Node:
    """One value. `shape` is that of a single row."""

    __slots__ = ("__weakref__", "args", "attr", "domain", "needs_grad", "op", "reads", "shape", "size")

    def __init__(self, op: str, args: tuple[Node, ...], attr: Any, domain: int, shape: Shape) -> None:
        self.op, self.args, self.attr, self.domain, self.shape = op, args, attr, domain, shape
        self.size = math.prod(shape)
        self.needs_grad: bool = (
            attr.needs_grad
            if op == "input"
            else op not in NOT_DIFFERENTIABLE and any(arg.needs_grad for arg in args)
        )
        # For an edge value: which of SOURCE, DESTINATION and EDGE it depends on.
        self.reads: frozenset[int] = frozenset()
        if op == "gather":
            self.reads = frozenset({attr})
        elif domain == EDGE and op in ("input", "random"):
            self.reads = frozenset({EDGE})
        elif domain == EDGE:
            self.reads = self.reads.union(*(arg.reads for arg in args))

    def __repr__(self) -> str:
        domain = ("source", "destination", "edge", "shared", "halo")[self.domain]
        return f"{self.op}{'' if self.attr is None else [self.attr]}:{domain}{list(self.shape)}"

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return apply("div", other, self)

    def __neg__(self) -> Node:
        return apply("mul", self, -1.0)

    def __lt__(self, other: Operand) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Node:
        return apply("le", other, self)

    __radd__, __rmul__ = __add__, __mul__


Operand = Node | float
_interned: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()
# Its `setdefault` is not atomic. A fork waits for the lock, which its child could otherwise never take.
_interning = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_interning.acquire, after_in_parent=_interning.release, after_in_child=_interning.release
    )


class ShapeError(ValueError):
    """Operands that do not fit together."""


def _node(op: str, args: Sequence[Node], attr: Any, domain: int, shape: Sequence[int]) -> Node:
    # By id: a key that held the arguments would free a long chain one link per collection.
    key = (op, tuple(map(id, args)), repr(attr) if op == "constant" else attr, domain, tuple(shape))
    if node := _interned.get(key):
        return node
    with _interning:
        return _interned.setdefault(key, Node(op, tuple(args), attr, domain, tuple(shape)))


def _common_domain(nodes: Sequence[Node]) -> int:
    domains = {node.domain for node in nodes} - {SHARED}
    if len(domains) > 1:
        raise ShapeError("operands live on different domains")
    return domains.pop() if domains else SHARED


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = [set(column) - {1} for column in zip(*(padded(shape, rank) for shape in shapes), strict=True)]
    if any(len(column) > 1 for column in columns):
        raise ShapeError(f"shapes {shapes} do not broadcast")
    return tuple(column.pop() if column else 1 for column in columns)


def padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


@cached
def load(number: int, domain: int, shape: Shape, dtype: torch.dtype, needs_grad: bool = False) -> Node:
    return _node("input", (), Slot(number, dtype, needs_grad), domain, shape)


def load_sorted(number: int, shape: Shape, dtype: torch.dtype) -> Node:
    return _node("input", (), Slot(number, dtype, is_sorted=True), EDGE, shape)


@cached
def scalar(number: int) -> Node:
    """A Python number that is passed at each call, so that changing it compiles nothing."""
    return _node("scalar", (), number, SHARED, ())


def constant(value: float) -> Node:
    return _node("constant", (), float(value), SHARED, ())


def is_constant(node: Node, value: float) -> bool:
    return node.op == "constant" and node.attr == value


def degree(side: int, domain: int) -> Node:
    return _node("degree", (), side, domain, ())


def random(seed: Node, shape: Shape) -> Node:
    """Uniform numbers in [0, 1): a hash of the seed, the edge's id and the position in the row."""
    return _node("random", (seed,), None, EDGE, shape)


@cached
def apply(op: str, *operands: Operand) -> Node:
    """An operation of `elementwise.OPERATIONS`. Operands broadcast, from SHARED to any domain too."""
    args = [operand if isinstance(operand, Node) else constant(operand) for operand in operands]
    domain, shape = _common_domain(args), broadcast(*(arg.shape for arg in args))
    # Compute on the narrow operands and repeat the result.
    args = [arg.args[0] if arg.op == "expand" else arg for arg in args]
    if op in ("add", "mul"):
        others = [arg for arg in args if not is_constant(arg, op == "mul")] or args[:1]
        if len(others) == 1:
            return expand(others[0], domain, shape)
    if op == "where" and args[1].op == "where" and args[1].args[0] is args[0]:
        return expand(apply(op, args[0], args[1].args[1], args[2]), domain, shape)
    narrow = _node(op, args, None, _common_domain(args), broadcast(*(arg.shape for arg in args)))
    return expand(narrow, domain, shape)


def where(condition: Node, yes: Operand, no: Operand) -> Node:
    return apply("where", condition, yes, no)


def cast(x: Node, dtype: torch.dtype) -> Node:
    """Rounds to `dtype`, and is stored in it."""
    return x if x.op == "cast" and x.attr == dtype else _node("cast", (x,), dtype, x.domain, x.shape)


def expand(x: Node, domain: int, shape: Shape) -> Node:
    if (x.domain, x.shape) == (domain, shape):
        return x
    if broadcast(x.shape, shape) != shape:
        raise ShapeError(f"cannot expand {x.shape} to {shape}")
    if x.op == "expand":
        return expand(x.args[0], domain, shape)
    if x.domain == domain and x.size == math.prod(shape):
        return reshape(x, shape)
    return _node("expand", (x,), None, domain, shape)


@cached
def reshape(x: Node, shape: Shape) -> Node:
    if math.prod(shape) != x.size:
        raise ShapeError(f"cannot reshape {x.shape} to {shape}")
    if x.op == "reshape":
        return reshape(x.args[0], shape)
    return x if shape == x.shape else _node("reshape", (x,), None, x.domain, shape)


@cached
def permute(x: Node, order: Shape) -> Node:
    if x.op == "permute":
        return permute(x.args[0], tuple(x.attr[axis] for axis in order))
    if x.op == "outer" and order == (1, 0):
        return outer(x.args[1], x.args[0], x.attr)
    shape, moved = tuple(x.shape[axis] for axis in order), [axis for axis in order if x.shape[axis] != 1]
    return reshape(x, shape) if moved == sorted(moved) else _node("permute", (x,), order, x.domain, shape)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@cached
def narrow(x: Node, axis: int, start: int, stop: int) -> Node:
    if stop - start == x.shape[axis]:
        return x
    if x.op == "cat" and x.attr == axis:
        for part, begin, end in parts(x):
            if begin <= start and stop <= end:
                return expand(
                    narrow(part, axis, start - begin, stop - begin), x.domain, _cut(x, axis, start, stop)
                )
    return _node("slice", (x,), (axis, start, stop), x.domain, _cut(x, axis, start, stop))


def _cut(x: Node, axis: int, start: int, stop: int) -> Shape:
    return resized(x.shape, axis, stop - start)


@cached
def cat(axis: int, *args: Node) -> Node:
    if len({resized(arg.shape, axis, 0) for arg in args}) > 1:
        raise ShapeError("shapes differ off the joined axis")
    domain, shape = _common_domain(args), resized(args[0].shape, axis, sum(arg.shape[axis] for arg in args))
    kept = [expand(arg, domain, arg.shape) for arg in args if arg.shape[axis]] or [args[0]]
    return kept[0] if len(kept) == 1 else _node("cat", kept, axis, domain, shape)


def parts(joined: Node) -> list[tuple[Node, int, int]]:
    """Each operand of a `cat`, with where it starts and stops."""
    found, start = [], 0
    for part in joined.args:
        found.append((part, start, start + part.shape[joined.attr]))
        start += part.shape[joined.attr]
    return found


@cached
def fold(kind: str, x: Node, axes: Shape) -> Node:
    """The sum, max or min over some axes of each row, which stay with size 1."""
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return _node("fold", (x,), (kind, axes), x.domain, shape) if axes else x


@cached
def gather(side: int, x: Node) -> Node:
    """The row of each edge's endpoint on `side`."""
    if x.domain == SHARED:
        return expand(x, EDGE, x.shape)
    if x.op == "expand":
        return expand(gather(side, x.args[0]), EDGE, x.shape)
    return _node("gather", (x,), side, EDGE, x.shape)


@cached
def reduce(kind: str, side: int, domain: int, x: Node) -> Node:
    """The sum, max or min (before rewriting, also var) of an edge value over each vertex's edges; else 0."""
    return _node("reduce", (x,), (kind, side), domain, x.shape)


def total(x: Node) -> Node:
    """The sum of all rows."""
    return _node("total", (x,), None, SHARED, x.shape)


@cached
def matmul(x: Node, weight: Node, dtype: torch.dtype, addend: Node | None = None) -> Node:
    """`x @ weight + addend` for a shared matrix, with operands and result rounded to `dtype`."""
    if len(weight.shape) != 2 or x.shape[-1:] != weight.shape[:1] or weight.domain != SHARED:
        raise ShapeError(f"cannot multiply {x.shape} by {weight.shape}")
    args = (x, weight) if addend is None else (x, weight, addend)
    return _node("matmul", args, dtype, x.domain, (*x.shape[:-1], weight.shape[1]))


def outer(x: Node, y: Node, dtype: torch.dtype) -> Node:
    """`x.T @ y` over all rows: the gradient of a `matmul` for its matrix."""
    return _node("outer", (x, y), dtype, SHARED, (x.shape[-1], y.shape[-1]))


def halo(x: Node, dtype: torch.dtype) -> Node:
    """The other ranks' rows of a value on a shard's own vertices."""
    return _node("halo", (x,), dtype, HALO, x.shape)


def join(x: Node, its_halo: Node) -> Node:
    """`x` on all of a shard's sources. The whole gradient goes to `x`, through the ranks that own it."""
    dtype = its_halo.attr.dtype if its_halo.op == "input" else its_halo.attr
    return _node("join", (x, its_halo), dtype, SOURCE, x.shape)


def pad(x: Node, dtype: torch.dtype) -> Node:
    """A `join` with zeros for a halo. It has no gradient, so only lowering makes it."""
    return _node("join", (x,), dtype, SOURCE, x.shape)


def collect(x: Node, dtype: torch.dtype) -> Node:
    """For each owned vertex, the sum of a value over its copies among all ranks' sources."""
    return _node("collect", (x,), dtype, DESTINATION, x.shape)


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other operands of the same shapes."""
    if tuple(args) == node.args:
        return node
    x = args[0]
    match node.op:
        case "expand":
            return expand(x, node.domain, node.shape)
        case "reshape":
            return reshape(x, node.shape)
        case "permute":
            return permute(x, node.attr)
        case "slice":
            return narrow(x, *node.attr)
        case "cat":
            return cat(node.attr, *args)
        case "fold":
            return fold(node.attr[0], x, node.attr[1])
        case "gather":
            return gather(node.attr, x)
        case "cast":
            return cast(x, node.attr)
        case "matmul":
            return matmul(x, args[1], node.attr, *args[2:])
        case "reduce" | "total" | "outer" | "random" | "halo" | "join" | "collect":
            return _node(node.op, args, node.attr, node.domain, node.shape)
    return apply(node.op, *args)


def rebuild_on(domain: int, node: Node, args: Sequence[Node]) -> Node:
    """The same for operands that have moved to another domain."""
    return expand(args[0], domain, node.shape) if node.op == "expand" else rebuild(node, args)
