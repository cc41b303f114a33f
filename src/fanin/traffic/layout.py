"""Which lane runs which vertex, in what order, and behind what cache."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fanin.graph import Graph
from fanin.graph.partition import metis_parts
from fanin.program.ir import DESTINATION

CACHES = ("none", "lane", "shared")
ORDERS = ("random", "id", "metis")


@dataclass(frozen=True)
class Layout:
    """How a pass is spread over lanes. The defaults are those of UpDown with no cache.

    Args:
        cache: "none"; "lane", for one each; or "shared", for one that each group's lanes pool.
        order: the vertices are shared out at "random", in ranges of "id", or by "metis" parts.
        split_above: a vertex with more edges is cut into a piece for each lane of its group.
        group: the lanes of one accelerator.
        cache_bytes: each lane's share of the cache.
        power_of_two: whether a lane's entries are rounded down so that an id's low bits pick the slot.
    """

    lanes: int = 256
    cache: str = "none"
    order: str = "random"
    split_above: int | None = None
    group: int = 64
    cache_bytes: int = 48 << 10
    power_of_two: bool = True

    def __post_init__(self) -> None:
        for name, known in (("cache", CACHES), ("order", ORDERS)):
            if getattr(self, name) not in known:
                raise ValueError(f"{name} must be one of {', '.join(known)}, not {getattr(self, name)!r}")
        for name in ("lanes", "group", "cache_bytes", "split_above"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}")
        if self.lanes % self.group:
            raise ValueError(f"lanes must be a multiple of the {self.group} in a group, not {self.lanes}")

    @property
    def lanes_per_queue(self) -> int:
        """Lanes that share a cache take their tasks from one queue."""
        return self.group if self.cache == "shared" else 1

    @property
    def queues(self) -> int:
        return self.lanes // self.lanes_per_queue

    def entries(self, feature_bytes: int) -> int:
        """How many vertices' features one cache holds."""
        if self.cache == "none" or not 0 < feature_bytes <= self.cache_bytes:
            return 0
        each = self.cache_bytes // feature_bytes
        return (1 << each.bit_length() - 1 if self.power_of_two else each) * self.lanes_per_queue


class Tasks(NamedTuple):
    """Task `i` takes `setup[i]` steps on whole rows, then one for each edge from `start[i]` to `stop[i]`.

    Queue `q` holds the tasks from `queues[q]` to `queues[q + 1]`.
    """

    queues: np.ndarray
    setup: np.ndarray
    start: np.ndarray
    stop: np.ndarray


def tasks_of(graph: Graph, layout: Layout, entries: int) -> Tasks:
    vertices, queue = _share_out(graph, layout, entries)
    pointers = graph._rows(DESTINATION).pointers.cpu().numpy().astype(np.int64)
    columns = queue, np.ones_like(queue), pointers[vertices], pointers[vertices + 1]
    if layout.split_above is not None:
        columns = _split_hubs(layout, layout.split_above, *columns)
    order = np.argsort(columns[0], kind="stable")
    queue, *rest = (column[order] for column in columns)
    return Tasks(np.searchsorted(queue, np.arange(layout.queues + 1)), *rest)


def _share_out(graph: Graph, layout: Layout, entries: int) -> tuple[np.ndarray, np.ndarray]:
    """The destinations in the order in which they are queued, and the queue of each."""
    count = graph.num_destinations
    if layout.order == "metis":
        # A group works through several parts in turn, each of which fits in its cache.
        each = max(1, -(-count // (layout.queues * entries))) if layout.cache == "shared" and entries else 1
        parts = layout.queues * each
        owner = graph.derived(("traffic parts", parts), lambda: metis_parts(graph, parts).cpu().numpy())
        vertices = np.argsort(owner, kind="stable")
        return vertices, owner[vertices] // each
    vertices = np.arange(count) if layout.order == "id" else np.random.default_rng(0).permutation(count)
    return vertices, np.arange(count) * layout.queues // max(count, 1)


def _split_hubs(
    layout: Layout, above: int, queue: np.ndarray, setup: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A hub becomes its pieces, then a task with no edges in which its own queue merges their results."""
    degree = stop - start
    pieces = np.where(degree > above, np.minimum(degree, layout.group), 0)
    task = np.repeat(np.arange(len(queue)), pieces + 1)
    number = np.arange(len(task)) - (np.cumsum(pieces + 1) - pieces - 1)[task]
    queue, setup, start, degree, pieces = (column[task] for column in (queue, setup, start, degree, pieces))
    is_piece, ways = number < pieces, np.maximum(pieces, 1)
    if layout.cache != "shared":
        queue = np.where(is_piece, queue - queue % layout.group + (queue + number) % layout.group, queue)
    return (
        queue,
        np.where(is_piece, setup, setup + pieces),
        start + degree * number // ways,
        start + np.minimum(degree * (number + 1) // ways, degree),
    )
