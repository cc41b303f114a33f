"""Orders a kernel's terms into as few loops over a row's edges as it can."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fanin.backends.triton import terms
from fanin.backends.triton.lowering import Lowered
from fanin.backends.triton.memory import Access, Line, Place
from fanin.backends.triton.terms import EDGES, IS_EDGE, POSITION, Term, apply, constant, is_operation
from fanin.program.walk import in_order

_DEEPEST_PRODUCT = 8


class Loop(NamedTuple):
    """Each peak comes before the sums that it weights."""

    reductions: list[Term]
    stores: list[Term]
    # The values that an earlier loop kept, and the loads that bring them back.
    recalled: dict[Term, Term]


class Body(NamedTuple):
    """What a kernel does for one row."""

    loops: list[Loop]
    stores: list[Term]
    totals: list[tuple[Term, Access]]
    # A row for each edge, of the values that loops hand on.
    kept: Line
    # A row for each piece of a hub, of its reductions.
    partials: Line

    @property
    def terms(self) -> list[Term]:
        totals = [target.store(share) for share, target in self.totals]
        return in_order([*(store for loop in self.loops for store in loop.stores), *self.stores, *totals])


def arrange(lowered: Lowered) -> Body:
    new: dict[Term, Term] = {}
    for old in in_order([*lowered.stores, *(share for share, _ in lowered.totals)]):
        new[old] = _online(terms.rebuild(old, [new[arg] for arg in old.args]))
    stores = [new[store] for store in lowered.stores]
    totals = [(new[share], target) for share, target in lowered.totals]
    reductions = [value for value in in_order([*stores, *(s for s, _ in totals)]) if value.is_reduction]
    on_edges = [store for store in stores if EDGES in store.axes]
    count = max([0, *(r.loops_before for r in reductions), *(store.loops_before + 1 for store in on_edges)])
    loops = [
        Loop(
            [value for value in reductions if value.loops_before == i + 1],
            [store for store in on_edges if store.loops_before == i],
            {},
        )
        for i in range(count)
    ]
    kept = _hand_on(loops, {new[value] for value in lowered.worth_keeping if value in new})
    on_rows = [store for store in stores if EDGES not in store.axes]
    return Body(loops, on_rows, totals, kept, Line("partials", reductions))


def edge_terms(loop: Loop, stop: Callable[[Term], bool] = lambda value: False) -> list[Term]:
    """What one turn of a loop makes, and the values from outside it that it reads."""
    roots = [value.args[0] for value in loop.reductions] + loop.stores
    return in_order(roots, stop=lambda value: EDGES not in value.axes or stop(value))


def _hand_on(loops: Sequence[Loop], worth_keeping: set[Term]) -> Line:
    made_in: dict[Term, Loop] = {}
    recalls = []
    for loop in loops:
        for value in edge_terms(loop, made_in.__contains__):
            if value in worth_keeping and EDGES in value.axes and made_in.setdefault(value, loop) is not loop:
                recalls.append((value, loop))
    line, edge = Line("kept", dict.fromkeys(value for value, _ in recalls)), Place(POSITION, IS_EDGE)
    for value in line.indices:
        made_in[value].stores.append(line.access(value, edge).store(value))
    for value, loop in recalls:
        loop.recalled[value] = line.access(value, edge).load()
    return line


def finite_or_zero(peak: Term) -> Term:
    """What a softmax subtracts from its scores."""
    return apply("where", apply("le", peak, constant(-math.inf)), constant(0.0), peak)


def _factors(value: Term, depth: int = _DEEPEST_PRODUCT) -> list[Term]:
    if depth and is_operation(value, "mul") and EDGES in value.axes:
        return [factor for arg in value.args for factor in _factors(arg, depth - 1)]
    return [value]


def _peak_of(weight: Term) -> Term | None:
    """The max, if this is `exp(score - max(score))`."""
    if not (is_operation(weight, "exp") and is_operation(weight.args[0], "sub")):
        return None
    score, shift = weight.args[0].args
    peak = terms.reduce("max", score)
    return peak if shift is finite_or_zero(terms.unless_alone(peak)) else None


def _online(value: Term) -> Term:
    """Moves a sum that a softmax weights into the loop that finds the softmax's max (online softmax)."""
    if value.op != "reduce" or value.attr != "sum":
        return value
    factors = _factors(value.args[0])
    for i, weight in enumerate(factors):
        if (peak := _peak_of(weight)) is None:
            continue
        others = factors[:i] + factors[i + 1 :]
        early = [factor for factor in others if factor.loops_before < peak.loops_before]
        late = [factor for factor in others if factor not in early]
        if not any(EDGES in factor.axes for factor in late):
            total = terms.weighted(_product(early), peak)
            return terms.unless_alone(_product([*late, total])) if late else total
    return value


def _product(factors: list[Term]) -> Term:
    narrow_first = sorted(factors, key=lambda factor: len(factor.axes))
    return functools.reduce(functools.partial(apply, "mul"), narrow_first or [constant(1.0)])
