"""A folder with `edges.csv`, `features.npz` and `labels.csv`."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fanin.io.combining import both_ways
from fanin.io.dataset import SPLITS, Matrix
from fanin.io.discovery import STANDARD_FILES
from fanin.io.reader import read_dataset


@dataclass(frozen=True)
class NodeData:
    """A graph whose nodes have features and, some of them, a class."""

    x: Matrix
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
    _, _, labels = _find_files(Path(folder))
    bare = {"weight_column": "none", "type_column": "none", "edge_features": False}
    dataset = read_dataset(folder, label_kind="classes", **bare)
    x, target, splits = dataset.node_features.matrix, dataset.target, dataset.splits
    if "splits" not in dataset.detected or target is None or x is None:
        raise ValueError(f"{labels}: no column named {'split' if target else 'label'!r}")
    for name in SPLITS:
        if name not in splits:
            raise ValueError(
                f"{labels}: no labelled node has the split {name!r}; train, val and test are needed"
            )
    if len(np.unique(target.values[splits["train"]])) < 2:
        raise ValueError(f"{labels}: the training nodes are all of one class (the label -1 means unlabelled)")
    edge_index = dataset.edge_index if directed else both_ways(dataset.edge_index)
    return NodeData(x, edge_index, target.values, target.names, splits)


def _find_files(folder: Path) -> list[Path]:
    expected = f"expected a folder with {', '.join(STANDARD_FILES)}"
    if not folder.is_dir():
        raise NotADirectoryError(
            f"{folder} {'is a file' if folder.exists() else 'does not exist'}; {expected}"
        )
    present = {path.name.lower(): path for path in folder.iterdir()}
    if missing := [name for name in STANDARD_FILES if name not in present]:
        raise FileNotFoundError(f"{folder} has no {' and no '.join(missing)}; {expected}")
    return [folder / name if (folder / name).exists() else present[name] for name in STANDARD_FILES]
