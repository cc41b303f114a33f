"""Takes the work on each vertex out of a narrow sweep, so that it can run with a row in each lane."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from fanin.backends.llvm.arguments import reductions_of
from fanin.native.jit import Target
from fanin.program import ir
from fanin.program.elementwise import OPERATIONS
from fanin.program.ir import SHARED, Node
from fanin.program.plan import Sweep, Write
from fanin.program.walk import substitute

# All in instructions.
_LONGEST_KERNEL, _COSTLY_OPERATION, _DIVISION, _SECOND_PASS = 1 << 13, 16, 4, 4
# Wide instructions and their spills are dearer.
_ACROSS_ROWS_WEIGHT = 1.5


class Parts(NamedTuple):
    """A sweep as its loops over edges, if it has any, and then the work on each vertex."""

    edges: Sweep | None
    vertices: Sweep


def parts_of(sweep: Sweep, target: Target) -> Parts | None:
    """The sweep in parts, if the second is quicker with a row in each lane."""
    parts, lanes = _split(sweep), target.vector_bytes // sweep.dtype.itemsize
    by_row, across = _instructions(parts.vertices, lanes)
    passed = [node for node in parts.vertices.reads if node not in (*sweep.reads, *sweep.targets)]
    extra = _SECOND_PASS * bool(parts.edges) + sum(3 + node.size for node in passed)
    is_quicker = _ACROSS_ROWS_WEIGHT * across / lanes + extra < by_row
    return parts if is_quicker and across <= _LONGEST_KERNEL else None


def _split(sweep: Sweep) -> Parts:
    outputs = {value: buffer for value, buffer in sweep.writes if buffer.attr.dtype == sweep.dtype}
    stored = {
        node: outputs.get(node) or ir.load(number, node.domain, node.shape, sweep.dtype)
        for number, node in enumerate(reductions_of(sweep), sweep.first_unused)
    }
    loads = {
        node: ir.load(to.attr.number, node.domain, node.shape, sweep.dtype) for node, to in stored.items()
    }

    def from_loads(writes: Sequence[Write]) -> tuple[Write, ...]:
        rest = {buffer: value for value, buffer in writes if stored.get(value) is not buffer}
        return tuple(zip(substitute(list(rest.values()), loads), rest, strict=True))

    vertices = Sweep(sweep.side, (), from_loads(sweep.writes), from_loads(sweep.totals), sweep.dtype)
    writes = tuple(
        (node, to) for node, to in stored.items() if node in outputs or loads[node] in vertices.reads
    )
    edges = dataclasses.replace(sweep, writes=writes, totals=()) if sweep.phases else None
    return Parts(edges, vertices)


def _instructions(sweep: Sweep, lanes: int) -> tuple[int, int]:
    """Roughly, for one row alone and for a vector of rows."""

    def vectors(node: Node) -> int:
        return -(-node.size // lanes)

    by_row = across = 0
    for node in sweep.nodes:
        if node.domain == SHARED:
            across += node.size
        elif node.op in OPERATIONS:
            cost = 1 if OPERATIONS[node.op].is_cheap else _DIVISION if node.op == "div" else _COSTLY_OPERATION
            by_row, across = by_row + cost * vectors(node), across + cost * node.size
        elif node.op == "fold":
            by_row, across = by_row + 2 * node.args[0].size // node.size, across + node.args[0].size
    for node in (*sweep.reads, *sweep.targets):
        if node.domain != SHARED:
            by_row, across = by_row + 2 * vectors(node), across + node.size * node.size
    for value, _ in sweep.totals:
        by_row, across = by_row + 3 * vectors(value), across + 2 * value.size
    return by_row, across
