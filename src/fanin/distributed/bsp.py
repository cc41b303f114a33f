"""The bulk synchronous parallel model: a superstep costs (w + h g + l) / r seconds.

w is the most flops that a rank does, and h the most words that one sends or receives. The superstep that is
modelled is a layer's forward pass in float32: a sum over the neighbours, then a square linear map.
"""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from fanin.aggregation import aggregate
from fanin.graph import Graph
from fanin.graph.exchange import Team
from fanin.graph.partition import FEWEST_VERTICES_PER_PART, partition
from fanin.graph.partition_balance import TOLERANCE

_WORDS = (1 << 16, 1 << 18, 1 << 20)
_SECONDS_FOR_A_TIMING, _FEWEST_RUNS, _MOST_RUNS = 0.1, 3, 100


@dataclass(frozen=True)
class Loads:
    """What each part of a partition holds and exchanges. Each array has a number for each part."""

    vertices: np.ndarray
    edges: np.ndarray
    """Those that end in the part, from inside it or from its halo."""
    halo: np.ndarray
    """The rows that it receives in a superstep."""
    requested: np.ndarray
    """The rows that it sends: a vertex counts once for each part that has it in its halo."""

    @staticmethod
    def of(graph: Graph, owners: Tensor, parts: int) -> Loads:
        sources, destinations = graph._ends.cpu().numpy()
        owner = owners.cpu().numpy()
        holders = owner[destinations]
        is_crossing = owner[sources] != holders
        copies = torch.from_numpy(sources[is_crossing].astype(np.int64) * parts + holders[is_crossing])
        copied, receivers = np.divmod(copies.unique().numpy(), parts)
        return Loads(
            *(np.bincount(ids, minlength=parts) for ids in (owner, holders, receivers, owner[copied]))
        )

    @property
    def h(self) -> int:
        """The most rows that a part sends or receives."""
        return int(max(self.halo.max(), self.requested.max()))

    @property
    def imbalance(self) -> float:
        """By what share the most work in a part exceeds the mean."""
        work = self.vertices + self.edges
        return float(work.max() / work.mean() - 1) if work.any() else 0.0


def halved_loads(graph: Graph, most: int, method: str, seed: int = 0) -> Iterator[Loads]:
    """Those of `most` parts, which is a power of two, of half as many, and so on down to one.

    Parts with adjacent numbers lie together, so merging them is nearly as good as partitioning anew.
    """
    owners: Tensor | None = None
    for parts in (most >> shift for shift in range(most.bit_length())):
        loads = None if owners is None else Loads.of(graph, owners := owners // 2, parts)
        if loads is None or loads.imbalance > TOLERANCE:
            loads = Loads.of(graph, owners := partition(graph, parts, method, seed=seed), parts)
        if graph.num_nodes < FEWEST_VERTICES_PER_PART * parts:
            owners = None
        yield loads


@dataclass(frozen=True)
class Machine:
    """The BSP parameters."""

    r: float
    """A rank's flops in a second."""
    g: float
    """The time to send a word of four bytes, in flops."""
    l: float  # noqa: E741
    """The time of a superstep that sends next to nothing, in flops."""
    ranks: int = 2
    """Among how many ranks `l` holds."""

    def __post_init__(self) -> None:
        if not (0 < self.r < math.inf and 0 <= self.g < math.inf and 0 <= self.l < math.inf):
            raise ValueError(
                f"r must be positive, and g and l not negative: got {self.r}, {self.g}, {self.l}"
            )

    def predict(self, loads: Loads, width: int) -> tuple[float, float]:
        """A superstep's seconds and efficiency, if r and g hold for any p and l grows as log p."""
        parts, work = len(loads.vertices), flops(loads.vertices, loads.edges, width)
        cost = work.max() + loads.h * width * self.g + self.l * math.log2(parts) / math.log2(self.ranks)
        return float(cost / self.r), float(work.mean() / cost) if cost else 1.0


def flops(vertices: np.ndarray | int, edges: np.ndarray | int, width: int) -> np.ndarray:
    return np.asarray(edges, float) * width + np.asarray(vertices, float) * 2 * width**2


def measure(local: Graph, width: int = 32) -> Machine:
    """Times the process group, of two ranks or more. Collective; every rank gets the same result.

    Args:
        local: the edges that r is measured on, such as `shard.local`. A processor's rate on a graph depends
            on the graph, and is far below its peak.
    """
    team, device = Team(), local.device
    if team.size < 2:
        raise ValueError("g and l can only be measured between two ranks or more")
    x, weight = torch.ones(local.num_sources, width, device=device), torch.ones(width, width, device=device)
    seconds = _seconds(lambda: aggregate(local, x) @ weight, team, device)
    work = float(flops(local.num_destinations, local.num_edges, width))
    rate = max(float(team.reduced(torch.tensor(work), "max")), 1.0) / seconds

    def relation(h: int) -> float:
        counts = [0 if rank == team.rank else -(-h // (team.size - 1)) for rank in range(team.size)]
        words = torch.ones(sum(counts), device=device)
        return _seconds(partial(team.swapped, words, counts, counts), team, device)

    latency = relation(1)
    extra = np.array([relation(h) - latency for h in _WORDS])
    gap = max(float(extra @ _WORDS / np.square(np.array(_WORDS, float)).sum()), 0.0)
    return Machine(rate, gap * rate, latency * rate, team.size)


def _seconds(run: Callable[[], Tensor], team: Team, device: torch.device) -> float:
    """The slowest rank's median, with all ranks at work together."""

    def timed(runs: int) -> float:
        dist.barrier()
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            run()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            times.append(time.perf_counter() - start)
        return float(team.reduced(torch.tensor(statistics.median(times), dtype=torch.float64), "max"))

    run()
    return timed(min(max(int(_SECONDS_FOR_A_TIMING / timed(1)), _FEWEST_RUNS), _MOST_RUNS))
