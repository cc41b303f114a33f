"""Prepares each vertex's message before a sweep that reads it many times.

An edge then costs one aligned read, where it would have cost a read of each operand and their arithmetic, or
a read that straddles one more cache line.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import torch

from fanin.backends.llvm.layout import power_of_two
from fanin.backends.llvm.storage import CACHE_LINE
from fanin.program import ir
from fanin.program.ir import SHARED, Node
from fanin.program.plan import Phase, Sweep, Write
from fanin.program.walk import behind, in_order, substitute

# In bytes. A longer row gains little from padding, which would also keep it from being cut into tiles.
_LONGEST_PADDED = 6 * CACHE_LINE


def staged(sweep: Sweep) -> tuple[Sweep, Sweep] | None:
    """A sweep that stores the messages and one that reads them, if that makes any edge cheaper."""
    gathers = [node for node in sweep.nodes if node.op == "gather" and node.attr != sweep.side]
    if len(sweep.phases) != 1 or len(gathers) != 1:
        return None
    (phase,), message = sweep.phases, gathers[0].args[0]
    dtype = _dtype_worth_storing(message, sweep.dtype)
    if dtype is None:
        return None
    row, padding = ir.reshape(message, (message.size,)), _padding(message, dtype)
    row = ir.cat(0, row, ir.expand(ir.constant(0.0), message.domain, (padding,)))
    buffer = ir.load(sweep.first_unused, message.domain, row.shape, dtype)
    loaded = ir.gather(gathers[0].attr, ir.reshape(ir.narrow(buffer, 0, 0, message.size), message.shape))

    def changed(nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(substitute(nodes, {gathers[0]: loaded}))

    def writing(writes: Sequence[Write]) -> tuple[Write, ...]:
        return tuple((changed([value])[0], target) for value, target in writes)

    return Sweep(1 - sweep.side, (), ((row, buffer),), (), sweep.dtype), dataclasses.replace(
        sweep,
        phases=(Phase(changed(phase.reductions), writing(phase.writes), ()),),
        writes=writing(sweep.writes),
        totals=writing(sweep.totals),
    )


def _padding(message: Node, dtype: torch.dtype) -> int:
    size = message.size * dtype.itemsize
    padded = power_of_two(size) if size < CACHE_LINE else size + -size % CACHE_LINE
    return (padded - size) // dtype.itemsize if size < _LONGEST_PADDED else 0


def _dtype_worth_storing(message: Node, dtype: torch.dtype) -> torch.dtype | None:
    leaves = [node for node in in_order([message]) if not node.args and node.domain != SHARED]
    read = sum(node.size * (node.attr.dtype if node.op == "input" else dtype).itemsize for node in leaves)
    source = behind(message, ["reshape"])
    is_as_stored = source.op == "input" and source.attr.dtype == dtype
    if not is_as_stored and message.size * dtype.itemsize <= max(read, CACHE_LINE):
        return dtype
    return source.attr.dtype if source.op == "input" and _padding(message, source.attr.dtype) else None
