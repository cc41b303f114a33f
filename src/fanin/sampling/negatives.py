"""Draws pairs of vertices that no edge joins."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from fanin.sampling import arguments
from fanin.sampling.pairs import PairIndex
from fanin.sampling.whole import Whole, end_types

# A vertex may be joined to nearly every other, so the redrawing must end.
_MOST_REDRAWS = 32


class Negatives:
    """PyG's `NegativeSampling`, from a given generator. A pair that is an edge is drawn again."""

    def __init__(
        self, whole: Whole, edge_type: Any, settings: Any, edges: PairIndex, time_attr: str | None
    ) -> None:
        settings = NegativeSampling.cast(settings)
        self.is_triplet, self.amount, self._edges = settings.is_triplet(), settings.amount, edges
        weights = {"src_weight": settings.src_weight, "dst_weight": settings.dst_weight}
        self._ends = [
            _Vertices(whole, kind, name, weight, time_attr)
            for kind, (name, weight) in zip(end_types(edge_type), weights.items(), strict=True)
        ]

    def draw(
        self, sources: np.ndarray, times: np.ndarray | None, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pairs, and the positive pair that lends each its time and, in a triplet, its source."""
        owners = np.arange(math.ceil(len(sources) * self.amount)) % len(sources)
        pairs, again = np.stack([sources[owners]] * 2), np.arange(len(owners))
        for _ in range(1 + _MOST_REDRAWS):
            limits = None if times is None else times[owners[again]]
            for side in range(self.is_triplet, 2):
                pairs[side, again] = self._ends[side].draw(len(again), limits, random)
            again = again[np.unique(self._edges.find(*pairs[:, again])[0])]
            if not len(again):
                break
        return pairs, owners


class _Vertices:
    """Those of one type that may be drawn, oldest first if they have times."""

    def __init__(
        self, whole: Whole, kind: Any, name: str, weight: Tensor | None, time_attr: str | None
    ) -> None:
        size = whole.sizes[kind]
        weights = np.ones(size) if weight is None else weight.detach().cpu().double().numpy()
        if weights.shape != (size,):
            raise ValueError(f"neg_sampling's {name} has shape {weights.shape} for {size} vertices")
        if size and not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(f"neg_sampling's {name} must be finite, not negative, and not all zero")
        self._ids, self._times = np.flatnonzero(weights), None
        if time_attr is not None and (given := arguments.vertex_times(whole, kind, time_attr)) is not None:
            times = arguments.as_times(given, time_attr).numpy()
            self._ids = self._ids[np.argsort(times[self._ids], kind="stable")]
            self._times = times[self._ids]
        self._sums = weights[self._ids].cumsum()

    def draw(self, count: int, limits: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        """In proportion to their weights, among those no later than each limit; if none is, the oldest."""
        last: Any = len(self._ids) - 1
        if self._times is not None and limits is not None:
            last = np.maximum(np.searchsorted(self._times, limits, "right") - 1, 0)
        places = np.searchsorted(self._sums, random.random(count) * self._sums[last], "right")
        return self._ids[np.minimum(places, last)]
