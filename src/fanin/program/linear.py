"""Rewrites that move matrix products to where they cost least."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch

from fanin.program import ir
from fanin.program.algebra import (
    GraphFacts,
    at_vertices,
    like,
    only_reads,
    partition,
    product,
    scale_and_core,
    sum_like,
    summed,
    terms,
)
from fanin.program.ir import DESTINATION, EDGE, SHARED, SOURCE, Node
from fanin.program.walk import transform, transform_counting_uses

# Up to this many weights, a product on each edge is written out as multiplications and a fold.
LARGEST_INLINE_MATRIX = 1024
# The same for each vertex of a large graph, where the product would otherwise be a pass of its own.
_LARGEST_INLINE_ON_VERTICES = 64


class _Part(NamedTuple):
    """`scale * core`, where the scale is the same along the last axis and so commutes with a matrix."""

    scale: tuple[Node, ...]
    core: Node

    def scaled(self, value: Node) -> Node:
        return product([*self.scale, value])


def _parts(node: Node, depth: int = 4) -> list[_Part]:
    """`node` as a sum of scaled parts, each as wide as `node`."""
    node = node.args[0] if node.op == "expand" and node.args[0].shape[-1:] == node.shape[-1:] else node
    if depth and node.op == "div" and _commutes(node.args[1]) and not _commutes(node.args[0]):
        return _scale_parts(_parts(node.args[0], depth - 1), [1 / node.args[1]])
    scale, core = scale_and_core(node)
    if depth and scale and all(map(_commutes, scale)):
        return _scale_parts(_parts(core, depth - 1), scale)
    if depth and node.op in ("add", "sub"):
        wide = [
            ir.expand(term, term.domain, ir.broadcast(term.shape, node.shape[-1:])) for term in terms(node)
        ]
        return [part for term in wide for part in _parts(term, depth - 1)]
    return [_Part((), node)]


def _scale_parts(parts: list[_Part], scale: list[Node]) -> list[_Part]:
    return [_Part((*part.scale, *scale), part.core) for part in parts]


def _commutes(scale: Node) -> bool:
    return scale.shape[-1:] in ((), (1,))


def _side_of(node: Node) -> int | None:
    return next((side for side in (SOURCE, DESTINATION) if only_reads(node, side)), None)


def _as_cat(node: Node) -> Node | None:
    """`node` as a `cat` on its last axis, also from behind views of the other axes, as in PNA's towers."""
    last = len(node.shape) - 1
    if node.op == "cat":
        return node if node.attr == last else None
    if node.op not in ("reshape", "slice") or last < 0 or node.shape[-1:] != node.args[0].shape[-1:]:
        return None
    if (joined := _as_cat(node.args[0])) is None:
        return None
    if node.op == "slice":
        return ir.cat(last, *(ir.narrow(piece, *node.attr) for piece in joined.args))
    return ir.cat(last, *(ir.reshape(piece, (*node.shape[:-1], piece.shape[-1])) for piece in joined.args))


def _products(x: Node, weight: Node) -> list[tuple[_Part, Node]]:
    """`x @ weight` as a sum of (part, matrix) products."""
    found = []
    for part in _parts(x):
        if (joined := _as_cat(part.core)) is not None:
            for piece, start, stop in ir.parts(joined):
                inner = _products(piece, ir.narrow(weight, 0, start, stop))
                found += [(_Part((*part.scale, *p.scale), p.core), matrix) for p, matrix in inner]
        else:
            found.append((part, weight))
    return found


