"""Which loops over edges suit a sweep and a graph. Shapes and counts decide, never the number of threads."""

from __future__ import annotations

from fanin.backends.compressed import blocks_for
from fanin.backends.llvm.arguments import Variant
from fanin.backends.llvm.kernel import tiling_of
from fanin.graph import Graph
from fanin.graph.shard import Local
from fanin.native.jit import Target
from fanin.program.elementwise import OPERATIONS
from fanin.program.ir import EDGE, Node
from fanin.program.plan import Sweep

# From these sizes, longer code repays its time to compile.
MANY_ROWS, MANY_EDGES = 1 << 12, 1 << 16
# The mean degrees from which these repay their cost for each row: a second loop, longer turns, and panels.
GROUPED_DEGREE, LONG_DEGREE, PANELED_DEGREE = 8, 12, 128
# What a panel may take of a core's cache, and the bytes of narrow rows that are read soonest unasked.
PANEL_BYTES, _NEAR_BYTES = 640 << 10, 1 << 22
# Rows of any width need not be asked for if they all fit a core's own cache.
_CORE_BYTES = 1 << 20
_ROWS_PER_CHANGE = 8
# The mean degree from which messages are stored first, up to so many bytes in a row and in all.
# Longer rows need more edges.
STAGED_DEGREE, _STAGED_ROW_BYTES, _STAGED_BYTES = 24, 192, 1 << 24


def has_many_rows(sweep: Sweep, graph: Graph) -> bool:
    """A shard's halo does not count: its rows are run apart."""
    return (graph.num_destinations if isinstance(graph, Local) else graph.sizes[sweep.side]) >= MANY_ROWS


def repays_staging(sweep: Sweep, graph: Graph) -> bool:
    """Whether the stored messages that `sweep` reads stay in the cache, and are each read often enough."""
    # A shard would have to wait for its halo, and compressed sums read each message about once.
    if graph.num_edges < MANY_EDGES or isinstance(graph, Local) or blocks_for(sweep, graph):
        return False
    size = _far_bytes(sweep, graph)
    least_edges = STAGED_DEGREE * max(graph.sizes[1 - sweep.side], size // _STAGED_ROW_BYTES)
    return size <= _STAGED_BYTES and graph.num_edges >= least_edges


def for_edges(variant: Variant, sweep: Sweep, graph: Graph, target: Target) -> Variant:
    if graph.num_edges < MANY_EDGES:
        return variant
    degree = graph.num_edges / max(graph.sizes[sweep.side], 1)
    widest = max(node.size for node in sweep.nodes if node.domain == EDGE)
    if widest * sweep.dtype.itemsize <= target.vector_bytes:
        return _for_narrow_rows(variant, sweep, graph, degree >= LONG_DEGREE)
    if degree >= PANELED_DEGREE and _far_bytes(sweep, graph) > 2 * PANEL_BYTES and _is_light(sweep):
        return _in_panels(variant, sweep, graph, target)
    is_near = _far_bytes(sweep, graph) <= _CORE_BYTES and _edge_bytes(sweep, graph) <= _NEAR_BYTES
    return variant._replace(groups_edges=degree >= GROUPED_DEGREE, prefetches=not is_near)


def for_script(variant: Variant, sweep: Sweep, rows: tuple[int, ...]) -> Variant:
    """A script's graphs have no hubs and at most so many rows in each domain, and its buffers no gaps."""
    far_bytes = rows[1 - sweep.side] * sum(map(_row_bytes, sweep.far_reads))
    return variant._replace(prefetches=far_bytes > _CORE_BYTES, skips_hubs=False, is_gapless=True)


def _for_narrow_rows(variant: Variant, sweep: Sweep, graph: Graph, is_long: bool) -> Variant:
    # Values on edges count for less, since they are often read in sequence.
    read = _far_bytes(sweep, graph) + _edge_bytes(sweep, graph) // 8
    return variant._replace(
        turn=8 if is_long else 0 if _is_cheap(sweep) and _is_regular(sweep.side, graph) else 4,
        chains=4 if is_long else 1,
        prefetches=read > _NEAR_BYTES,
        skips_hubs=graph._swept_rows(sweep.side).hubs is not None,
        # Closing the gaps takes a copy, which must not be of a table that is mostly unread.
        is_gapless=graph.sizes[1 - sweep.side] <= graph.num_edges,
    )


def _is_regular(side: int, graph: Graph) -> bool:
    """Whether nearly every row is as long as the one before, so that the processor foresees its end."""

    def count() -> bool:
        degree = graph._swept_rows(side).degree
        return int((degree[1:] != degree[:-1]).count_nonzero()) * _ROWS_PER_CHANGE < len(degree)

    return graph.derived(("is regular", side), count)


def _edge_bytes(sweep: Sweep, graph: Graph) -> int:
    return graph.num_edges * sum(map(_row_bytes, sweep.edge_buffers))


def _far_bytes(sweep: Sweep, graph: Graph) -> int:
    return graph.sizes[1 - sweep.side] * sum(map(_row_bytes, sweep.far_reads))


def _row_bytes(buffer: Node) -> int:
    return buffer.size * (buffer.attr.dtype.itemsize if buffer.op == "input" else 4)


def _is_cheap(sweep: Sweep) -> bool:
    """Whether an edge costs little more than its loads."""
    return len(sweep.phases) == 1 and all(
        node.op != "fold" and (node.op not in OPERATIONS or OPERATIONS[node.op].is_cheap)
        for node in sweep.nodes
        if node.domain == EDGE
    )


def _is_light(sweep: Sweep) -> bool:
    """Whether those loads are all at its far end."""
    return _is_cheap(sweep) and not sweep.needs_edge_ids and not sweep.edge_buffers


def _in_panels(variant: Variant, sweep: Sweep, graph: Graph, target: Target) -> Variant:
    # A hub's kernel and a shard's halo know only whole rows.
    if type(graph) is not Graph or graph._swept_rows(sweep.side).hubs:
        return variant
    for panel in (8, 4, 2):
        paneled = variant._replace(panel=panel, streams=False, turn=4, chains=2, prefetches=False)
        tiling = tiling_of(sweep, paneled, target)
        packed = tuple(node for node in sweep.far_reads if node in tiling.split)
        size = graph.sizes[1 - sweep.side] * sum(map(_row_bytes, packed)) * tiling.step // tiling.groups
        if 0 < size <= PANEL_BYTES:
            return paneled._replace(packed=packed)
    return variant
