"""The two rounds of rewriting: `optimise` before differentiation, `lower` just before running.

The gradient of a maximum finds its edges by computing their messages again and comparing. So outside sums,
whose results are kept, `lower` must round a value alike in every program that contains it: its rules look
only at the value itself, and never into a reduction or a matrix product.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from fanin.program import ir
from fanin.program.algebra import (
    GraphFacts,
    at_vertices,
    factors,
    like,
    only_reads,
    partition,
    product,
    scale_and_core,
    simplified_sum,
    summed,
    terms,
)
from fanin.program.halo import collected_last
from fanin.program.ir import DESTINATION, EDGE, SOURCE, Node
from fanin.program.linear import place_products, with_addends
from fanin.program.reductions import variance
from fanin.program.walk import behind, in_order, transform


def optimise(roots: Sequence[Node], facts: GraphFacts, dtype: torch.dtype) -> list[Node]:
    def one_vertex_domain(node: Node) -> Node:
        if node.op == "input" and node.domain == SOURCE:
            return ir.load(node.attr.number, DESTINATION, node.shape, node.attr.dtype, node.attr.needs_grad)
        return node

    if facts.is_square:
        roots = transform(roots, one_vertex_domain)
    if any(node.op == "matmul" for node in in_order(roots)):
        roots = place_products(roots, facts)
    roots = transform(
        roots, lambda node: _simplified_reduction(node, facts, dtype) if node.op == "reduce" else node
    )
    return transform(with_addends(roots, dtype), _with_marked_operand)


def _with_marked_operand(node: Node) -> Node:
    """A product's operand is stored anyway. The cast tells the gradient to keep it, not to make it again."""
    if node.op == "matmul" and node.domain in (SOURCE, DESTINATION):
        x = behind(node.args[0], ("reshape", "slice", "permute"))
        if x.args and x.op not in ir.CONTRACTIONS:
            return ir.rebuild(node, [ir.cast(node.args[0], node.attr), *node.args[1:]])
    return node


def _simplified_reduction(node: Node, facts: GraphFacts, dtype: torch.dtype) -> Node:
    kind, side = node.attr
    if kind == "sum":
        return simplified_sum(node, facts)
    message = node.args[0]
    fixed, varying = partition(terms(message), lambda term: only_reads(term, side))
    # Regrouping several varying terms would round differently, and so break or make ties.
    if not fixed or len(varying) != 1:
        return variance(message, dtype) if kind == "var" else node
    shift = at_vertices(summed(fixed), side, facts)
    if kind == "var":
        # The shift changes nothing, but it keeps its zero gradient and its NaNs.
        return like(variance(varying[0], dtype) + shift * 0.0, node)
    return like(ir.reduce(kind, side, node.domain, varying[0]) + shift, node)


def lower(roots: Sequence[Node], facts: GraphFacts, dtype: torch.dtype) -> list[Node]:
    def simplify(node: Node) -> Node:
        return simplified_sum(node, facts) if node.op == "reduce" and node.attr[0] == "sum" else node

    def hoist(node: Node) -> Node:
        if (
            node.domain == EDGE
            and node.op not in ("gather", "expand")
            and node.reads in ({SOURCE}, {DESTINATION})
        ):
            (side,) = node.reads
            return ir.gather(side, at_vertices(node, side, facts, masked=False))
        return node

    def without_idle_cast(node: Node) -> Node:
        return node.args[0] if node.op == "cast" and node.attr == dtype else node

    for rule in (_without_detach, _narrow_factors_first, simplify, hoist, without_idle_cast):
        roots = transform(roots, rule)
    roots = with_addends(roots, dtype)
    return collected_last(roots, dtype) if any(node.op == "collect" for node in in_order(roots)) else roots


def _without_detach(node: Node) -> Node:
    return node.args[0] if node.op == "detach" else node


def _narrow_factors_first(node: Node) -> Node:
    if node.op == "mul":
        scale, core = scale_and_core(node)
        return like(product(scale) * core, node)
    if node.op == "fold" and node.attr[0] == "sum":
        x, axes = node.args[0], node.attr[1]

        def is_fixed(factor: Node) -> bool:
            return all(ir.padded(factor.shape, len(x.shape))[axis] == 1 for axis in axes)

        fixed, varying = partition(factors(x), is_fixed)
        if fixed and varying:
            rest = product(varying)
            sizes = ir.padded(rest.shape, len(x.shape))
            shape = tuple(x.shape[axis] if axis in axes else size for axis, size in enumerate(sizes))
            return like(product(fixed) * ir.fold("sum", ir.expand(rest, rest.domain, shape), axes), node)
    return node
