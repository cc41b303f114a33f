"""Reads and checks a loader's arguments, so that no kernel meets a bad one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.graph.graph import SOURCE
from fanin.sampling.loading import at_least
from fanin.sampling.whole import Whole, end_types


def choice(name: str, value: Any, options: tuple[str, ...]) -> str:
    value = getattr(value, "value", value)  # PyG has an enum for some
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def fanouts(whole: Whole, num_neighbors: Any) -> dict[Any, list[int]]:
    """For each edge type, the number of neighbours at each hop."""
    if not isinstance(num_neighbors, Mapping):
        return dict.fromkeys(whole.relations, _per_hop(num_neighbors))
    if not whole.is_hetero:
        raise ValueError("num_neighbors names edge types, but the graph has none; give one list")
    given = {_edge_type(whole, key): _per_hop(values) for key, values in num_neighbors.items()}
    if missing := [key for key in whole.relations if key not in given]:
        raise ValueError(f"num_neighbors lacks the edge types {missing}; give zeros to leave one out")
    if len(set(map(len, given.values()))) > 1:
        hops = {key: len(values) for key, values in given.items()}
        raise ValueError(f"num_neighbors must give every edge type the same number of hops, not {hops}")
    return given


def _per_hop(values: Any) -> list[int]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, Sequence) or isinstance(values, str):
        raise TypeError(f"num_neighbors must be a list with a number for each hop, not {values!r}")
    return [min(at_least(-1, "a fan-out in num_neighbors", value), 1 << 31) for value in values]


def _edge_type(whole: Whole, key: Any) -> Any:
    parts = tuple(key.split("__")) if isinstance(key, str) else key
    found = [name for name in whole.relations if parts in (name, name[::2], name[1:2])]
    if len(found) != 1:
        raise ValueError(
            f"num_neighbors has the edge type {key!r}, but the graph has {list(whole.relations)}"
        )
    return found[0]


def input_vertices(whole: Whole, input_nodes: Any) -> tuple[Any, Tensor, Tensor]:
    """The seeds' type, their ids, and PyG's `input_id` for each: its position among the values given."""
    kind = None
    if whole.is_hetero:
        is_pair = isinstance(input_nodes, tuple | list) and len(input_nodes) == 2
        kind, input_nodes = input_nodes if is_pair else (input_nodes, None)
        if not isinstance(kind, str) or kind not in whole.sizes:
            raise ValueError(
                f"input_nodes must be a vertex type or (type, ids), with one of {list(whole.sizes)}"
            )
    size = whole.sizes[kind]
    given = torch.arange(size, device="cpu") if input_nodes is None else torch.as_tensor(input_nodes).cpu()
    if given.dtype == torch.bool:
        if given.shape != (size,):
            raise ValueError(f"input_nodes is a mask of shape {tuple(given.shape)} for {size} vertices")
        ids = given.nonzero().flatten()
        return kind, ids, ids
    ids = vertex_ids(given, size, "input_nodes")
    return kind, ids, torch.arange(len(ids), device="cpu")


def vertex_ids(ids: Tensor, size: int, name: str) -> Tensor:
    """A checked int64 copy."""
    if ids.numel() and (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool):
        raise TypeError(f"{name} must hold integer vertex ids, not {ids.dtype}")
    if ids.dim() != 1:
        raise ValueError(f"{name} must be a vector of vertex ids, not of shape {tuple(ids.shape)}")
    ids = ids.to("cpu", torch.int64, copy=True, memory_format=torch.contiguous_format)
    if (wrong := (ids < 0) | (ids >= size)).any():
        raise IndexError(f"{name} holds {int(ids[wrong][0])}, out of range for {size} vertices")
    return ids


def edge_weights(whole: Whole, weight_attr: str | None) -> dict[Any, Tensor]:
    """The weights of the edge types that have them."""
    if weight_attr is None:
        return {}
    weights = _edge_columns(whole, weight_attr, "weight_attr")
    if not weights and not whole.is_hetero and whole.graph.num_edges == whole.graph.num_nodes:
        rows = whole.vertices[None]  # with as many edges as vertices, PyG takes it for one of theirs
        weights = {None: rows.column(weight_attr, "weight_attr")} if weight_attr in rows.values else {}
    if not weights:
        raise ValueError(f"weight_attr={weight_attr!r} is not an attribute of the edges")
    for key, weight in weights.items():
        if (wrong := (weight < 0) | ~weight.isfinite()).any():
            edge, where = int(wrong.nonzero()[0]), "" if key is None else f" of {key}"
            raise ValueError(
                f"{weight_attr} must be finite and not negative, but edge {edge}{where} weighs "
                f"{weight[edge].item()}"
            )
    return weights


def edge_times(whole: Whole, time_attr: str | None) -> dict[Any, Tensor]:
    """The times of the edge types that have them. Times on vertices are those of the edges that they send."""
    if time_attr is None:
        return {}
    times = _edge_columns(whole, time_attr, "time_attr")
    for key, relation in whole.relations.items():
        if (sources := vertex_times(whole, end_types(key)[SOURCE], time_attr)) is not None:
            sent = sources[relation.graph._ends[SOURCE]]
            times[key] = torch.maximum(times[key], sent) if key in times else sent
    if not times and not any(time_attr in attributes.values for attributes in whole.vertices.values()):
        raise ValueError(f"time_attr={time_attr!r} is an attribute of neither the vertices nor the edges")
    return {key: as_times(time, time_attr) for key, time in times.items()}


def vertex_times(whole: Whole, kind: Any, time_attr: str) -> Tensor | None:
    attributes = whole.vertices[kind]
    return attributes.column(time_attr, "time_attr") if time_attr in attributes.values else None


def as_times(times: Tensor, name: str) -> Tensor:
    if times.isnan().any():
        raise ValueError(f"{name} holds NaN, which is neither past nor future")
    return times.detach().to("cpu", torch.float64 if times.is_floating_point() else torch.int64).contiguous()


def _edge_columns(whole: Whole, key: str, argument: str) -> dict[Any, Tensor]:
    return {
        name: relation.attributes.column(key, argument)
        for name, relation in whole.relations.items()
        if key in relation.attributes.values
    }
