"""A sampled subgraph as a PyG `Data` or `HeteroData` that also gives each layer its own graph."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from fanin.graph.scans import same_values
from fanin.graph.table import TableRows
from fanin.graph.view import Hierarchy, Origin, View
from fanin.sampling.deferred import Deferred, pending
from fanin.sampling.whole import Gather, Whole, end_types


class SampledVertices(NamedTuple):
    """The vertices of one type, nearest the seeds first, and how many each hop added."""

    n_id: Tensor
    counts: Sequence[int]


class SampledEdges(NamedTuple):
    """The edges of one type, as int32, in the order of their destinations."""

    ends: Tensor
    pointers: Tensor
    e_id: Callable[[], Tensor]
    scale: Tensor | None = None


class Batch(Data):
    """Vertices in breadth-first order, the seeds first, and edges in the order of their destinations.

    It has the attributes of a batch of PyG's `NeighborLoader`. Each is gathered when it is first read.
    """

    def layers(self, count: int) -> list[View]:
        """A graph for each of `count` layers, the first layer's first. The last gives a row for each seed."""
        return _hierarchy_of(self._store, _device_of(self._store)).views(count)

    def table_rows(self, key: str = "x", dtype: torch.dtype | None = None) -> TableRows | Tensor:
        """`batch[key].to(dtype)` for a first layer, which reads the graph's own table instead of a copy.

        It is a plain tensor if the attribute has been read, replaced or moved, or is not a dense matrix.
        """
        return _table_rows(self._store, key, dtype)

    def to(self, device: Any, *args: str, non_blocking: bool = False) -> Batch:
        if _stays(self, device):
            return self
        return super().to(device, *args, non_blocking=non_blocking)


class HeteroBatch(HeteroData):
    """A `Batch` for each type of vertex and of edge."""

    def layers(self, count: int) -> list[dict[Any, View]]:
        """For each of `count` layers, a graph for each edge type, to use in place of `edge_index_dict`."""
        device = _device_of(self.node_stores[0])
        views = {store._key: _hierarchy_of(store, device).views(count) for store in self.edge_stores}
        return [dict(zip(views, layer, strict=True)) for layer in zip(*views.values(), strict=True)]

    def table_rows(self, key: str = "x", dtype: torch.dtype | None = None) -> dict[str, TableRows | Tensor]:
        """`Batch.table_rows` for each vertex type that has the attribute."""
        return {
            store._key: _table_rows(store, key, dtype) for store in self.node_stores if key in store._mapping
        }

    def to(self, device: Any, *args: str, non_blocking: bool = False) -> HeteroBatch:
        if _stays(self, device):
            return self
        return super().to(device, *args, non_blocking=non_blocking)


def assemble(
    whole: Whole,
    vertices: Mapping[Any, SampledVertices],
    edges: Mapping[Any, SampledEdges],
    has_degrees: bool = True,
) -> Batch | HeteroBatch:
    """The batch of these arrays, which are neither checked nor copied."""
    batch = HeteroBatch() if whole.is_hetero else Batch()
    recipes: dict[Any, dict[str, Any]] = {key: {} for key in (*vertices, *edges)}
    ready: dict[Any, dict[str, Any]] = {key: {} for key in recipes}
    hierarchies = {}
    for key, (n_id, counts) in vertices.items():
        # The caller may change the `n_id` that it is given.
        recipes[key] |= {"n_id": n_id.clone} | whole.vertices[key].recipes(lambda n_id=n_id: n_id)  # type: ignore[misc]
        ready[key] |= whole.shared[key] | {"num_nodes": len(n_id), "num_sampled_nodes": list(counts)}
    for key, (ends, pointers, e_id, scale) in edges.items():
        relation, e_id = whole.relations[key], functools.cache(e_id)
        sources, destinations = (vertices[name] for name in end_types(key))
        within = [tuple(itertools.accumulate(side.counts)) for side in (sources, destinations)]
        bounds = pointers[list(within[1])].tolist()
        attributes = relation.attributes.recipes(e_id)
        degrees = relation.degrees_of(destinations.n_id) if has_degrees and sources is destinations else {}
        origin = Origin(Deferred(attributes), degrees, scale)
        hierarchy = hierarchies[key] = Hierarchy(ends, pointers, within[0], within[1], tuple(bounds), origin)
        recipes[key] |= {"edge_index": functools.partial(getattr, hierarchy, "edge_index")}
        recipes[key] |= {"e_id": lambda e_id=e_id: e_id().clone()} | attributes
        per_hop = [stop - start for start, stop in itertools.pairwise([0, *bounds])]
        ready[key] |= relation.shared | {"num_sampled_edges": per_hop if per_hop[-1] else per_hop[:-1]}
    for key in recipes:
        store = store_of(batch, key)
        store._mapping = Deferred(recipes[key])
        store._mapping.update(ready[key])
        if key in vertices:
            store._rows = vertices[key].n_id  # `n_id` is the graph's own attribute, if it has one
        if key in hierarchies:
            store._hierarchy = hierarchies[key]
    if whole.is_hetero:
        batch._global_store.update(whole.data._global_store.to_dict())
    return batch


def store_of(batch: Data | HeteroData, key: Any) -> BaseStorage:
    """The attributes of one type of vertex or edge."""
    return batch._store if key is None else batch[key]


def _table_rows(store: BaseStorage, key: str, dtype: torch.dtype | None) -> TableRows | Tensor:
    if key not in store._mapping:  # PyG's own `in` would gather the value
        raise ValueError(f"the batch has no attribute {key!r}")
    recipe = pending(store._mapping, key)
    if isinstance(recipe, Gather) and recipe.is_of_matrix:
        return TableRows(recipe.value, recipe.ids(), dtype)
    return store[key] if dtype is None else store[key].to(dtype)


def _stays(batch: Batch | HeteroBatch, device: Any) -> bool:
    """Whether a move changes nothing, so that no attribute needs to be gathered for it."""
    if torch.device(device).type != "cpu":
        return False
    for store in batch.stores:
        for key in store:
            recipe = pending(store._mapping, key)
            value = store[key] if recipe is None else getattr(recipe, "value", None)
            if isinstance(value, Tensor) and not value.is_cpu:
                return False
    return True


def _device_of(store: BaseStorage) -> torch.device:
    is_moved = pending(store._mapping, "n_id") is None and isinstance(store.get("n_id"), Tensor)
    return store.n_id.device if is_moved else torch.device("cpu")


def _hierarchy_of(store: BaseStorage, device: torch.device) -> Hierarchy:
    """On the device to which the batch's attributes have been moved."""
    if "_hierarchy" not in vars(store):
        raise ValueError("these edges were not sampled, so they have no layers")
    store._hierarchy = hierarchy = store._hierarchy.moved(lambda tensor: tensor.to(device, non_blocking=True))
    if pending(store._mapping, "edge_index") is None:
        edge_index = store.get("edge_index")
        if not isinstance(edge_index, Tensor) or not same_values(edge_index.to(device), hierarchy.ends):
            raise ValueError(
                "the batch's edge_index has changed since it was sampled, so its layers would be stale; "
                "use edge_index for every layer, or change the graph before sampling"
            )
    return hierarchy
