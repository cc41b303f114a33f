"""Small datasets for each kind of task, in which the edges carry the answer."""

import dataclasses

import numpy as np

from fanin.io import Attributes, Column, Dataset, Target


def ids(count: int, prefix: str = "v") -> np.ndarray:
    return np.array([f"{prefix}{number}" for number in range(count)], object)


def villages(kind: str | None = "classes", features: bool = True, count: int = 180) -> Dataset:
    """Three villages, whose people know only each other. A feature hints at the village, through noise."""
    random = np.random.default_rng(0)
    village = np.arange(count) % 3
    sources = np.arange(count).repeat(6)
    edge_index = np.stack([sources, 3 * random.integers(count // 3, size=len(sources)) + village[sources]])
    x = (np.eye(3, 4)[village] + random.normal(0, 0.8, (count, 4))).astype(np.float32)
    targets = {
        "classes": Target("classes", village, ["east", "north", "west"]),
        "multilabel": Target("multilabel", np.stack([village > 0, village < 2], 1).astype("f4"), ["a", "b"]),
        "real": Target("real", 1000.0 + 50 * village[:, None], ["rent"]),
    }
    attributes = Attributes(x) if features else Attributes()
    return Dataset(ids(count), edge_index, node_features=attributes, target=targets.get(kind))


def rings_and_stars(count: int = 60, by_bonds: bool = False) -> Dataset:
    """Graphs with no features. With `by_bonds` all are rings, and differ only in their edges' feature."""
    sizes, y = 5 + np.arange(count) // 2 % 4, np.arange(count) % 2
    owners, starts = np.arange(count).repeat(sizes), sizes.cumsum() - sizes
    sources = np.arange(sizes.sum())
    next_round = starts[owners] + (sources - starts[owners] + 1) % sizes[owners]
    destinations = next_round if by_bonds else np.where(y[owners], starts[owners], next_round)
    dataset = Dataset(
        ids(len(sources)),
        np.stack([sources, destinations]),
        target=Target("classes", y, ["ring", "star"], "graph"),
        node_graph=owners,
        graph_ids=ids(count, "g"),
    )
    bonds = Attributes(columns=(Column("bond", y[owners], ["double", "single"]),))
    return dataclasses.replace(dataset, edge_features=bonds) if by_bonds else dataset
