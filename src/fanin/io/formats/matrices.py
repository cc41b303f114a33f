"""Graphs in arrays: adjacency matrices, the keys of well-known `.npz` files, and Fanin's own graph files."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from fanin.io import features, labels, limits, splits
from fanin.io.arrays import Arrays
from fanin.io.dataset import Attributes, Column, Dataset, Target
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables.cells import ArrayCells
from fanin.io.tables.coded import as_objects, counting
from fanin.io.tables.table import Table

SAVED_GRAPH = b"\x89FANIN"
GRAPH_KEYS = ("edge_index", "edges", "adj_indptr", "adj_matrix.indptr")
_FEATURE_KEYS = ("node_features", "x", "attr_matrix", "features", "node_feat", "feat")
_LABEL_KEYS = ("node_labels", "y", "labels", "label", "node_label")
_SPLIT_KEYS = ("{}_masks", "{}_mask", "{}_idx", "idx_{}", "{}_index", "{}")


def of_matrix(source: Source, matrix: Any, first: int = 0) -> tuple[Dataset, tuple[int, int]]:
    """An edge for each stored entry, from its row to its column; and the numbers of rows and columns."""
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{source}: edge weights must be real numbers, got {matrix.dtype}")
    limits.check_graph(source, max(matrix.shape), matrix.size if scipy.sparse.issparse(matrix) else 0)
    entries = scipy.sparse.coo_array(matrix.astype(np.float32) if matrix.dtype == np.float16 else matrix)
    ends = np.stack([entries.row, entries.col], dtype=np.int64)

    def locate(edge: int) -> str:
        return f"{source}, row {ends[0, edge] + first}, column {ends[1, edge] + first}"

    dataset = Dataset(counting(max(matrix.shape), first), ends, locate_edge=locate)
    return _weighted(dataset, entries.data), matrix.shape


def _weighted(dataset: Dataset, values: np.ndarray) -> Dataset:
    if (values == 1).all():
        return dataset
    with np.errstate(over="ignore"):
        weights = values.astype(np.float32)
    if not (is_finite := np.isfinite(weights)).all():
        edge = int(is_finite.argmin())
        raise ValueError(f"{dataset.locate_edge(edge)}: the weight is {values[edge]}; weights must be finite")
    return replace(dataset, edge_weight=weights)


def read_arrays(source: Source, options: Options) -> tuple[Dataset, tuple[int, int] | None]:
    """The graph, and the numbers of sources and destinations if the file fixes them."""
    arrays = Arrays(source)
    key = arrays.first(*GRAPH_KEYS)
    if key is None:
        matrix = arrays.matrix()
        if scipy.sparse.issparse(matrix) or (matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] != 2):
            dataset, sizes = of_matrix(source, matrix)
            kind = "SciPy sparse" if scipy.sparse.issparse(matrix) else "dense"
            return replace(dataset, detected={"format": f"{kind} adjacency matrix; row = source"}), sizes
        if matrix.shape == (2, 2):
            raise ValueError(f"{source}: a 2 × 2 array has several readings; save it in .npz as edge_index")
        key = arrays.names[0]

    x = _features(arrays)
    target = _target(arrays, options) if options.wants_labels else None
    counts = [len(target.values)] if target else []
    counts += [] if x is None else [x.shape[0]]
    if key.endswith("indptr"):
        dataset, sizes = of_matrix(source, arrays.sparse(key.removesuffix("indptr")))
        name, counts = "gnn-benchmark keys", [*counts, *sizes]
    else:
        counts += arrays["num_nodes"].ravel().astype(np.int64).tolist() if "num_nodes" in arrays.names else []
        dataset, name = _of_pairs(arrays, key, counts[0] if counts else None), f"the edges in {key!r}"
    if len(set(counts)) > 1:
        raise ValueError(f"{source}: its arrays disagree on the number of vertices: {sorted(set(counts))}")
    dataset = replace(
        dataset,
        node_ids=_names(arrays, ("node_names", "node_ids"), dataset.node_ids),
        node_features=Attributes(x),
        target=target,
        splits=splits.as_splits(source, split_arrays(arrays, dataset.num_nodes, options), target),
        detected={"format": f"NumPy arrays, {name}"},
    )
    return dataset, (counts[0], counts[0]) if counts else None


def _of_pairs(arrays: Arrays, key: str, count: int | None) -> Dataset:
    source, pairs = arrays.source, arrays[key]
    if pairs.ndim != 2 or 2 not in pairs.shape or pairs.dtype.kind not in "iu":
        raise ValueError(
            f"{source}: expected integer edges of shape (2, n) or (n, 2), got {pairs.dtype} of {pairs.shape}"
        )
    is_by_row = pairs.shape[1] == 2 and (key != "edge_index" or len(pairs) != 2)
    ends = np.ascontiguousarray(pairs.T if is_by_row else pairs, np.int64)
    count = int(ends.max(initial=-1)) + 1 if count is None else count
    limits.check_graph(source, count)
    dataset = Dataset(counting(count), ends, locate_edge=lambda edge: f"{source}, edge {edge}")
    if (is_outside := ((ends < 0) | (ends >= count)).any(axis=0)).any():
        edge = int(is_outside.argmax())
        raise ValueError(
            f"{dataset.locate_edge(edge)}: {ends[:, edge].tolist()} is not within 0 to {count - 1}"
        )
    for name in ("edge_weight", "edge_attr", "edge_type"):
        if name not in arrays.names:
            continue
        values = arrays[name]
        if values.shape[:1] != (dataset.num_edges,) or (values.ndim > 1 and name != "edge_attr"):
            raise ValueError(
                f"{source}: {name} has the shape {values.shape}, for {dataset.num_edges:,} edges"
            )
        if name == "edge_weight":
            dataset = _weighted(dataset, values)
        elif name == "edge_attr":
            matrix = features.checked_matrix(source, values.reshape(len(values), -1))
            dataset = replace(dataset, edge_features=Attributes(matrix))
        else:
            coded = Table(source, Options(), cells=ArrayCells([values])).ids([0])
            dataset = replace(dataset, edge_type=Column("type", coded.codes[0], coded.texts))
    return dataset


def _features(arrays: Arrays) -> Any:
    if key := arrays.first("attr_indptr", "attr_matrix.indptr"):
        return features.checked_matrix(arrays.source, arrays.sparse(key.removesuffix("indptr")))
    key = arrays.first(*_FEATURE_KEYS)
    return None if key is None else features.checked_matrix(arrays.source, arrays[key])


def _target(arrays: Arrays, options: Options) -> Target | None:
    if "labels_indptr" in arrays.names:
        values = arrays.sparse("labels_")
    elif key := arrays.first(*_LABEL_KEYS):
        values = arrays[key]
    else:
        return None
    table = label_table(arrays.source, values, options)
    target = labels.read_target(table, range(table.layout.width), options.label_kind)
    if target.kind == "classes" and target.names == counting(len(target.names)).tolist():
        return replace(target, names=_names(arrays, ("class_names",), as_objects(target.names)).tolist())
    return target


def label_table(source: Source, values: Any, options: Options) -> Table:
    """An array of labels as a table with no header."""
    if scipy.sparse.issparse(values):
        limits.check_bytes(source, "the labels", 8 * values.shape[0] * values.shape[1])
        values = values.toarray()
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "biufUS":
        raise ValueError(
            f"{source}: expected a label for each row, got {values.dtype} of shape {values.shape}"
        )
    values = values.astype(str) if values.dtype.kind == "S" else values
    return Table(source, options, cells=ArrayCells(list(values.reshape(len(values), -1).T)))


def _names(arrays: Arrays, keys: tuple[str, ...], numbers: np.ndarray) -> np.ndarray:
    """Names in place of the numbers, if the file has one for each that can be read without unpickling."""
    key = arrays.first(*keys)
    if key is None or arrays.holds_objects(key):
        return numbers
    found = arrays[key].astype(str).ravel().tolist()
    return as_objects(found) if len(set(found)) == len(found) == len(numbers) else numbers


def split_arrays(arrays: Arrays, count: int, options: Options) -> np.ndarray | None:
    """Each row's split, from masks or row numbers under names such as `train_mask`."""
    members = {}
    for split, words in enumerate((("train",), ("val", "valid"), ("test",))):
        if key := arrays.first(*(form.format(word) for form in _SPLIT_KEYS for word in words)):
            members[split] = splits.one_mask(arrays.source, arrays[key], count, options)
    return splits.of_members(arrays.source, count, members) if members and options.wants_splits else None


def read_saved_graph(source: Source) -> tuple[Dataset, tuple[int, int]]:
    from fanin.graph import Graph

    with tempfile.TemporaryDirectory() as folder:
        # It may be compressed, or inside an archive.
        copy = Path(folder, "graph")
        copy.write_bytes(source.read())
        try:
            graph = Graph.load(copy, mmap=False)
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy), str(source))) from None
    limits.check_graph(source, max(graph.sizes))
    dataset = Dataset(
        counting(max(graph.sizes)), graph.edge_index.numpy(), detected={"format": "Fanin graph"}
    )
    return replace(dataset, locate_edge=lambda edge: f"{source}, edge {edge}"), graph.sizes
