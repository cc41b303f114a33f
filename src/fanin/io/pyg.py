"""A `Dataset` as PyTorch Geometric's `Data` or `HeteroData`."""

import logging
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from fanin.io import features
from fanin.io.dataset import Attributes, Column, Dataset, Splits, Target
from fanin.io.options import File
from fanin.io.reader import read_dataset
from fanin.io.tensors import csr_tensor

MOST_CATEGORIES = 256
MOST_DENSE_VALUES = 1 << 28
_log = logging.getLogger(__name__)


def read(path: File, **options: Any) -> Data | HeteroData:
    """Read a graph from a file, a folder or an archive, with whatever features, labels and splits it has.

    `data.node_ids` lists the files' own ids as text. With `relations`, or for a file that declares two sets
    of vertices, the result is a `HeteroData`. The keywords are the fields of `fanin.io.Options`.
    """
    return to_pyg(read_dataset(path, **options))


def to_pyg(dataset: Dataset) -> Data | HeteroData:
    if not dataset.node_types:
        everything = slice(None)
        data = Data(**_nodes(dataset, dataset.node_features, everything), **_edges(dataset, everything))
        if dataset.edge_type is not None:
            data.edge_type = torch.from_numpy(dataset.edge_type.values)
            data.relation_names = dataset.edge_type.categories
        if dataset.node_graph is not None and dataset.graph_ids is not None:
            data.batch, data.graph_ids = torch.from_numpy(dataset.node_graph), dataset.graph_ids.tolist()
            data.ptr = torch.searchsorted(data.batch, torch.arange(dataset.num_graphs + 1))
        return data

    data, first = HeteroData(), {kind.name: kind.start for kind in dataset.node_types}
    for kind in dataset.node_types:
        data[kind.name].update(_nodes(dataset, kind.features, slice(kind.start, kind.stop)))
    assert dataset.edge_type is not None
    bounds = np.searchsorted(dataset.edge_type.values, np.arange(len(dataset.relations) + 1)).tolist()
    for relation, start, stop in zip(dataset.relations, bounds, bounds[1:], strict=False):
        own = _edges(dataset, slice(start, stop))
        own["edge_index"] = own["edge_index"] - torch.tensor([[first[relation[0]]], [first[relation[2]]]])
        data[relation].update(own)
    return data


def _nodes(dataset: Dataset, attributes: Attributes, rows: slice) -> dict[str, Any]:
    ids = dataset.node_ids[rows].tolist()
    found = {"num_nodes": len(ids), "node_ids": ids, **_encoded(attributes, "x", "feature_names")}
    target = dataset.target
    if target is None:
        return found | _masks(dataset.splits, dataset.num_nodes, rows, "mask")
    if dataset.node_types and not target.is_known[rows].any():
        return found
    return found | _labels(target, rows) | _masks(dataset.splits, len(target.values), rows, "mask")


def _labels(target: Target, rows: slice) -> dict[str, Any]:
    y = torch.from_numpy(target.values[rows])
    if target.kind == "classes":
        return {"y": y, "classes": target.names}
    return {"y": y.float().squeeze(1) if target.kind == "real" else y, "label_names": target.names}


def _edges(dataset: Dataset, rows: slice) -> dict[str, Any]:
    found = {"edge_index": torch.from_numpy(dataset.edge_index[:, rows])}
    if dataset.edge_weight is not None:
        found["edge_weight"] = torch.from_numpy(dataset.edge_weight[rows])
    attributes = dataset.edge_features
    if attributes and dataset.node_types:
        attributes = features.taken(attributes, np.arange(rows.start, rows.stop))
    masks = _masks(dataset.edge_splits, dataset.num_edges, rows, "edge_mask")
    return found | _encoded(attributes, "edge_attr", "edge_feature_names") | masks


def _masks(splits: Splits, count: int, rows: slice, suffix: str) -> dict[str, Tensor]:
    return {
        f"{name}_{suffix}": torch.from_numpy(np.bincount(own, minlength=count)[rows] > 0)
        for name, own in splits.items()
    }


def _encoded(attributes: Attributes, key: str, names_key: str) -> dict[str, Any]:
    """The matrix, then the columns: numbers as they are, and categories one-hot."""
    matrix, columns = attributes.matrix, attributes.columns
    if matrix is None and len(columns) > 1 and all(map(_holds_codes, columns)):
        # As OGB's encoders of atoms and bonds take them.
        codes = [np.array(column.categories, np.int64)[column.values] for column in columns]
        return {
            key: torch.from_numpy(np.stack(codes, axis=1)),
            names_key: [column.name for column in columns],
        }
    parts: list[Any] = [] if matrix is None else [matrix]
    names = []
    for column in columns:
        if column.categories is None:
            parts.append(column.values.astype(np.float32)[:, None])
            names.append(column.name)
        elif len(column.categories) <= MOST_CATEGORIES:
            parts.append((column.values[:, None] == np.arange(len(column.categories))).astype(np.float32))
            names += [f"{column.name}={category}" for category in column.categories]
        else:
            _log.warning(
                "%r has over %d different texts, and is left out of %s", column.name, MOST_CATEGORIES, key
            )
    if not parts:
        return {}
    if matrix is not None and names:
        names = [*map(str, range(matrix.shape[1])), *names]
    return {key: _tensor(parts)} | ({names_key: names} if names else {})


def _holds_codes(column: Column) -> bool:
    texts = column.categories or [""]
    return all(text.isdecimal() and len(text) < 4 for text in texts) and bool((column.values >= 0).all())


def _tensor(parts: list[Any]) -> Tensor:
    size = parts[0].shape[0] * sum(part.shape[1] for part in parts)
    if size <= MOST_DENSE_VALUES or isinstance(parts[0], np.ndarray):
        dense = [part if isinstance(part, np.ndarray) else part.toarray() for part in parts]
        return torch.from_numpy(np.ascontiguousarray(dense[0]) if len(dense) == 1 else np.hstack(dense))
    return csr_tensor(scipy.sparse.hstack([*map(scipy.sparse.csr_array, parts)], format="csr"))
