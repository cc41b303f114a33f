"""When a sweep may take its sums from a graph's `Blocks`."""

from __future__ import annotations

import math
from typing import Any

import torch

from fanin.backends.exchanges import Joined
from fanin.graph import Graph
from fanin.graph.layout import Blocks
from fanin.program import ir
from fanin.program.plan import Sweep
from fanin.program.walk import in_order

# A tree is used only if no row of an input is larger than this many times the median row.
_LARGEST_OUTLIER = 1 << 10
_LARGEST_MESSAGE = 2.0**80
# Run level by level, messages and partial sums go to memory and back, and each level is a launch. In edges:
_STORED_ROW_COST, _LAUNCHES_COST = 8, 1 << 20


def blocks_for(sweep: Sweep, graph: Graph, in_levels: bool = False) -> Blocks | None:
    """The compressed sums, if the graph has them and each message depends on its edge's far end alone."""
    if (layout := graph._layout) is None or (blocks := layout.blocks[sweep.side]) is None:
        return None
    if len(sweep.phases) != 1 or sweep.phases[0].writes:
        return None
    if in_levels and layout.options.compression == "auto":
        stored = graph.sizes[1 - sweep.side] + blocks.partial_sums
        if blocks.entries + _STORED_ROW_COST * stored + _LAUNCHES_COST >= graph.num_edges:
            return None
    sums = sweep.phases[0].reductions
    if not all(node.attr[0] == "sum" and node.args[0].reads == {1 - sweep.side} for node in sums):
        return None
    if blocks.subtracts and not all(_is_product_of_inputs(node.args[0]) for node in sums):
        return None
    return blocks


def _is_product_of_inputs(message: ir.Node) -> bool:
    """Then a look at the inputs tells how large the message can be."""
    return all(node.op in ("input", "gather", "mul", *ir.VIEWS) for node in in_order([message]))


def is_safe_to_subtract(sweep: Sweep, buffers: list[Any]) -> bool:
    """Whether the messages are finite and have no outlier, which would leave its mark on other rows."""
    largest: dict[ir.Node, float] = {}
    for node in in_order(total.args[0] for total in sweep.phases[0].reductions):
        if node.op == "input":
            if type(buffers[node.attr.number]) is Joined:  # its halo has yet to arrive
                return False
            x = buffers[node.attr.number].detach().reshape(-1, node.size)
            peaks = torch.linalg.vector_norm(x if x.is_floating_point() else x.float(), dim=1).float()
            largest[node] = float(peaks.max())
            if not largest[node] <= _LARGEST_OUTLIER * float(peaks.median()):
                return False
        else:
            largest[node] = math.prod(largest[arg] for arg in node.args)
        if not largest[node] < _LARGEST_MESSAGE:
            return False
    return True
