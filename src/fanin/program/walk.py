"""Traversals of the IR, without recursion."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from fanin.program import ir
from fanin.program.ir import Node


class _Expression(Protocol):
    @property
    def args(self) -> Sequence[Any]: ...


E = TypeVar("E", bound=_Expression)


def in_order(roots: Iterable[E], stop: Callable[[E], bool] | None = None) -> list[E]:
    """Every node under `roots`, operands first. A node where `stop` holds is listed but not entered."""
    order: list[E] = []
    seen: set[E] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_done = stack.pop()
        if is_done:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if stop is None or not stop(node):
                stack += [(arg, False) for arg in reversed(node.args)]
    return order


def depending_on(
    sources: Iterable[Node], order: Iterable[Node], except_through: Container[str] = ()
) -> set[Node]:
    """The sources, and the nodes of `order` that are computed from any of them."""
    reached = set(sources)
    for node in order:
        if node.op not in except_through and any(arg in reached for arg in node.args):
            reached.add(node)
    return reached


def transform(roots: Sequence[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """Applies `rule` to each node, after its operands."""
    new: dict[Node, Node] = {}
    for node in in_order(roots):
        new[node] = rule(ir.rebuild(node, [new[arg] for arg in node.args]))
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    new = dict(replacements)
    for node in in_order(roots, stop=replacements.__contains__):
        if node not in new:
            new[node] = ir.rebuild(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]


def transform_counting_uses(
    roots: Sequence[Node], rule: Callable[[Node, Counter[Node]], Node | None]
) -> list[Node]:
    """Like `transform`, for a rule that must know how often each node is used. None keeps the node."""
    order = in_order(roots)
    uses = Counter([*roots, *(arg for node in order for arg in node.args)])
    new: dict[Node, Node] = {}
    for node in order:
        rebuilt = ir.rebuild(node, [new[arg] for arg in node.args])
        new[node] = rule(rebuilt, uses) or rebuilt
        uses[new[node]] = max(uses[new[node]], uses[node])
    return [new[root] for root in roots]


def behind(node: Node, views: Sequence[str]) -> Node:
    """What `node` is a view of."""
    while node.op in views:
        node = node.args[0]
    return node
