"""The machines that times are projected for: two from their specifications, and this one as measured."""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from fanin.aggregation import aggregate
from fanin.backends.selection import use_backend
from fanin.graph import Graph
from fanin.native import jit
from fanin.traffic.layout import Layout
from fanin.traffic.workload import Workload

# Reading an index, making an address, counting and branching.
_LOOP_INSTRUCTIONS = 4
_CACHE_KIB_IF_UNKNOWN = 32 << 10


@dataclass(frozen=True)
class Machine:
    """Lanes that each issue `lane_rate` instructions a second, on `vector` float32 values at once.

    Args:
        bandwidth: of its memory, in bytes a second.
        dense_flops: its rate on float32 matrix products.
        layout: what is replayed. If that has fewer lanes than the machine, the speed-up is taken as linear.
        accumulates_in_memory: whether each edge loads and stores the running result.
    """

    name: str
    lanes: int
    lane_rate: float
    vector: int
    bandwidth: float
    dense_flops: float
    layout: Layout
    accumulates_in_memory: bool = False

    def instructions(self, workload: Workload) -> tuple[int, int]:
        """For a step on a row, and for one on an edge."""

        def count(widths: tuple[int, ...]) -> int:
            return _LOOP_INSTRUCTIONS + sum(-(-width // self.vector) for width in widths)

        spills = 2 * workload.accumulators if self.accumulates_in_memory else ()
        return count(workload.vertex.operations), count(workload.edge.operations + spills)


def _behind_one_cache(lanes: int, cache_bytes: int, split_above: int) -> Layout:
    return Layout(lanes, "shared", "id", split_above, lanes, cache_bytes // lanes, power_of_two=False)


# 16,896 cores at 1.6 GHz, in warps of 32 that each take a vertex, behind the L2 cache.
H100 = Machine("H100", 528, 1.6e9, 32, 3.36e12, 16_896 * 2 * 1.6e9, _behind_one_cache(528, 50 * 10**6, 1024))

# The design of equal issue rate, which is taken to match the H100 on dense work.
UPDOWN = Machine(
    "UpDown",
    13_516,
    2e9,
    2,
    8.8e12,
    H100.dense_flops,
    Layout(256, "shared", "metis", split_above=256),
    accumulates_in_memory=True,
)


def this_cpu() -> Machine:
    """This processor on torch's threads. The first call spends under a second measuring its rates."""
    return _measured_cpu(torch.get_num_threads())


@functools.cache
def _measured_cpu(threads: int) -> Machine:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    cache_kib = max((int(size.read_text().strip("K\n")) for size in sizes), default=_CACHE_KIB_IF_UNKNOWN)
    layout = _behind_one_cache(threads, cache_kib << 10, 8192)
    machine = Machine("this CPU", threads, 1, jit.host().vector_bytes // 4, _bandwidth(), _flops(), layout)
    return replace(machine, lane_rate=_issue_rate(machine) / threads)


def _best_seconds(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=8))


def _bandwidth() -> float:
    # NumPy asks for huge pages, as Fanin's kernels do.
    source, target = (torch.from_numpy(np.ones(1 << 26, np.float32)) for _ in range(2))
    return 2 * source.nbytes / _best_seconds(lambda: target.copy_(source))


def _flops() -> float:
    rows, width = 2048, 256
    x, weight, out = (torch.from_numpy(np.ones((n, width), np.float32)) for n in (rows, width, rows))
    return 2 * rows * width * width / _best_seconds(lambda: torch.mm(x, weight, out=out))


def _issue_rate(machine: Machine) -> float:
    """The counted instructions of a sum over the time that it takes, with features that stay in a core."""
    nodes, degree, width = 1024, 256, 128
    sources = np.random.default_rng(0).integers(nodes, size=nodes * degree)
    graph = Graph(torch.from_numpy(np.stack([sources, np.arange(nodes).repeat(degree)])), nodes)
    x = torch.ones(nodes, width, dtype=torch.float32, device="cpu")
    on_row, on_edge = machine.instructions(Workload.of_sum(graph, width))
    with use_backend("llvm"):
        return nodes * (on_row + degree * on_edge) / _best_seconds(lambda: aggregate(graph, x))
