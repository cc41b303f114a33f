"""Turns a program on a square graph into one on a shard, whose sources are its own vertices and their halo.

Every rank must arrive at the same exchanges, so nothing here may depend on one rank's sizes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from fanin.program import ir
from fanin.program.ir import DESTINATION, HALO, SHARED, SOURCE, Node
from fanin.program.walk import behind, in_order, transform, transform_counting_uses


class ShardInputs(NamedTuple):
    """The traced inputs are followed by the two sides' degrees, and then by a halo for each of all those."""

    traced: int
    # The inputs that the graph fixes. Their halos are fetched once, and given like any input.
    constants: tuple[int, ...]

    def degree(self, side: int) -> int:
        return self.traced + side

    @property
    def first_halo(self) -> int:
        return self.traced + 2

    def is_constant(self, node: Node) -> bool:
        return node.op == "input" and (node.attr.number in self.constants or node.attr.number >= self.traced)


def across_ranks(roots: Sequence[Node], inputs: ShardInputs, dtype: torch.dtype) -> list[Node]:
    """Sends the narrowest values that the sources' side can be computed from."""

    def with_whole_degrees(node: Node) -> Node:
        if node.op == "degree" and node.attr == SOURCE:
            return ir.load(inputs.degree(SOURCE), DESTINATION, (), torch.int64)
        return node

    def width(values: list[Node]) -> int:
        sent = (node for node in values if node.op != "degree" and not inputs.is_constant(node))
        return sum(node.size * _stored_dtype(node, dtype).itemsize for node in sent)

    def joined(value: Node) -> Node:
        if value.op == "degree":
            value = ir.load(inputs.degree(value.attr), DESTINATION, (), torch.int64)
        if inputs.is_constant(value):
            return ir.join(
                value, ir.load(inputs.first_halo + value.attr.number, HALO, value.shape, value.attr.dtype)
            )
        return ir.join(value, ir.halo(value, _stored_dtype(value, dtype)))

    roots = transform(roots, with_whole_degrees)
    order = in_order(roots)
    gathered = [node.args[0] for node in order if node.op == "gather" and node.attr == SOURCE]
    sent = set(min(_frontiers(gathered), key=width))
    new: dict[Node, Node] = {}
    at_sources: dict[Node, Node] = {}
    for node in order:
        if node.op == "gather" and node.attr == SOURCE:
            for inner in in_order(node.args, lambda inner: inner in sent or inner.domain == SHARED):
                if inner.domain == SHARED:
                    at_sources[inner] = new[inner]
                elif inner in sent:
                    at_sources[inner] = joined(new[inner])
                else:
                    at_sources[inner] = _on_sources(inner, at_sources)
            new[node] = ir.gather(SOURCE, at_sources[node.args[0]])
        elif node.op == "reduce" and node.attr[1] == SOURCE:
            if node.attr[0] != "sum":
                raise NotImplementedError(
                    "on a shard, only a sum can be taken over a vertex's outgoing edges"
                )
            new[node] = ir.collect(ir.reduce("sum", SOURCE, SOURCE, new[node.args[0]]), dtype)
        else:
            new[node] = ir.rebuild(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]


def collected_last(roots: Sequence[Node], dtype: torch.dtype) -> list[Node]:
    """Moves the work that follows a `collect` before it, where it shares the pass that makes the sums."""

    def is_leaf(node: Node) -> bool:
        return node.domain == SHARED or not node.args or node.op in ir.CONTRACTIONS

    def padded(term: Node) -> Node:
        new: dict[Node, Node] = {}
        for node in in_order([term], is_leaf):
            if node.domain == SHARED:
                new[node] = node
            else:
                new[node] = (
                    ir.pad(node, _stored_dtype(node, dtype)) if is_leaf(node) else _on_sources(node, new)
                )
        return ir.where(ir.pad(ir.constant(1.0), dtype) > 0, new[term], 0.0)

    def sum_earlier(node: Node, uses: Counter[Node]) -> Node | None:
        for shares, term in (node.args, node.args[::-1]) if node.op == "add" else ():
            is_alone = shares.op == "collect" and uses[shares] == 1 and shares.shape == node.shape
            if is_alone and not any(inner.op in ("collect", "degree") for inner in in_order([term], is_leaf)):
                return ir.collect(shares.args[0] + padded(term), shares.attr)
        return None

    def total_earlier(node: Node) -> Node:
        # Only the sum of the ranks' totals means anything, and that stays the same.
        if node.op == "total" and (shares := behind(node.args[0], ["reshape"])).op == "collect":
            return ir.total(ir.reshape(shares.args[0], node.shape))
        return node

    def total_on_sources(node: Node) -> Node:
        is_stored = node.op == "total" and node.args[0].op == "input" and node.args[0].domain == DESTINATION
        return ir.total(ir.pad(node.args[0], node.args[0].attr.dtype)) if is_stored else node

    roots = transform(roots, total_earlier)
    merged = transform_counting_uses(roots, sum_earlier)
    # A bias's gradient would otherwise keep the pass over the owned vertices for itself.
    return merged if merged == roots else transform(merged, total_on_sources)


def _stored_dtype(node: Node, dtype: torch.dtype) -> torch.dtype:
    return node.attr.dtype if node.op == "input" else node.attr if node.op in ir.TYPED else dtype


def _on_sources(node: Node, new: dict[Node, Node]) -> Node:
    return ir.rebuild_on(SOURCE, node, [new[arg] for arg in node.args])


def _frontiers(gathered: list[Node]) -> list[list[Node]]:
    """Sets of values that all the gathered ones follow from, those that cost the least work first."""

    def nearest(is_cut: Callable[[Node], bool]) -> list[Node]:
        def stops(node: Node) -> bool:
            return node.domain == SHARED or not node.args or node.op == "reduce" or is_cut(node)

        return [node for node in in_order(gathered, stops) if stops(node) and node.domain != SHARED]

    themselves = {behind(node, ["reshape"]) for node in gathered}
    products = nearest(lambda node: node.op in ir.TYPED)
    return [
        # Small products may have been written out as folds.
        nearest(lambda node: node.op in ir.TYPED or node.op == "fold"),
        products,
        nearest(themselves.__contains__),
        nearest(lambda node: node.op in ir.TYPED and not (node.op == "matmul" and node in products)),
    ]
