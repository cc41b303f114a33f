"""Writing small files for the readers' tests, and putting what was read in terms of the files' own ids."""

from pathlib import Path

import numpy as np
import scipy.sparse

from fanin.io import Dataset, read_dataset


def write(folder: Path, files: dict) -> Path:
    for name, contents in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, dict):
            np.savez(path, **contents)
        elif isinstance(contents, np.ndarray):
            np.save(path, contents)
        elif scipy.sparse.issparse(contents):
            scipy.sparse.save_npz(path, contents)
        else:
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder


def read_file(folder: Path, contents, name: str = "edges.csv", **options) -> Dataset:
    return read_dataset(write(folder, {name: contents}) / name, **options)


def read_files(folder: Path, files: dict, **options) -> Dataset:
    return read_dataset(write(folder, files), **options)


def edges_of(dataset: Dataset) -> list[tuple[str, str]]:
    return list(map(tuple, dataset.node_ids[dataset.edge_index].T.tolist()))


def labels_of(dataset: Dataset) -> dict:
    target, rows = dataset.target, np.flatnonzero(dataset.target.is_known)
    values = np.array(target.names)[target.values[rows]] if target.kind == "classes" else target.values[rows]
    return dict(zip(dataset.node_ids[rows], values.tolist(), strict=True))


def splits_of(dataset: Dataset) -> dict:
    return {name: dataset.node_ids[rows].tolist() for name, rows in dataset.splits.items()}


def columns_of(attributes) -> dict:
    """Missing values are None."""

    def cells(column):
        if column.categories is None:
            return [None if np.isnan(value) else value for value in column.values.tolist()]
        return [[*column.categories, None][code] for code in column.values]

    return {column.name: cells(column) for column in attributes.columns}