def _off_edges(
    x: Node, weight: Node, dtype: torch.dtype, facts: GraphFacts, exposed: Sequence[Node] = ()
) -> Node | None:
    """`x @ weight` with the endpoints' share done per vertex, or None if that saves nothing.

    All rows of the `exposed` values meet this weight anyway, so they need no mask.
    """
    merged: dict[_Part, Node] = {}
    for part, matrix in _products(x, weight):
        # `x_i @ A - x_i @ B` is one product with `A - B`.
        fixed, varying = partition(part.scale, lambda scale: scale.domain == SHARED and not scale.shape)
        part, matrix = _Part(tuple(varying), part.core), product([*fixed, matrix])
        merged[part] = merged[part] + matrix if part in merged else matrix
    staying = sum(part.core.shape[-1] for part in merged if _side_of(part.core) is None)
    if staying >= x.shape[-1]:
        return None
    results = []
    for part, matrix in merged.items():
        core, side = part.core, _side_of(part.core)
        if side is None or core.domain == SHARED:
            results.append(part.scaled(ir.matmul(core, matrix, dtype)))
        else:
            is_exposed = core.op == "gather" and core.args[0] in exposed
            rows = at_vertices(core, side, facts, masked=not is_exposed)
            results.append(part.scaled(ir.gather(side, ir.matmul(rows, matrix, dtype))))
    return ir.expand(summed(results), EDGE, (*x.shape[:-1], weight.shape[1]))


def _multiplies_first(x: Node, weight: Node, facts: GraphFacts) -> bool | None:
    """Whether `sum(x @ weight)` is cheaper than `sum(x) @ weight`, backward pass included. None: a draw."""
    before = weight.shape[1] * (2 if x.needs_grad or weight.needs_grad else 1)
    after = weight.shape[0] * (2 if x.needs_grad else 1)
    if not facts.is_square:
        # The side with fewer vertices has the smaller product; move only if the sum gets no wider.
        return True if facts.has_fewer_sources and before <= after else False if after <= before else None
    return None if before == after else before < after


def _is_sum(node: Node) -> bool:
    return node.op == "reduce" and node.attr[0] == "sum"


def place_products(roots: Sequence[Node], facts: GraphFacts) -> list[Node]:
    """Takes endpoint products off the edges, and puts each product on the cheaper side of its sum."""

    def hoist(node: Node) -> Node:
        if node.op == "matmul" and node.domain == EDGE:
            return _off_edges(node.args[0], node.args[1], node.attr, facts) or node
        return node

    roots = transform(roots, hoist)
    for rule in (_multiply_after_sum, _multiply_before_sum):
        roots = transform_counting_uses(roots, functools.partial(rule, facts))
    return transform(transform(roots, _scaled_afterwards), functools.partial(_written_out, facts))


def _multiply_after_sum(facts: GraphFacts, node: Node, uses: Counter[Node]) -> Node | None:
    if not _is_sum(node) or not node.shape or uses[node.args[0]] > 1:
        return None
    side = node.attr[1]

    moved, others = [], []
    for part in _parts(node.args[0]):
        core = part.core
        if core.op == "matmul" and core.domain == EDGE and uses[core] <= 1:
            x, inner = core.args[0], core
        elif (
            core.op == "gather"
            and core.attr != side
            and (inner := core.args[0]).op == "matmul"
            and max(uses[core], uses[inner]) <= 1
            and _multiplies_first(inner.args[0], inner.args[1], facts) is False
        ):
            x = ir.gather(core.attr, _unmasked(inner.args[0], core.attr))
        else:
            others.append(part.scaled(core))
            continue
        moved.append(ir.matmul(sum_like(node, part.scaled(x)), inner.args[1], inner.attr))
    if not moved:
        return None
    return like(summed([*moved, *([sum_like(node, summed(others))] if others else [])]), node)


def _unmasked(rows: Node, side: int) -> Node:
    is_masked = rows.op == "where" and rows.args[0] is (ir.degree(side, rows.domain) > 0)
    return like(rows.args[1], rows) if is_masked else rows


def _multiply_before_sum(facts: GraphFacts, node: Node, uses: Counter[Node]) -> Node | None:
    if node.op != "matmul" or node.domain in (EDGE, SHARED) or uses[node.args[0]] > 1:
        return None
    x, weight = node.args
    sums, others = partition(_parts(x), lambda part: _is_sum(part.core))
    if len(sums) != 1 or uses[sums[0].core] > 1:
        return None
    message = sums[0].core.args[0]
    gathered = [part.core for part in _parts(message)]
    if len(gathered) != 1 or gathered[0].op != "gather" or not _multiplies_first(gathered[0], weight, facts):
        return None
    # A vertex's own term can share the product only if it is the very tensor that is gathered.
    exposed = [part.core for part in others]
    if any(core is not gathered[0].args[0] for core in exposed):
        return None
    narrow = _off_edges(message, weight, node.attr, facts, exposed)
    if narrow is None:
        return None
    result = sums[0].scaled(ir.reduce("sum", sums[0].core.attr[1], node.domain, narrow))
    return like(
        summed([result, *(part.scaled(ir.matmul(part.core, weight, node.attr)) for part in others)]), node
    )


