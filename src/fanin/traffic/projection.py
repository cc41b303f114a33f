"""Time as the larger of instructions over issue rate and bytes over bandwidth."""

from __future__ import annotations

from dataclasses import dataclass

from fanin.traffic.machines import Machine
from fanin.traffic.reads import Traffic, replay
from fanin.traffic.workload import Workload


@dataclass(frozen=True)
class Projection:
    """A modelled time, not a measured one. `issue_seconds` is that of the busiest lane."""

    issue_seconds: float
    memory_seconds: float

    @property
    def seconds(self) -> float:
        return max(self.issue_seconds, self.memory_seconds)


def project(work: Workload | Traffic, machine: Machine) -> Projection:
    """The time of one pass: a workload in the machine's own layout, or a replay in any other."""
    traffic = work if isinstance(work, Traffic) else replay(work, machine.layout)
    on_row, on_edge = machine.instructions(traffic.workload)
    instructions = on_row * traffic.row_steps + on_edge * traffic.edge_steps
    return Projection(
        int(instructions.max()) * len(instructions) / (machine.lanes * machine.lane_rate),
        (traffic.read_bytes + traffic.written_bytes) / machine.bandwidth,
    )
