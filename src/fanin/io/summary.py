"""What there is to know about a graph before training on it."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from fanin.io.dataset import Attributes, Dataset, Target


def structure(dataset: Dataset) -> dict[str, Any]:
    """Counts that JSON can hold. A duplicate repeats an earlier edge's source, destination and type."""
    count, (sources, destinations) = dataset.num_nodes, dataset.edge_index
    degrees = {
        name: np.bincount(ends, minlength=count) for name, ends in (("in", destinations), ("out", sources))
    }
    linked = scipy.sparse.csr_array(
        (np.ones(len(sources), bool), (sources, destinations)), shape=(count, count)
    )
    both_ways = linked.multiply(linked.T).nnz
    components, component_of = connected_components(
        linked, directed=both_ways < linked.nnz, connection="weak"
    )
    return {
        "nodes": count,
        "edges": dataset.num_edges,
        "graphs": dataset.num_graphs,
        "declared_undirected": dataset.is_undirected,
        "reciprocity": both_ways / max(linked.nnz, 1),
        "duplicates": dataset.num_edges
        - (_distinct_typed_edges(dataset) if dataset.edge_type else linked.nnz),
        "loops": int(np.count_nonzero(sources == destinations)),
        "isolated": int(np.count_nonzero(degrees["in"] + degrees["out"] == 0)),
        "components": int(components),
        "largest_component": int(np.bincount(component_of).max()),
        **{f"{name}_degree": _spread(own, dataset.node_ids) for name, own in degrees.items()},
    }


def _distinct_typed_edges(dataset: Dataset) -> int:
    assert dataset.edge_type is not None
    pairs, types = dataset.edge_index[0] * dataset.num_nodes + dataset.edge_index[1], dataset.edge_type.values
    order = np.lexsort((types, pairs))
    return int(np.count_nonzero(np.diff(pairs[order], prepend=-1) | np.diff(types[order], prepend=-1)))


def _spread(degrees: np.ndarray, ids: np.ndarray) -> dict[str, Any]:
    return {
        "min": int(degrees.min()),
        "median": float(np.median(degrees)),
        "mean": float(degrees.mean()),
        "max": int(degrees.max()),
        "max_at": ids[degrees.argmax()],
    }


def contents(dataset: Dataset) -> dict[str, Any]:
    """What the graph carries, for JSON."""
    weights, types, target = dataset.edge_weight, dataset.edge_type, dataset.target
    counts = np.bincount(types.values, minlength=len(types.categories or ())).tolist() if types else []
    weights = np.zeros(0) if weights is None else weights
    return {
        "node_types": {kind.name: kind.stop - kind.start for kind in dataset.node_types},
        "edge_types": dict(zip(types.categories or () if types else (), counts, strict=True)),
        "weights": {"min": float(np.min(weights)), "max": float(np.max(weights))} if weights.size else None,
        "features": _features(dataset.node_features),
        "edge_features": _features(dataset.edge_features),
        "labels": target and _labels(target),
        "splits": {name: len(rows) for name, rows in dataset.splits.items()},
        "edge_splits": {name: len(rows) for name, rows in dataset.edge_splits.items()},
    }


def _features(attributes: Attributes) -> dict[str, Any]:
    return {
        "matrix": 0 if attributes.matrix is None else int(attributes.matrix.shape[1]),
        "numeric": [column.name for column in attributes.columns if column.categories is None],
        "categorical": [column.name for column in attributes.columns if column.categories is not None],
    }


def _labels(target: Target) -> dict[str, Any]:
    return {
        "kind": target.kind,
        "level": target.level,
        "names": target.names,
        "columns": list(target.columns),
        "known": int(np.count_nonzero(target.is_known)),
    }
