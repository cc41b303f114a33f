"""Finds the edges between given pairs of vertices without reading either vertex's other edges."""

from __future__ import annotations

import numpy as np

from fanin.graph import Graph
from fanin.sampling.candidates import Candidates


class PairIndex:
    """A graph's edges sorted by their two ends. `positions` has each edge's among the candidates, or -1."""

    def __init__(self, graph: Graph, candidates: Candidates) -> None:
        self._num_sources = graph.num_sources
        keys = self._keys_of(*graph._ends.numpy())
        self._edges = np.argsort(keys, kind="stable").astype(graph._ends.numpy().dtype)
        self._keys = keys[self._edges]
        self.positions = np.full_like(self._edges, -1)
        ids = candidates.edge_ids().numpy()
        self.positions[ids] = np.arange(len(ids))

    def find(self, sources: np.ndarray, destinations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every edge from a pair's source to its destination: the pair's number, and the edge's."""
        keys = self._keys_of(sources, destinations)
        starts = np.searchsorted(self._keys, keys)
        joined = np.flatnonzero(starts < len(self._keys))
        joined = joined[self._keys[starts[joined]] == keys[joined]]
        pairs, places = expand(starts[joined], np.searchsorted(self._keys, keys[joined], "right"))
        return joined[pairs], self._edges[places]

    def _keys_of(self, sources: np.ndarray, destinations: np.ndarray) -> np.ndarray:
        return destinations.astype(np.int64) * self._num_sources + sources


def expand(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every number in each of these ranges: which range it is from, and the number."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) + (stops - lengths.cumsum())[owners]


def look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray, default: float) -> np.ndarray:
    """The value of each of `wanted` among the sorted `keys`; for a repeated key, the first."""
    places = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -1)[places] == wanted, np.append(values, default)[places], default)
