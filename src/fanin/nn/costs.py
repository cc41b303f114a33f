"""Counts the bytes of one forward pass of a program, as it ran and as plain gather and scatter."""

from typing import NamedTuple

from fanin.backends.compressed import blocks_for
from fanin.backends.evaluate import rows_of
from fanin.backends.plans import plan_of
from fanin.graph.layout import Blocks
from fanin.program.ir import DESTINATION, EDGE, SHARED, VIEWS, Node
from fanin.program.plan import Step, Sweep
from fanin.program.program import Program
from fanin.program.tracing.events import Ran
from fanin.program.walk import in_order

_NEVER_ELIDED = ("gather", "matmul", "cat")
_READ_WHOLE = ("reduce", "fold", "matmul")


class Cost(NamedTuple):
    """Bytes read and written, as if there were no cache, and bytes of new tensors with a row per edge."""

    moved: int
    on_edges: int


def fused_cost(run: Ran) -> Cost:
    """Values that are kept for the backward pass count too."""
    wanted = tuple(node.attr.needs_grad for node in run.program.inputs)
    program = run.program.derivative(wanted).forward if any(wanted) else run.program
    if run.backend == "torch":
        return _tiled_cost(run, program)
    moved = on_edges = 0
    for step in plan_of(program).steps:
        far = step.far_reads if isinstance(step, Sweep) else []
        moved += sum(_bytes(run, node) for node in (*step.reads, *step.targets) if node not in far)
        gathered = sum(_bytes(run, node, EDGE) for node in far)
        on_edges += sum(_bytes(run, node) for node in step.targets if node.domain == EDGE)
        if blocks := _blocks(run, step):
            accesses = blocks.entries + blocks.partial_sums
            moved += gathered * accesses // max(run.graph.num_edges, 1) + blocks.nbytes
        elif isinstance(step, Sweep) and step.phases:
            moved += gathered + _index_bytes(run) * (1 + step.needs_edge_ids)
    return Cost(moved, on_edges)


def storage_used(run: Ran) -> str | None:
    """What `Graph.optimize` chose, and whether this program could use it."""
    if (layout := run.graph._layout) is None:
        return None
    summary = layout.summary(run.graph.num_edges)
    if run.backend == "torch":
        return f"{summary}; not used by the torch back end"
    steps = plan_of(run.program).steps
    if layout.blocks[DESTINATION] is None or any(_blocks(run, step) for step in steps):
        return summary
    if any(blocks_for(step, run.graph) for step in steps if isinstance(step, Sweep)):
        return f"{summary}; plain rows are read, since the compression saves too little for a GPU"
    return f"{summary}; plain rows are read, since this is not a sum of the neighbours' own values"


def _blocks(run: Ran, step: Step) -> Blocks | None:
    return blocks_for(step, run.graph, in_levels=run.backend == "triton") if isinstance(step, Sweep) else None


def plain_cost(run: Ran) -> Cost:
    """A lower bound: a chain of elementwise work counts as one tensor, written once and read once."""
    nodes = in_order(run.traced)
    stored = {node for node in nodes if node.op in (*_NEVER_ELIDED, "reduce")}
    stored.update(_base(node.args[0]) for node in nodes if node.op in _READ_WHOLE)
    stored.update(map(_base, run.traced))
    stored = {node for node in stored if node.args and node.domain != SHARED}
    stored -= {
        node.args[0] for node in stored if node.op == "add" and node.args[0].op == "matmul"
    }  # its bias
    moved = sum(_bytes(run, node) * (1 if node in run.traced else 2) for node in stored)
    moved += sum(_bytes(run, node) for node in nodes if node.op == "input" and node.domain >= EDGE)
    moved += sum(_bytes(run, node) for node in nodes if node.op == "gather")
    moved += sum(8 * run.graph.num_edges for node in nodes if node.op in ("gather", "reduce"))
    return Cost(moved, sum(_bytes(run, node) for node in stored if node.domain == EDGE))


def _tiled_cost(run: Ran, program: Program) -> Cost:
    """What is computed on a tile of edges stays in the cache."""
    nodes = program.nodes
    moved = sum(_bytes(run, node) for node in nodes if node.op in ("input", "gather"))
    moved += sum(_bytes(run, node, EDGE) for node in nodes if node.op == "reduce")
    moved += sum(_bytes(run, node) for node in program.outputs) + 2 * _index_bytes(run)
    return Cost(moved, sum(_bytes(run, node) for node in program.outputs if node.domain == EDGE))


def _base(node: Node) -> Node:
    while node.op in VIEWS or node.op == "detach":
        node = node.args[0]
    return node


def _bytes(run: Ran, node: Node, domain: int | None = None) -> int:
    rows = rows_of(node.domain if domain is None else domain, run.graph)
    return rows * node.size * (node.attr.dtype if node.op == "input" else run.program.dtype).itemsize


def _index_bytes(run: Ran) -> int:
    return run.graph._ends[DESTINATION].nbytes
