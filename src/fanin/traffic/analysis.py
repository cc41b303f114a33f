"""A whole model's traffic in each layout, its projected time on each machine, and how that scales."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from fanin.extras import require
from fanin.traffic.layout import ORDERS, Layout
from fanin.traffic.machines import H100, UPDOWN, Machine, this_cpu
from fanin.traffic.measuring import Profile
from fanin.traffic.projection import project
from fanin.traffic.reads import Traffic, replay
from fanin.traffic.wording import describe
from fanin.traffic.workload import Workload

_LANES, _SPLIT_ABOVE = 256, 256
_SCALING_LANES = tuple(64 << doublings for doublings in range(9))
_Replays = Callable[[Layout], list[Traffic]]


@dataclass(frozen=True)
class LayoutRow:
    """All passes in one layout. `imbalance` is their mean, weighted by their steps."""

    cache: str
    order: str
    split: bool
    hit_rate: float
    read_bytes: int
    written_bytes: int
    imbalance: float


@dataclass(frozen=True)
class MachineRow:
    """Projected seconds. `aggregation_seconds` sums the larger of each pass's two limits."""

    machine: str
    issue_seconds: float
    memory_seconds: float
    aggregation_seconds: float
    dense_seconds: float


@dataclass(frozen=True)
class ScalingRow:
    """UpDown's projected seconds in aggregation with no cache. Only the last is subject to the bandwidth."""

    lanes: int
    unsplit_seconds: float
    split_seconds: float
    limited_seconds: float


@dataclass(frozen=True, repr=False)
class Analysis:
    """Print it, read its rows, or take `as_dict()` for JSON. The first layout is the one with no cache."""

    passes: int
    lanes: int
    measured_aggregation_seconds: float
    measured_dense_seconds: float
    unmodelled: tuple[str, ...]
    layouts: list[LayoutRow]
    projections: list[MachineRow]
    scaling: list[ScalingRow]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        return describe(self.as_dict())


def analyze(
    profile: Profile,
    *,
    lanes: int = _LANES,
    orders: Sequence[str] = ORDERS,
    split_above: int = _SPLIT_ABOVE,
    cpu: Machine | None = None,
) -> Analysis:
    """Replays a measured model on `lanes` of UpDown's lanes in each layout, and projects its time.

    UpDown is projected with shared caches and split hubs, in the order that reads least. `cpu` is the machine
    that the profile was measured on: by default `this_cpu()`.
    """
    layouts = layouts_to_compare(lanes, orders, split_above)
    if not profile.workloads:
        raise ValueError(
            "the model ran no kernel over edges, so there is nothing to replay; see fanin.explain"
        )
    cpu = cpu or this_cpu()
    once = functools.cache(_replay_where_possible)

    def replays(layout: Layout) -> list[Traffic]:
        return [once(workload, layout) for workload in profile.workloads]

    rows = {layout: _layout_row(layout, replays(layout)) for layout in layouts}
    candidates = [layout for layout in layouts if layout.cache == "shared" and layout.split_above]
    best = min(candidates, key=lambda layout: rows[layout].read_bytes)
    machines = [
        cpu,
        H100,
        replace(UPDOWN, name="UpDown, no cache", layout=Layout(lanes, split_above=split_above)),
        replace(UPDOWN, name=f"UpDown, {best.order} order", layout=best),
    ]
    dense_work = profile.dense_seconds * cpu.dense_flops
    return Analysis(
        len(profile.workloads),
        lanes,
        profile.aggregation_seconds,
        profile.dense_seconds,
        profile.unmodelled,
        list(rows.values()),
        [_machine_row(machine, replays, dense_work) for machine in machines],
        [_scaling_row(count, split_above, replays) for count in _SCALING_LANES],
    )


def layouts_to_compare(
    lanes: int = _LANES, orders: Sequence[str] = ORDERS, split_above: int = _SPLIT_ABOVE
) -> list[Layout]:
    if not orders:
        raise ValueError(f"orders must name at least one of {', '.join(ORDERS)}")
    if "metis" in orders:
        require("pymetis", "metis")
    choices = itertools.product(("lane", "shared"), orders, (None, split_above))
    return [Layout(lanes), *(Layout(lanes, *choice) for choice in choices)]


def _replay_where_possible(workload: Workload, layout: Layout) -> Traffic:
    """METIS needs one set of vertices, so a bipartite pass stays in id order."""
    sources, destinations = workload.graph.sizes
    is_possible = layout.order != "metis" or sources == destinations
    return replay(workload, layout if is_possible else replace(layout, order="id"))


def _layout_row(layout: Layout, passes: list[Traffic]) -> LayoutRow:
    steps = [max(int(traffic.row_steps.sum() + traffic.edge_steps.sum()), 1) for traffic in passes]
    return LayoutRow(
        layout.cache,
        layout.order,
        layout.split_above is not None,
        sum(traffic.hits for traffic in passes) / max(sum(traffic.reads for traffic in passes), 1),
        sum(traffic.read_bytes for traffic in passes),
        sum(traffic.written_bytes for traffic in passes),
        sum(traffic.imbalance * count for traffic, count in zip(passes, steps, strict=True)) / sum(steps),
    )


def _machine_row(machine: Machine, replays: _Replays, dense_work: float = 0) -> MachineRow:
    passes = [project(traffic, machine) for traffic in replays(machine.layout)]
    return MachineRow(
        machine.name,
        sum(each.issue_seconds for each in passes),
        sum(each.memory_seconds for each in passes),
        sum(each.seconds for each in passes),
        dense_work / machine.dense_flops,
    )


def _scaling_row(lanes: int, split_above: int, replays: _Replays) -> ScalingRow:
    unsplit, split = (
        _machine_row(replace(UPDOWN, lanes=lanes, layout=Layout(lanes, split_above=above)), replays)
        for above in (None, split_above)
    )
    return ScalingRow(lanes, unsplit.issue_seconds, split.issue_seconds, split.aggregation_seconds)
