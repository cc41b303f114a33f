"""Reverse-mode differentiation in the IR. The gradient of a program is another program."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from fanin.program import ir
from fanin.program.elementwise import OPERATIONS
from fanin.program.ir import EDGE, SHARED, Node
from fanin.program.walk import depending_on, in_order


def gradients(seeds: Sequence[tuple[Node, Node]], wanted: Sequence[Node]) -> list[Node | None]:
    """The gradient of each wanted input, given (output, its gradient) pairs. None where there is no path."""
    order = in_order(output for output, _ in seeds)
    active = depending_on(wanted, order)
    found: dict[Node, Node] = {}

    def add(node: Node, share: Node) -> None:
        found[node] = found[node] + share if node in found else share

    for output, seed in seeds:
        add(output, seed)
    for node in reversed(order):
        if node in found and node in active and node.args:
            for arg, share in zip(node.args, _shares(node, found[node]), strict=False):
                if share is not None and arg in active:
                    add(arg, _unbroadcast(share, arg))
    return [found.get(node) for node in wanted]


def _unbroadcast(share: Node, arg: Node) -> Node:
    if arg.domain == SHARED and share.domain != SHARED:
        share = ir.total(share)
    repeated = tuple(axis for axis, size in enumerate(ir.padded(arg.shape, len(share.shape))) if size == 1)
    return ir.reshape(ir.fold("sum", share, repeated), arg.shape)


def _zeros(like: Node, axis: int, size: int) -> Node:
    return ir.expand(ir.constant(0.0), like.domain, ir.resized(like.shape, axis, size))


def _transposed(matrix: Node) -> Node:
    return ir.permute(matrix, (1, 0))


def _shares(node: Node, g: Node) -> Sequence[Node | None]:
    x = node.args[0]
    match node.op:
        case "expand" | "cast":
            return (g,)
        case "reshape":
            return (ir.reshape(g, x.shape),)
        case "permute":
            return (ir.permute(g, tuple(node.attr.index(axis) for axis in range(len(x.shape)))),)
        case "slice":
            axis, start, stop = node.attr
            return (ir.cat(axis, _zeros(x, axis, start), g, _zeros(x, axis, x.shape[axis] - stop)),)
        case "cat":
            return [ir.narrow(g, node.attr, start, stop) for _, start, stop in ir.parts(node)]
        case "fold":
            kind, axes = node.attr
            if kind == "sum":
                return (ir.expand(g, x.domain, x.shape),)
            is_best = ir.apply("eq", x, node)
            return (ir.where(is_best, g / ir.fold("sum", is_best, axes), 0.0),)
        case "gather":
            return (ir.reduce("sum", node.attr, x.domain, g),)
        case "reduce":
            kind, side = node.attr
            if kind == "sum":
                return (ir.gather(side, g),)
            is_best = ir.apply("eq", x, ir.gather(side, node))
            ties = ir.apply("maximum", ir.reduce("sum", side, node.domain, is_best), 1.0)
            return (ir.where(is_best, ir.gather(side, g / ties), 0.0),)
        case "total":
            return (ir.expand(g, x.domain, x.shape),)
        case "matmul":
            return ir.matmul(g, _transposed(node.args[1]), node.attr), ir.outer(x, g, node.attr), g
        case "outer":
            return ir.matmul(node.args[1], _transposed(g), node.attr), ir.matmul(x, g, node.attr)
        case "join":
            return (ir.collect(g, torch.promote_types(node.attr, torch.float32)),)
        case "collect":
            return (ir.join(g, ir.halo(g, node.attr)),)
        case "random" | "halo":
            return ()
    rule = OPERATIONS[node.op].gradient
    return () if rule is None else rule(g, node, *node.args)


def worth_keeping(results: Sequence[Node], seeds: Sequence[Node]) -> list[Node]:
    """The reductions, products and products' operands in a gradient that the forward pass can make.

    All are per vertex or shared: whatever lives on edges is computed again.
    """
    seeded = depending_on(seeds, in_order(results))

    def is_kept(node: Node) -> bool:
        is_costly = node.op in ir.CONTRACTIONS or (node.op == "cast" and node.domain != SHARED)
        return is_costly and node.op != "join" and node.domain != EDGE and node not in seeded

    return [node for node in in_order(results, stop=is_kept) if is_kept(node)]
