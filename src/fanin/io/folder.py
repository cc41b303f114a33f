"""A folder with `edges.csv`, `features.npz` and `labels.csv`."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

from fanin.io.features import Features, read_features
from fanin.io.labels import read_labels
from fanin.io.table import Table, whole_number

_FILES = ("edges.csv", "features.npz", "labels.csv")
_EDGE_COLUMNS = {
    "source": ("src", "from", "sourceid", "sourcenode", "fromnodeid", "node1", "id1"),
    "target": ("dst", "dest", "destination", "to", "targetid", "targetnode", "tonodeid", "node2", "id2"),
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NodeData:
    """A graph whose nodes have features and, some of them, a class."""

    x: Features
    """Float32, one row per node."""
    edge_index: np.ndarray
    """Int64 of shape (2, edges): sources, then destinations."""
    y: np.ndarray
    """Each node's index into `classes`, or -1."""
    classes: list[str]
    splits: dict[str, np.ndarray]
    """The nodes of "train", "val" and "test". All of them have a class."""

    @property
    def num_nodes(self) -> int:
        return self.x.shape[0]


def read_folder(folder: str | os.PathLike[str], *, directed: bool = False) -> NodeData:
    """Read a node-classification problem. A node's id is the number of its row of features, from 0.

    Unless `directed`, each linked pair gets one edge in each direction, however often and whichever way
    round it is listed. Directed edges count as listed. Bad contents raise a `ValueError` that names the
    file and, for a table, the line.
    """
    edges_path, features_path, labels_path = _find_files(Path(folder))
    x = read_features(features_path)
    num_nodes = x.shape[0]
    parse_node = partial(_parse_node, num_nodes)
    y, classes, splits = read_labels(labels_path, num_nodes, parse_node)
    edge_index = _read_edges(edges_path, parse_node)
    return NodeData(x, edge_index if directed else _undirected(edge_index, num_nodes), y, classes, splits)


def _find_files(folder: Path) -> list[Path]:
    expected = f"expected a folder with {', '.join(_FILES)}"
    if not folder.is_dir():
        raise NotADirectoryError(
            f"{folder} {'is a file' if folder.exists() else 'does not exist'}; {expected}"
        )
    present = {path.name.lower(): path for path in folder.iterdir()}
    if missing := [name for name in _FILES if name not in present]:
        raise FileNotFoundError(f"{folder} has no {' and no '.join(missing)}; {expected}")
    return [folder / name if (folder / name).exists() else present[name] for name in _FILES]


def _parse_node(num_nodes: int, text: str) -> int:
    node = whole_number(text)
    if node is None or not 0 <= node < num_nodes:
        hint = " (do the ids count from 1?)" if node == num_nodes else ""
        raise ValueError(f"{text!r} is not a row of features.npz; ids run from 0 to {num_nodes - 1}{hint}")
    return node


def _read_edges(path: Path, parse_node: Callable[[str], int]) -> np.ndarray:
    table = Table(path, _EDGE_COLUMNS)
    edge_index = np.stack([table.integers(column, parse_node) for column in _EDGE_COLUMNS])
    if not edge_index.size:
        raise ValueError(f"{path}: the file lists no edges")
    if table.other_columns:
        _log.warning("%s: the columns %s are not used", path, table.other_columns)
    return edge_index


def _undirected(edge_index: np.ndarray, num_nodes: int) -> np.ndarray:
    """Both directions of every edge, once each and sorted, so that how they were listed leaves no trace."""
    linked = np.ones(edge_index.shape[1], bool)
    listed = scipy.sparse.csr_array((linked, tuple(edge_index)), shape=(num_nodes, num_nodes))
    both = (listed + listed.T).sorted_indices().tocoo()
    return np.stack([both.row, both.col]).astype(np.int64)
