"""The graph that batches are drawn from: its vertices, its edges and their attributes, read once."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from fanin.graph import Graph, as_graph
from fanin.graph.graph import DESTINATION, SOURCE
from fanin.graph.table import take_rows
from fanin.sampling.deferred import Deferred

_STRUCTURE = ("edge_index", "adj_t", "num_nodes")


class Gather(NamedTuple):
    """A call gives the part of an attribute that belongs to a batch."""

    value: Any
    axis: int
    ids: Callable[[], Tensor]

    @property
    def is_of_matrix(self) -> bool:
        value = self.value
        return (
            isinstance(value, Tensor) and value.layout is torch.strided and (value.dim(), self.axis) == (2, 0)
        )

    def __call__(self) -> Any:
        value, axis, ids = self.value, self.axis, self.ids()
        if isinstance(value, np.ndarray):
            return value.take(ids.numpy(), axis)
        if not isinstance(value, Tensor):
            return [value[position] for position in ids.tolist()]
        if value.layout is torch.strided and axis % value.dim():
            return value.index_select(axis, ids.to(value.device))
        return take_rows(value, ids)


class Attributes:
    """The values of a PyG store that have a row for each vertex, or for each edge."""

    def __init__(self, data: Data | HeteroData, store: BaseStorage, keys: list[str]) -> None:
        self.values = {key: _as_tensor(store[key]) for key in keys}
        self.axes = {key: data.__cat_dim__(key, store[key], store) for key in keys}

    def recipes(self, ids: Callable[[], Tensor]) -> dict[str, Any]:
        """For each attribute, a function that gathers the rows with these ids."""
        return {key: Gather(value, self.axes[key], ids) for key, value in self.values.items()}

    def column(self, key: str, argument: str) -> Tensor:
        """An attribute that holds one number a row, on the CPU."""
        value = self.values[key]
        if not isinstance(value, Tensor) or value.numel() != len(value):
            raise ValueError(f"{argument}={key!r} must name a tensor with one number in each row")
        return value.detach().cpu().reshape(-1)


class Relation:
    """The edges of one type. `graph` is on the CPU."""

    def __init__(self, graph: Graph, attributes: Attributes, shared: dict[str, Any]) -> None:
        self.device, self.graph = graph.device, graph.to("cpu")
        self.attributes, self.shared = attributes, shared
        self._degrees: dict[tuple[str | None, int], tuple[int, Tensor, Tensor | int]] = {}
        self._weights = [
            key
            for key, value in attributes.values.items()
            if isinstance(value, Tensor) and value.numel() == len(value) and not value.requires_grad
        ]

    def forget_weighted_degrees(self) -> None:
        """A version counter misses edits through NumPy, and comparing would cost each batch the graph."""
        self._degrees = {kind: found for kind, found in self._degrees.items() if kind[0] is None}

    def degrees_of(self, n_id: Tensor) -> Deferred:
        """`Origin.degrees` for a batch whose destinations are these vertices."""

        def gather(key: str | None, fill: int) -> tuple[Tensor, Tensor | int]:
            weights = None if key is None else self.attributes.values[key]
            version = 0 if weights is None or weights.is_inference() else weights._version
            if self._degrees.get((key, fill), (None,))[0] != version:
                with torch.inference_mode(False):
                    self._degrees[key, fill] = (version, *self._count(key, fill))
            _, degree, loops = self._degrees[key, fill]
            return take_rows(degree, n_id), loops if isinstance(loops, int) else take_rows(loops, n_id)

        kinds = [(None, 0), (None, 1), *((key, fill) for key in self._weights for fill in range(3))]
        return Deferred({kind: functools.partial(gather, *kind) for kind in kinds})

    def _count(self, key: str | None, fill: int) -> tuple[Tensor, Tensor | int]:
        ends, size = self.graph._ends, self.graph.num_destinations
        loop_edges = (ends[SOURCE] == ends[DESTINATION]).nonzero().flatten() if fill else torch.arange(0)
        looped = ends[DESTINATION, loop_edges].long()
        if key is None:
            return (self.graph._degree(DESTINATION) - looped.bincount(minlength=size) + fill).int(), fill
        weight = self.attributes.column(key, "edge_weight").double()
        loops = weight.new_full((size,), fill).index_put_((looped,), weight[loop_edges])
        return loops.index_add(0, ends[DESTINATION], weight.index_fill(0, loop_edges, 0)), loops


class Whole:
    """A PyG `Data` or `HeteroData`, checked. A `Data` has one vertex type and one edge type, both `None`.

    The structure is copied. Attributes are not: a batch reads their rows when it is asked for them.
    """

    def __init__(self, data: Data | HeteroData) -> None:
        if not isinstance(data, Data | HeteroData):
            raise TypeError(f"data must be a PyG Data or HeteroData, not {type(data).__name__}")
        self.data, self.is_hetero = data, isinstance(data, HeteroData)
        self.sizes: dict[Any, int] = {}
        self.vertices: dict[Any, Attributes] = {}
        self.shared: dict[Any, dict[str, Any]] = {}
        self.relations: dict[Any, Relation] = {}
        for store in data.node_stores:
            if (size := store.num_nodes) is None or size >= 1 << 31:
                raise ValueError(f"{_name(store)}.num_nodes must be known and below 2**31, not {size}")
            _check_rows(store, ("x",), size, "vertices")
            self.sizes[store._key] = size
            self.vertices[store._key] = Attributes(data, store, _keys(store, store.is_node_attr))
            self.shared[store._key] = _others(store)
        for store in data.edge_stores:
            attributes = Attributes(data, store, _keys(store, store.is_edge_attr))
            relation = self.relations[store._key] = Relation(self._graph(store), attributes, _others(store))
            _check_rows(store, ("edge_attr", "edge_weight"), relation.graph.num_edges, "edges")
        if not self.relations:
            raise ValueError("data has no edge type")
        self.device = next(iter(self.relations.values())).device

    @property
    def graph(self) -> Graph:
        """The edges of a homogeneous graph, on the CPU."""
        if self.is_hetero:
            raise TypeError("this needs a Data, not a HeteroData")
        return self.relations[None].graph

    def _graph(self, store: BaseStorage) -> Graph:
        what = _name(store)
        if (edges := store.get("edge_index", store.get("adj_t"))) is None:
            raise ValueError(f"{what} has neither edge_index nor adj_t")
        for name in end_types(store._key):
            if name not in self.sizes:
                raise ValueError(f"{what} has the vertex type {name!r}, which has neither x nor num_nodes")
        sources, destinations = (self.sizes[name] for name in end_types(store._key))
        try:
            return as_graph(edges, (sources, destinations))
        except IndexError as error:
            raise IndexError(f"{what}.{error}") from None


def end_types(edge_type: Any) -> tuple[Any, Any]:
    """The types of an edge type's sources and destinations."""
    return (None, None) if edge_type is None else (edge_type[0], edge_type[-1])


