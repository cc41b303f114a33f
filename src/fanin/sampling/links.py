"""`LinkNeighborLoader`: minibatches of vertex pairs, sampled from a graph that lacks the edges to predict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from fanin.sampling import arguments
from fanin.sampling.batch import Batch, HeteroBatch, store_of
from fanin.sampling.exclusion import without_edges
from fanin.sampling.loading import Loader
from fanin.sampling.negatives import Negatives
from fanin.sampling.neighbors import NeighborSampler
from fanin.sampling.pairs import PairIndex
from fanin.sampling.whole import Whole, are_named_reverses, end_types


class LinkNeighborLoader(Loader):
    """PyG's `LinkNeighborLoader`, whose batches also have `layers` and lack the edges that they predict.

    The seeds are the ends of a batch's pairs, so the last layer has a row for each of `edge_label_index`.

    Args:
        edge_label_index: the pairs; by default all edges. A heterogeneous graph takes an edge type, or
            (type, pairs).
        edge_label: a label for each pair. With binary negatives, which get 0, labels from 0 are raised by 1.
        edge_label_time: the time of each pair, which goes with `time_attr`.
        neg_sampling: PyG's `NegativeSampling`, a `dict` of its arguments, "binary" or "triplet".
        neg_sampling_ratio: PyG's older spelling of binary negatives' `amount`.
        exclude_targets: sample as if the edges between a batch's pairs, in both directions, were not in the
            graph. Where edges have times, those earlier than their pair stay.
        rev_edge_types: the edge types that mirror the pairs' type, if their names and ends do not show it.
        **options: the other arguments of `NeighborLoader`.
    """

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: Sequence[int] | Mapping[Any, Sequence[int]],
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        *,
        exclude_targets: bool = True,
        rev_edge_types: Sequence[Any] | None = None,
        directed: bool = True,
        is_sorted: bool = False,
        **options: Any,
    ) -> None:
        self.data = data
        self._whole = whole = Whole(data)
        self.edge_type, self.pairs = _input_pairs(whole, edge_label_index)
        super().__init__(self.pairs.shape[1], **options)
        if (edge_label_time is None) != (time_attr is None):
            raise ValueError("edge_label_time and time_attr must be given together")
        self.labels = self._for_each_pair("edge_label", edge_label)
        times = self._for_each_pair("edge_label_time", edge_label_time)
        self.times = None if times is None else arguments.as_times(times.view(-1), "edge_label_time").numpy()
        subgraph_type = subgraph_type if directed else "induced"
        self.sampler = NeighborSampler(
            whole, num_neighbors, replace, subgraph_type, disjoint, temporal_strategy, time_attr, weight_attr
        )
        self._time_attr = time_attr
        own = [self.edge_type]
        mirrors = _mirrors(whole, self.edge_type, rev_edge_types) if exclude_targets else []
        # The edge types to look in, and whether a pair is turned round for that.
        self._targets = [(key, False) for key in own if exclude_targets] + [(key, True) for key in mirrors]
        if neg_sampling_ratio:
            neg_sampling = {"mode": "binary", "amount": neg_sampling_ratio}
        self._indexes = {
            key: PairIndex(whole.relations[key].graph, self.sampler.candidates[key])
            for key in dict.fromkeys(mirrors + (own if exclude_targets or neg_sampling is not None else []))
        }
        self.negatives: Negatives | None = None
        if neg_sampling is not None:
            edges = self._indexes[self.edge_type]
            self.negatives = Negatives(whole, self.edge_type, neg_sampling, edges, time_attr)
            if self.labels is not None and self.negatives.is_triplet:
                raise ValueError("triplet negatives take no edge_label; read src_index and dst_pos_index")
            if self.labels is not None and len(self.labels) and self.labels.min() == 0:
                self.labels = self.labels + 1

    def sample(self, inputs: Tensor, random: np.random.Generator) -> Batch | HeteroBatch:
        count, pairs = len(inputs), self.pairs[:, inputs.numpy()]
        times, owners = None if self.times is None else self.times[inputs.numpy()], np.arange(count)
        if self.negatives is not None:
            drawn, their_owners = self.negatives.draw(pairs[0], times, random)
            pairs, owners = np.hstack([pairs, drawn]), np.append(owners, their_owners)
        times = None if times is None else times[owners]
        is_triplet = self.negatives is not None and self.negatives.is_triplet
        ends = [pairs[0, :count] if is_triplet else pairs[0], pairs[1]]
        seeds, (sources, destinations) = self._seeds(ends)
        seed_times = None if times is None else torch.from_numpy(np.append(times[: len(ends[0])], times))
        batch = self._sampler_without(pairs, times).sample(seeds, random, seed_times)
        if self.sampler.disjoint:
            trees = torch.from_numpy(np.append(owners[: len(ends[0])], owners))
            for store in batch.node_stores:
                store.batch = trees[store.batch]

        store = store_of(batch, self.edge_type)
        store.input_id = inputs
        # These may have been copied from `data`.
        store.edge_label_index = store.edge_label = store.edge_label_time = None
        if self.negatives is not None and is_triplet:
            first, second = (store_of(batch, kind) for kind in end_types(self.edge_type))
            first.src_index, second.dst_pos_index = sources, destinations[:count]
            second.dst_neg_index = destinations[count:].view(self.negatives.amount, count).T.squeeze(1)
            first.seed_time = second.seed_time = None if times is None else torch.from_numpy(times[:count])
        else:
            store.edge_label_index = torch.stack([sources, destinations])
            store.edge_label = self._labels_of(inputs, len(owners) - count)
            store.edge_label_time = None if times is None else torch.from_numpy(times)
        return batch

    def _seeds(self, ends: list[np.ndarray]) -> tuple[dict[Any, Tensor], list[Tensor]]:
        """The seeds of each type, and the rows among them of the sources and of the destinations."""
        kinds, seeds, rows = end_types(self.edge_type), {}, []
        for kind in dict.fromkeys(kinds):
            sides = [ids for own, ids in zip(kinds, ends, strict=True) if own == kind]
            ids = np.concatenate(sides)
            ids, row = (
                (ids, np.arange(len(ids))) if self.sampler.disjoint else np.unique(ids, return_inverse=True)
            )
            seeds[kind] = torch.from_numpy(ids)
            rows += torch.from_numpy(row).split(list(map(len, sides)))
        return seeds, rows

    def _sampler_without(self, pairs: np.ndarray, times: np.ndarray | None) -> NeighborSampler:
        removed: dict[Any, np.ndarray] = {}
        for key, is_turned in self._targets:
            owners, edges = self._indexes[key].find(*(pairs[::-1] if is_turned else pairs))
            attributes = self.sampler.whole.relations[key].attributes
            if times is not None and self._time_attr in attributes.values:
                edge_times = attributes.column(self._time_attr, "time_attr")[edges]
                edges = edges[arguments.as_times(edge_times, "time_attr").numpy() >= times[owners]]
            removed[key] = np.union1d(removed.get(key, edges), edges)
        return without_edges(self.sampler, self._indexes, removed)

    def _labels_of(self, inputs: Tensor, negatives: int) -> Tensor | None:
        labels = None if self.labels is None else self.labels[inputs]
        if self.negatives is None:
            return labels
        labels = torch.ones(len(inputs), device="cpu") if labels is None else labels
        return torch.cat([labels, labels.new_zeros(negatives, *labels.shape[1:])])

    def _for_each_pair(self, name: str, values: Any) -> Tensor | None:
        if values is None:
            return None
        values = torch.as_tensor(values).cpu()
        if values.shape[:1] != (self.num_inputs,):
            raise ValueError(f"{name} has shape {tuple(values.shape)} for {self.num_inputs} pairs")
        return values


def _input_pairs(whole: Whole, given: Any) -> tuple[Any, np.ndarray]:
    key = None
    if whole.is_hetero:
        has_pairs = isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given[1], str)
        key, given = given if has_pairs else (given, None)
        if not isinstance(key, tuple | list | str):
            raise ValueError(
                f"edge_label_index must be an edge type or (type, pairs): {list(whole.relations)}"
            )
        key = whole.data._to_canonical(*([key] if isinstance(key, str) else key))
        if key not in whole.relations:
            raise ValueError(
                f"edge_label_index has the edge type {key!r}, not one of {list(whole.relations)}"
            )
    given = whole.relations[key].graph.edge_index if given is None else torch.as_tensor(given)
    if given.dim() != 2 or len(given) != 2:
        raise ValueError(f"edge_label_index must have shape (2, pairs), not {tuple(given.shape)}")
    sizes = (whole.sizes[kind] for kind in end_types(key))
    ends = [arguments.vertex_ids(ids, n, "edge_label_index") for ids, n in zip(given, sizes, strict=True)]
    return key, torch.stack(ends).numpy()


def _mirrors(whole: Whole, key: Any, named: Sequence[Any] | None) -> list[Any]:
    """The edge types in which an edge from a pair's destination to its source would give the pair away."""
    if not whole.is_hetero:
        return [None]
    back = [other for other in whole.relations if end_types(other) == end_types(key)[::-1]]
    itself = [key] if key in back else []
    if named is not None:
        if wrong := [other for other in named if other not in back]:
            raise ValueError(f"rev_edge_types must list some of {back}, not {wrong[0]!r}")
        return [*itself, *named]

    def are_twins(one: Any, other: Any) -> bool:
        return are_named_reverses(one, other) and end_types(one) == end_types(other)[::-1]

    if (twins := [other for other in back if are_twins(key, other)]) or key[0] == key[2]:
        return itself + twins
    unexplained = [other for other in back if not any(are_twins(other, one) for one in whole.relations)]
    if len(unexplained) > 1:
        raise ValueError(f"any of {unexplained} may mirror {key}; say which in rev_edge_types, or give []")
    return unexplained
