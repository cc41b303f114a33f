"""A sampler for the same graph less a few edges, made without copying the graph.

The edges are gone before anything is drawn. Dropping them afterwards would leave a gap in the fan-out, and
in GCN's degrees, from which a model could tell that they had been there.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin.sampling import kernels
from fanin.sampling.candidates import Candidates, Request
from fanin.sampling.deferred import Deferred
from fanin.sampling.neighbors import NeighborSampler
from fanin.sampling.pairs import PairIndex, expand, look_up
from fanin.sampling.whole import Relation


def without_edges(
    sampler: NeighborSampler, indexes: Mapping[Any, PairIndex], edges: Mapping[Any, np.ndarray]
) -> NeighborSampler:
    """`edges` has, for some edge types, distinct positions in their `edge_index`."""
    twin = copy.copy(sampler)
    twin.whole, twin.candidates = copy.copy(sampler.whole), dict(sampler.candidates)
    twin.whole.relations = dict(sampler.whole.relations)
    for key, ids in edges.items():
        if len(ids):
            positions = indexes[key].positions[ids].astype(np.int64)
            twin.candidates[key] = _FewerCandidates(
                sampler.candidates[key], np.sort(positions[positions >= 0])
            )
            twin.whole.relations[key] = _SmallerRelation(sampler.whole.relations[key], ids)
    return twin


class _FewerCandidates(Candidates):
    """Draws among positions that are counted as if the skipped ones were not there, then translates them."""

    def __init__(self, candidates: Candidates, skipped: np.ndarray) -> None:
        vars(self).update(vars(candidates))
        self._skipped, self._gaps = skipped, skipped - np.arange(len(skipped))

    def _runs(self, vertices: np.ndarray, limits: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        starts, stops = (
            ends - np.searchsorted(self._skipped, ends) for ends in super()._runs(vertices, limits)
        )
        return starts, stops

    def _choose(self, request: Request, picks: np.ndarray) -> None:
        shift = self._skipped_before(request.starts)
        shifted = request._replace(starts=request.starts + shift, stops=request.stops + shift)
        is_drawn = request.offsets[:-1] < request.offsets[1:]
        has_gap = shift < self._skipped_before(request.stops - 1)
        if self.weights:
            # The running sums are of no use either if they begin with a skipped edge.
            has_gap |= (
                self.pointers[np.searchsorted(self.pointers, shifted.starts, "right") - 1] < shifted.starts
            )
        _fill_rows(picks, shifted, is_drawn & ~has_gap, super()._choose)
        _fill_rows(picks, request, is_drawn & has_gap, self._choose_around_gaps)

    def _choose_around_gaps(self, request: Request, picks: np.ndarray) -> None:
        if not self.weights:
            request.fill(picks)
            picks[:] = self._translated(picks)
            return
        left = self._translated(expand(request.starts, request.stops)[1])
        pointers = np.append(0, (request.stops - request.starts).cumsum())
        weights, sums = self.weights[0][left], np.empty(len(left))
        kernels.add_up_rows(pointers, weights, sums)
        request._replace(starts=pointers[:-1], stops=pointers[1:]).fill(picks, weights, sums)
        picks[:] = left[picks]

    def _skipped_before(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._gaps, positions, "right")

    def _translated(self, positions: np.ndarray) -> np.ndarray:
        return positions + self._skipped_before(positions)


def _fill_rows(
    picks: np.ndarray, request: Request, rows: np.ndarray, choose: Callable[[Request, np.ndarray], None]
) -> None:
    """Has `choose` fill in the picks of the rows in this mask."""
    if rows.any():
        counts = np.diff(request.offsets)
        offsets = np.append(0, counts[rows].cumsum())
        found = np.empty(offsets[-1], np.int64)
        names, starts, stops = request.names[rows], request.starts[rows], request.stops[rows]
        choose(Request(request.key, request.replace, names, starts, stops, offsets), found)
        picks[rows.repeat(counts)] = found


class _SmallerRelation(Relation):
    def __init__(self, relation: Relation, removed: np.ndarray) -> None:
        vars(self).update(vars(relation))
        self._removed = removed

    def degrees_of(self, n_id: Tensor) -> Deferred:
        full = super().degrees_of(n_id)
        return Deferred({kind: functools.partial(self._lowered, full, kind, n_id.numpy()) for kind in full})

    def _lowered(self, full: Deferred, kind: tuple[str | None, int], n_id: np.ndarray) -> tuple[Tensor, Any]:
        (degree, loops), (key, fill) = full[kind], kind
        sources, destinations = self.graph._ends.numpy()[:, self._removed]
        weight = np.ones(len(sources))
        if key is not None:
            weight = self.attributes.column(key, "edge_weight")[self._removed].double().numpy()
        # Where a layer adds loops, the graph's own are not among the edges, and only lend their weight.
        is_loop = (sources == destinations) & bool(fill)
        vertices, owner = np.unique(destinations, return_inverse=True)
        lost = look_up(vertices, np.bincount(owner, weight * ~is_loop), n_id, 0)
        degree = degree - torch.from_numpy(lost).to(degree.dtype)
        if isinstance(loops, Tensor):
            left = loops.masked_fill(torch.from_numpy(np.isin(n_id, destinations[is_loop])), fill)
            degree, loops = degree - loops + left, left
        return degree, loops