def are_named_reverses(one: Any, other: Any) -> bool:
    """Whether two edge types are named as PyG's `ToUndirected` names a type and its reverse."""
    return bool(f"rev_{one[1]}" == other[1] or f"rev_{other[1]}" == one[1])


def _name(store: BaseStorage) -> str:
    return "data" if store._key is None else f"data[{store._key!r}]"


def _check_rows(store: BaseStorage, keys: tuple[str, ...], count: int, items: str) -> None:
    for key in keys:
        if (
            isinstance(value := store.get(key), Tensor | np.ndarray)
            and value.ndim
            and value.shape[0] != count
        ):
            raise ValueError(f"{_name(store)}.{key} has {value.shape[0]} rows for {count} {items}")


def _keys(store: BaseStorage, test: Callable[[str], bool]) -> list[str]:
    return [key for key in store if key not in _STRUCTURE and test(key)]


def _others(store: BaseStorage) -> dict[str, Any]:
    """What every batch takes over as it is."""
    tests = [getattr(store, name) for name in ("is_node_attr", "is_edge_attr") if hasattr(store, name)]
    return {key: store[key] for key in _keys(store, lambda key: not any(test(key) for test in tests))}


def _as_tensor(value: Any) -> Any:
    """A NumPy array of numbers, memory-mapped or not, as a tensor on the same memory."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return value
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
        return torch.from_numpy(value)
