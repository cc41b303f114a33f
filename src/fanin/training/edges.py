"""The edges that pass messages, made from those that the files list."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fanin.io.combining import both_ways
from fanin.io.dataset import Dataset


@dataclass(frozen=True)
class Edges:
    ends: np.ndarray
    listed: np.ndarray
    """For each, the position in the dataset of an edge that it came from. Empty if edges carry nothing."""
    weight: np.ndarray | None


def message_edges(
    dataset: Dataset, directed: bool, weighted: bool, typed: bool, only: np.ndarray | None = None
) -> Edges:
    """Unless `directed`, each linked pair gets one edge in each direction, or one for each of its types.

    They are then sorted, so that how they were listed leaves no trace. The weights of repeated edges are
    added, and those of a pair's two directions averaged if both are listed.

    Args:
        only: the positions of the edges to use.
    """
    sources, destinations = ends = dataset.edge_index if only is None else dataset.edge_index[:, only]
    if dataset.edge_weight is None and dataset.edge_type is None and not dataset.edge_features:
        # Sorting is ten times as fast where the order need not be known.
        return Edges(np.ascontiguousarray(ends) if directed else both_ways(ends), np.arange(0), None)
    listed = np.arange(dataset.num_edges) if only is None else only
    weight = dataset.edge_weight[listed] if weighted and dataset.edge_weight is not None else None
    if directed:
        return Edges(np.ascontiguousarray(ends), listed, weight)
    keys = pair_keys(ends, dataset.num_nodes)
    if typed and dataset.edge_type is not None:
        types = dataset.edge_type.values[listed]
        keys = np.unique(keys, return_inverse=True)[1] * (types.max(initial=0) + 1) + types
    _, first, pair = np.unique(keys, return_index=True, return_inverse=True)
    if weight is not None:
        ways = (np.bincount(pair, way) > 0 for way in (sources <= destinations, sources > destinations))
        weight = (np.bincount(pair, weight) / sum(ways)).astype(np.float32)
    once = ends[:, first]
    turned = np.flatnonzero(once[0] != once[1])
    index, pairs = np.hstack([once, once[::-1, turned]]), np.append(np.arange(len(first)), turned)
    order = np.argsort(index[0] * dataset.num_nodes + index[1], kind="stable")
    pairs = pairs[order]
    return Edges(index.take(order, axis=1), listed[first[pairs]], None if weight is None else weight[pairs])


def pair_keys(ends: np.ndarray, num_nodes: int) -> np.ndarray:
    """A number for each pair, whichever way round it is."""
    return np.minimum(*ends) * num_nodes + np.maximum(*ends)


def weight_scale(weight: np.ndarray) -> float:
    """GCN gives each vertex a loop of weight 1. With a mean of 1, the weights' unit makes no difference."""
    return 1 / float(weight.mean(dtype=np.float64)) if weight.any() and weight.min() >= 0 else 1.0


def check_degrees(edges: Edges, node_ids: np.ndarray, locate: Callable[[int], str]) -> None:
    """GCN takes the root of each vertex's weighted degree, with its own loop or else one of weight 1."""
    if edges.weight is None or edges.weight.min(initial=0) >= 0:
        return
    sources, destinations = edges.ends
    is_loop, loops = sources == destinations, np.ones(len(node_ids))
    loops[sources[is_loop]] = edges.weight[is_loop]
    degrees = loops + np.bincount(destinations, np.where(is_loop, 0, edges.weight), len(node_ids))
    if len(at_fault := np.flatnonzero(degrees[destinations] < 0)):
        edge = at_fault[edges.weight[at_fault].argmin()]
        vertex = destinations[edge]
        raise ValueError(
            f"{locate(int(edges.listed[edge]))}: the weight {edges.weight[edge]:g} makes the degree of "
            f"{node_ids[vertex]!r} negative ({degrees[vertex]:g}), and GCN takes its root; "
            "correct it, or leave the weights out with --weight-column none"
        )
