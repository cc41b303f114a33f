"""Replays a pass's feature reads through a layout's caches."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fanin.program.ir import DESTINATION
from fanin.traffic.layout import Layout, tasks_of
from fanin.traffic.workload import Workload


@dataclass(frozen=True, eq=False)
class Traffic:
    """What a replay counted. `row_steps` and `edge_steps` have a count for each lane."""

    workload: Workload
    hits: int
    row_steps: np.ndarray
    edge_steps: np.ndarray

    @property
    def reads(self) -> int:
        return self.workload.graph.num_edges

    @property
    def hit_rate(self) -> float:
        return self.hits / max(self.reads, 1)

    @property
    def read_bytes(self) -> int:
        """From memory: the features that missed, and all that is streamed."""
        work = self.workload
        streamed = self.reads * work.edge.read_bytes + work.graph.num_destinations * work.vertex.read_bytes
        return (self.reads - self.hits) * work.feature_bytes + streamed

    @property
    def written_bytes(self) -> int:
        work = self.workload
        return self.reads * work.edge.written_bytes + work.graph.num_destinations * work.vertex.written_bytes

    @property
    def imbalance(self) -> float:
        """The busiest lane's steps over the mean."""
        steps = self.row_steps + self.edge_steps
        return float(steps.max() / steps.mean()) if steps.any() else 1.0


def replay(workload: Workload, layout: Layout) -> Traffic:
    """Runs the pass on paper, from empty caches. It takes time in proportion to the edges."""
    from fanin.traffic.stepping import step_lanes

    graph, entries = workload.graph, layout.entries(workload.feature_bytes)
    neighbors = graph._rows(DESTINATION).neighbors.cpu().numpy()
    # Further slots would never be used.
    slots = min(entries, graph.num_sources)
    return Traffic(
        workload, *step_lanes(*tasks_of(graph, layout, entries), neighbors, layout.lanes_per_queue, slots)
    )
