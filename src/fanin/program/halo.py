"""Turns a program on a square graph into one on a shard, whose sources are its own vertices and their halo.

Every rank must arrive at the same exchanges, so nothing here may depend on one rank's sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from fanin.program import ir
from fanin.program.ir import DESTINATION, HALO, SHARED, SOURCE, Node
from fanin.program.walk import behind, in_order, transform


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

    def stored_dtype(node: Node) -> torch.dtype:
        return node.attr.dtype if node.op == "input" else node.attr if node.op in ir.TYPED else dtype

    def width(values: list[Node]) -> int:
        sent = (node for node in values if node.op != "degree" and not inputs.is_constant(node))
        return sum(node.size * stored_dtype(node).itemsize for node in sent)

    def joined(value: Node) -> Node:
        if value.op == "degree":
            value = ir.load(inputs.degree(value.attr), DESTINATION, (), torch.int64)
        if inputs.is_constant(value):
            return ir.join(
                value, ir.load(inputs.first_halo + value.attr.number, HALO, value.shape, value.attr.dtype)
            )
        return ir.join(value, ir.halo(value, stored_dtype(value)))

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
                elif inner.op == "expand":
                    at_sources[inner] = ir.expand(at_sources[inner.args[0]], SOURCE, inner.shape)
                else:
                    at_sources[inner] = ir.rebuild(inner, [at_sources[arg] for arg in inner.args])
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


def _frontiers(gathered: list[Node]) -> list[list[Node]]:
    """Sets of values that all the gathered ones follow from, those that cost the least work first."""

    def nearest(is_cut: Callable[[Node], bool]) -> list[Node]:
        def stops(node: Node) -> bool:
            return node.domain == SHARED or not node.args or node.op == "reduce" or is_cut(node)

        return [node for node in in_order(gathered, stops) if stops(node) and node.domain != SHARED]

    themselves = {behind(node, ["reshape"]) for node in gathered}
    products = nearest(lambda node: node.op in ir.TYPED)
    return [
        products,
        nearest(themselves.__contains__),
        nearest(lambda node: node.op in ir.TYPED and not (node.op == "matmul" and node in products)),
    ]
