"""Works out the per-head scalars of several edges in one vector.

One edge's scores fill few lanes, and the long chain from a dot product through `exp` leaves the processor
idle. Each lane does the same arithmetic as it would alone, so no bit of the result changes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fanin.backends.llvm.lanes import IDLE, Lanes
from fanin.backends.llvm.layout import fold_steps, power_of_two, sources
from fanin.backends.llvm.values import Place, Values, pick
from fanin.program.elementwise import OPERATIONS
from fanin.program.ir import EDGE, Node
from fanin.program.plan import Phase
from fanin.program.walk import behind, in_order

_LARGEST_GROUP = 4


class EdgePlaces(NamedTuple):
    far: Place
    edge: Place
    edge_id: Callable[[], str]

    def enter(self, values: Values) -> None:
        values.far, values.edge, values.edge_id = self


def narrow_values(phase: Phase, at_hand: Sequence[Node], values: Values, turn: int) -> tuple[int, list[Node]]:
    """How many edges of a `turn`, if there is one, to take at once, and which values to make together."""
    roots = [*(node.args[0] for node in phase.reductions), *(value for value, _ in phase.writes), *phase.kept]
    nodes = in_order(roots, stop=lambda node: node.op == "gather" or node in at_hand)
    narrow = [
        node
        for node in nodes
        if node.domain == EDGE
        and (node.op in OPERATIONS or node.op == "fold")
        and node not in at_hand
        and values.extent(node) * 2 <= values.lanes
    ]
    costly = [node for node in narrow if node.op == "fold" or not OPERATIONS[node.op].is_cheap]
    if not costly:
        return 1, []
    widest = power_of_two(max(map(values.extent, costly if turn else narrow)))
    group = min(values.lanes // widest, turn or _LARGEST_GROUP)
    return group, [node for node in narrow if values.extent(node) * group <= values.lanes]


def make_together(nodes: Sequence[Node], edges: Sequence[EdgePlaces], values: Values) -> None:
    """Leaves each edge's share of `nodes` among its known values."""
    block = edges[0].edge.block
    packed: dict[Node, Lanes] = {}

    def side_by_side(node: Node, elements: Sequence[int]) -> Lanes:
        """These elements of each edge's `node`, one edge after another."""
        idle = [IDLE] * (power_of_two(len(edges) * len(elements)) - len(edges) * len(elements))
        if (vector := packed.get(behind(node, ("reshape",)))) is not None:
            return vector.shuffle(
                [i * values.extent(node) + e for i in range(len(edges)) for e in elements] + idle
            )
        width, parts = power_of_two(len(elements)), []
        for places in edges:
            places.enter(values)
            parts.append(values.get(node, places.edge, (*elements, *[IDLE] * (width - len(elements)))))
        lanes = [i * width + lane for i in range(len(edges)) for lane in range(len(elements))]
        return pick(parts.__getitem__, width, lanes + idle)

    for node in nodes:
        extent = values.extent(node)
        if node.op != "fold":
            operands = (
                side_by_side(arg, sources(node, i)[:extent].tolist()) for i, arg in enumerate(node.args)
            )
            packed[node] = OPERATIONS[node.op].llvm(*operands)
        elif (partials := fold_steps(node, values.lanes).shape[2]) == values.lanes:
            vectors = []
            for places in edges:
                places.enter(values)
                vectors += values.partial_folds(node, places.edge)
            (packed[node],) = values.halved(node.attr[0], vectors, len(edges) * extent, partials)
        else:
            packed[node] = side_by_side(node, range(extent))
        (natural,) = values.natural(node)
        for i, places in enumerate(edges):
            share = [IDLE if position == IDLE else i * extent + position for position in natural]
            places.edge.known[node, natural] = packed[node].shuffle(share)
    # Registers cannot hold every edge's rows until they are summed, so those are read again.
    block.do('fence syncscope("singlethread") seq_cst')
    for place in (place for places in edges for place in (places.far, places.edge)):
        place.known = {
            key: lanes for key, lanes in place.known.items() if values.extent(key[0]) < values.lanes
        }
