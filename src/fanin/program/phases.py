"""Orders one sweep's work into loops over a row's edges."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from fanin.program import ir
from fanin.program.ir import EDGE, Node
from fanin.program.plan import Phase, Sweep, Write
from fanin.program.walk import in_order

WIDEST_STORED_ON_EDGES = 32
_NARROWEST_COSTLY_FOLD = 16


def worth_storing(order: Sequence[Node]) -> set[Node]:
    """The per-edge scalars (one a head) that took a dot product to make."""
    limit: dict[Node, int] = {}
    for node in order:
        limit[node] = max((limit[arg] for arg in node.args), default=0) if node.domain == EDGE else 0
        if node.op == "fold" and node.domain == EDGE and node.args[0].size >= _NARROWEST_COSTLY_FOLD:
            limit[node] = max(limit[node], min(node.args[0].size // 4, WIDEST_STORED_ON_EDGES))
    return {node for node in order if 0 < node.size <= limit[node] and node.op not in ir.VIEWS}


def as_sweep(writes: Sequence[Write], side: int, dtype: torch.dtype) -> Sweep:
    order = in_order(value for value, _ in writes)
    loops_before: dict[Node, int] = {}
    for node in order:
        loops_before[node] = max((loops_before[arg] for arg in node.args), default=0) + (node.op == "reduce")
    on_edges = [write for write in writes if write[0].domain == EDGE]
    count = max([*loops_before.values(), *(loops_before[value] + 1 for value, _ in on_edges)])

    narrow = worth_storing(order)
    reductions = [[n for n in order if n.op == "reduce" and loops_before[n] == i + 1] for i in range(count)]
    stores = [[write for write in on_edges if loops_before[write[0]] == i] for i in range(count)]
    made_in: dict[Node, int] = {}
    kept: dict[Node, int] = {}
    for i in range(count):
        roots = [node.args[0] for node in reductions[i]] + [value for value, _ in stores[i]]
        for node in in_order(roots, stop=lambda node: node.domain != EDGE or node in made_in):
            if node in narrow and made_in.setdefault(node, i) < i:
                kept[node] = made_in[node]

    phases = (
        Phase(tuple(reductions[i]), tuple(stores[i]), tuple(node for node, at in kept.items() if at == i))
        for i in range(count)
    )
    rows = tuple(write for write in writes if write[0].domain < EDGE)
    totals = tuple((value.args[0], buffer) for value, buffer in writes if value.op == "total")
    return Sweep(side, tuple(phases), rows, totals, dtype)