def _scaled_afterwards(node: Node) -> Node:
    """`cat([a, a * s]) @ w` as one product of `a` with both parts of `w`, and `s` applied to its result.

    The arithmetic is the same, but the wide operand and its gradient are never stored.
    """
    if node.op != "matmul" or node.domain in (EDGE, SHARED):
        return node
    x, weight = node.args
    axis, width = len(x.shape) - 1, weight.shape[1]
    pieces = [(x, 0, x.shape[axis])]
    scaled: set[Node] = set()
    blocks: dict[Node, list[tuple[tuple[Node, ...], Node]]] = {}
    while pieces:
        piece, start, stop = pieces.pop()
        if piece.op == "cat" and piece.attr == axis and piece not in scaled:
            pieces += [(part, start + begin, start + end) for part, begin, end in ir.parts(piece)]
            scaled.update(_unscaled(part).core for part in piece.args if _unscaled(part).scale)
        else:
            scale, core = _Part((), piece) if piece in scaled else _unscaled(piece)
            blocks.setdefault(core, []).append((scale, ir.narrow(weight, 0, start, stop)))
    if not any(len(uses) > 1 and core.shape[axis] > width for core, uses in blocks.items()):
        return node
    results = []
    for core, uses in blocks.items():
        joined = ir.matmul(core, ir.cat(1, *(matrix for _, matrix in uses)), node.attr)
        for i, (scale, _) in enumerate(uses):
            results.append(product([*scale, ir.narrow(joined, axis, i * width, (i + 1) * width)]))
    return summed(results)


def _unscaled(node: Node) -> _Part:
    if node.op == "mul":
        scale, cores = partition(node.args, _commutes)
        if len(cores) == 1 and (cores[0].domain, cores[0].shape) == (node.domain, node.shape):
            return _Part(tuple(scale), cores[0])
    return _Part((), node)


def _written_out(facts: GraphFacts, node: Node) -> Node:
    if node.op != "matmul" or node.domain == SHARED or not (node.domain == EDGE or facts.is_large):
        return node
    x, weight = node.args
    if x.size * weight.shape[1] > (
        LARGEST_INLINE_MATRIX if node.domain == EDGE else _LARGEST_INLINE_ON_VERTICES
    ):
        return node
    if weight.shape[1] < min(8, weight.shape[0]):
        # Few outputs: keep the long axis last, where the vectors run.
        spread = ir.reshape(x, (*x.shape[:-1], 1, x.shape[-1])) * ir.permute(weight, (1, 0))
        return ir.reshape(ir.fold("sum", spread, (len(x.shape),)), node.shape)
    spread = ir.reshape(x, (*x.shape, 1)) * weight
    return ir.reshape(ir.fold("sum", spread, (len(x.shape) - 1,)), node.shape)


def with_addends(roots: Sequence[Node], dtype: torch.dtype) -> list[Node]:
    """Lets a per-vertex matrix product add its bias, or another term, as it goes."""

    def absorb(node: Node, uses: Counter[Node]) -> Node | None:
        if node.op != "add" or node.domain == EDGE:
            return None
        for term, addend in (node.args[::-1], node.args):
            fits = (term.domain, term.shape) == (node.domain, node.shape)
            is_free = term.op == "matmul" and len(term.args) == 2 and uses[term] == 1
            if (
                fits
                and is_free
                and (term.attr == dtype or (addend.domain == SHARED and dtype == torch.float32))
            ):
                return ir.matmul(term.args[0], term.args[1], term.attr, addend)
        return None

    return transform_counting_uses(roots, absorb)
