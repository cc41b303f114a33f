"""Sums and products taken apart and put together, and endpoint work moved from edges to vertices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from fanin.program import ir
from fanin.program.ir import DESTINATION, EDGE, SHARED, Node
from fanin.program.walk import in_order

T = TypeVar("T")
# Taking a chain apart forgets what its links shared, so long ones are left whole.
_DEEPEST_CHAIN = 6


class GraphFacts(NamedTuple):
    """What the rewrites may assume about the graph."""

    is_square: bool
    # For each side: every vertex has an edge, so nothing needs masking.
    covers: tuple[bool, bool] = (False, False)
    has_fewer_sources: bool = False
    # The widest value on all the edges together is no larger than a tile.
    has_few_edges: bool = False
    # Fusing small products into the kernels repays the time to compile them.
    is_large: bool = False

    def domain(self, side: int) -> int:
        return DESTINATION if self.is_square else side


def partition(items: Iterable[T], test: Callable[[T], bool]) -> tuple[list[T], list[T]]:
    passed: list[T] = []
    failed: list[T] = []
    for item in items:
        (passed if test(item) else failed).append(item)
    return passed, failed


def summed(nodes: Sequence[Node]) -> Node:
    return functools.reduce(operator.add, nodes, ir.constant(0.0))


def product(nodes: Sequence[Node]) -> Node:
    """Narrow and shared factors first, so that fewer wide multiplications remain."""
    ordered = sorted(nodes, key=lambda node: (node.size, node.domain != SHARED))
    return functools.reduce(operator.mul, ordered, ir.constant(1.0))


def like(node: Node, model: Node) -> Node:
    return ir.expand(node, model.domain, model.shape)


def terms(node: Node, depth: int = _DEEPEST_CHAIN) -> list[Node]:
    """Values that add up to `node`, after broadcasting."""
    if depth and node.op in ("add", "sub"):
        right = terms(node.args[1], depth - 1)
        return terms(node.args[0], depth - 1) + (right if node.op == "add" else [-term for term in right])
    return [node]


def factors(node: Node, depth: int = _DEEPEST_CHAIN) -> list[Node]:
    """Values whose product is `node`, after broadcasting."""
    if depth and node.op in ("mul", "expand"):
        return [factor for arg in node.args for factor in factors(arg, depth - 1)]
    if depth and node.op == "reshape":
        inner = factors(node.args[0], depth - 1)
        if all(factor.size in (1, node.size) for factor in inner) and any(f.size == node.size for f in inner):
            return [ir.reshape(factor, node.shape if factor.size == node.size else ()) for factor in inner]
    return [node]


def scale_and_core(node: Node, depth: int = _DEEPEST_CHAIN) -> tuple[list[Node], Node]:
    """Splits off the factors that are narrower than `node`, also from behind a gather."""
    if depth and node.op == "gather":
        scales, core = scale_and_core(node.args[0], depth - 1)
        return [_on_edges(node.attr, scale) for scale in scales], ir.gather(node.attr, core)
    if depth and node.op == "mul":
        narrow, wide = partition(node.args, lambda arg: arg.size < node.size)
        if wide:
            split = [scale_and_core(arg, depth - 1) for arg in wide]
            core = functools.reduce(operator.mul, (core for _, core in split))
            return narrow + [scale for scales, _ in split for scale in scales], core
    return [], node


def _on_edges(side: int, node: Node) -> Node:
    return node if node.domain == SHARED else ir.gather(side, node)


def only_reads(node: Node, side: int) -> bool:
    """Whether a value is the same on all the edges of a vertex on `side`."""
    return node.domain == SHARED or (node.domain == EDGE and node.reads <= {side})


def at_vertices(node: Node, side: int, facts: GraphFacts, masked: bool = True) -> Node:
    """An edge value that `only_reads` one side, computed once for each vertex there.

    Masked, a vertex without edges holds 0 and passes no gradient on, even where its derivative is infinite.
    """
    domain = facts.domain(side)
    has_edges = ir.degree(side, domain) > 0
    masked = masked and not facts.covers[side]

    def mask(value: Node) -> Node:
        return ir.where(has_edges, value, 0.0) if masked else value

    new: dict[Node, Node] = {}
    for inner in in_order([node], stop=lambda inner: inner.op == "gather" or inner.domain == SHARED):
        if inner.domain == SHARED:
            new[inner] = inner
        elif inner.op == "gather":
            new[inner] = mask(inner.args[0]) if inner.needs_grad else inner.args[0]
        else:
            args = [new[arg] for arg in inner.args]
            if inner.op == "matmul":
                args[0] = mask(args[0])
            else:
                args = [mask(arg) if arg.domain == SHARED and arg.needs_grad else arg for arg in args]
            new[inner] = ir.rebuild_on(domain, inner, args)
    return ir.expand(mask(new[node]), domain, node.shape)


def sum_like(model: Node, message: Node) -> Node:
    """The sum of `message` over the same edges, and to the same vertices, as the reduction `model`."""
    return ir.reduce("sum", model.attr[1], model.domain, ir.expand(message, EDGE, message.shape))


def simplified_sum(node: Node, facts: GraphFacts) -> Node:
    """Takes out of a sum over edges whatever is the same for all of them."""
    side, message = node.attr[1], node.args[0]

    def own(value: Node) -> Node:
        return at_vertices(value, side, facts)

    degree = ir.degree(side, node.domain)
    fixed, varying = partition(terms(message), lambda term: only_reads(term, side))
    if not varying:
        return like(own(message) * degree, node)
    # Summing `x_j - x_i` as two parts would lose the digits that they share, unless a product already has.
    if fixed and all(term.op == "gather" and term.args[0].op == "matmul" for term in varying):
        return like(
            simplified_sum(sum_like(node, summed(varying)), facts) + own(summed(fixed)) * degree, node
        )
    far, mixed = partition(varying, lambda term: only_reads(term, 1 - side))
    if len(far) > 1 and mixed and not fixed:
        return like(sum_like(node, summed(far) + summed(mixed)), node)
    fixed, varying = partition(factors(message), lambda factor: only_reads(factor, side))
    if fixed:
        return like(sum_like(node, product(varying)) * own(product(fixed)), node)
    return like(sum_like(node, message.args[0]), node) if message.op == "expand" else node
