"""What one kernel asks of a machine for each edge and each vertex."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fanin.graph import Graph
from fanin.program.elementwise import OPERATIONS
from fanin.program.ir import DESTINATION, EDGE, SHARED, Node
from fanin.program.plan import Sweep
from fanin.program.walk import in_order

_INSTRUCTIONS_IF_COSTLY = 16


@dataclass(frozen=True)
class Step:
    """The work on one edge or one vertex. `operations` has the number of values that each one handles."""

    read_bytes: int
    written_bytes: int
    operations: tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    """One pass over a graph, in which each destination reads `feature_bytes` from each of its sources.

    Those reads alone can hit in a cache. What `edge` and `vertex` read and write is streamed.
    """

    graph: Graph
    feature_bytes: int
    edge: Step
    vertex: Step
    # The widths of the results that each edge is added to.
    accumulators: tuple[int, ...]

    @staticmethod
    def of_sum(graph: Graph, width: int) -> Workload:
        """The sum of `width` float32 values over each vertex's neighbours."""
        if width < 1:
            raise ValueError(f"width must be at least 1, not {width}")
        index, row = graph._ends.itemsize, 4 * width
        return Workload(graph, row, Step(index, 0, (width, width)), Step(index, row, (width,)), (width,))

    @staticmethod
    def of_sweep(graph: Graph, sweep: Sweep) -> Workload:
        index = graph._ends.itemsize

        def row_bytes(nodes: Iterable[Node], on_edges: bool = False) -> int:
            rows = (node for node in nodes if node.domain != SHARED and (node.domain == EDGE) == on_edges)
            return sum(
                node.size * (node.attr.dtype.itemsize if node.op == "input" else index) for node in rows
            )

        near = _near_nodes(sweep)
        edge = Step(
            index * (1 + sweep.needs_edge_ids + sweep.needs_positions)
            + row_bytes(sweep.reads, on_edges=True),
            row_bytes(sweep.targets, on_edges=True),
            tuple(_edge_operations(sweep)),
        )
        vertex = Step(
            index + row_bytes(node for node in sweep.reads if node in near),
            row_bytes(sweep.targets),
            (
                *_operations(node for node in near if node.domain < EDGE),
                *(value.size for value, _ in sweep.writes),
            ),
        )
        return Workload(
            graph if sweep.side == DESTINATION else graph.reversed(),
            row_bytes(sweep.far_reads),
            edge,
            vertex,
            tuple(node.size for phase in sweep.phases for node in phase.reductions),
        )


def _is_far(node: Node, sweep: Sweep) -> bool:
    return node.op == "gather" and node.attr != sweep.side


def _near_nodes(sweep: Sweep) -> list[Node]:
    """All but what is computed from the far end of an edge."""
    return in_order((value for value, _ in sweep.all_writes), lambda node: _is_far(node, sweep))


def _edge_operations(sweep: Sweep) -> Iterator[int]:
    kept: set[Node] = set()
    for phase in sweep.phases:
        results = [*(node.args[0] for node in phase.reductions), *(value for value, _ in phase.writes)]
        nodes = in_order(results, lambda node: node.domain != EDGE or node in kept)
        far = in_order(node.args[0] for node in nodes if _is_far(node, sweep))
        yield from _operations(node for node in nodes if node.domain == EDGE and node not in kept)
        yield from _operations(node for node in far if node.domain != SHARED)
        yield from (node.size for node in results)
        kept.update(phase.kept)


def _operations(nodes: Iterable[Node]) -> Iterator[int]:
    for node in nodes:
        if node.op in ("input", "degree"):
            yield node.size
        elif node.op == "fold":
            yield node.args[0].size
        elif node.op in OPERATIONS or node.op == "random":
            is_cheap = node.op in OPERATIONS and OPERATIONS[node.op].is_cheap
            yield from [node.size] * (1 if is_cheap else _INSTRUCTIONS_IF_COSTLY)
