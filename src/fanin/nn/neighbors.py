"""Graphs from point clouds, with PyG's arguments, on SciPy's k-d tree: no compiled extension is needed."""

import math
from numbers import Integral

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

# Up to this many neighbours, leaving room for all of them costs less than counting them first.
_FEW = 128


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """An `edge_index` with an edge into each point from those of its example that are closer than `r`.

    `x` is `(points, coordinates)`, and `batch` holds each point's example. Of more than `max_num_neighbors`
    the nearest are kept, where PyG keeps any; None keeps all. `batch_size` is accepted and not needed.
    """
    if not r >= 0:
        raise ValueError(f"r must be 0 or more, got {r}")
    most = len(x) if max_num_neighbors is None else _count("max_num_neighbors", max_num_neighbors)
    return _connect(_points(x), batch, most, float(r), loop, flow, num_workers).to(x.device)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """An `edge_index` with an edge into each point from the `k` nearest of its example, nearest first.

    With `loop`, a point is one of its own `k`. `cosine` ranks by angle. See `radius_graph` for the rest.
    """
    points = _points(x)
    if cosine:
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        if not lengths.all():
            raise ValueError(f"x[{lengths.argmin()}] is zero, so it has no cosine distance to other points")
        points = points / lengths
    return _connect(points, batch, _count("k", k), math.inf, loop, flow, num_workers).to(x.device)


def _count(name: str, value: int) -> int:
    if not isinstance(value, Integral) or value < 0:
        raise ValueError(f"{name} must be a whole number, 0 or more, got {value!r}")
    return int(value)


def _points(x: Tensor) -> np.ndarray:
    if x.dim() not in (1, 2) or 0 in x.shape[1:]:
        raise ValueError(f"x must have shape (points, coordinates), got {tuple(x.shape)}")
    points = (x[:, None] if x.dim() == 1 else x).detach().cpu().double().numpy()
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        raise ValueError(f"x[{finite.argmin()}] is not finite")
    return points


def _examples(batch: Tensor | None, count: int) -> list[np.ndarray]:
    """The ids of each example's points."""
    if batch is None:
        return [np.arange(count)]
    if batch.shape != (count,):
        raise ValueError(f"batch has shape {tuple(batch.shape)} for {count} points")
    labels = batch.cpu().numpy()
    order = labels.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _connect(
    points: np.ndarray, batch: Tensor | None, most: int, radius: float, loop: bool, flow: str, workers: int
) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', got {flow!r}")
    parts = [ids[_nearest(points[ids], most, radius, loop, workers)] for ids in _examples(batch, len(points))]
    edge_index = torch.from_numpy(np.concatenate(parts, axis=1, dtype=np.int64))
    return edge_index if flow == "source_to_target" else edge_index.flip(0)


def _nearest(points: np.ndarray, most: int, radius: float, loop: bool, workers: int) -> np.ndarray:
    """(neighbour, point) pairs within one example."""
    count = len(points)
    if not (count and most and radius):
        return np.empty((2, 0), np.int64)
    tree = KDTree(points)
    room = min(most + 1, count)
    if room > _FEW and radius < math.inf:
        room = min(room, tree.query_ball_point(points, radius, workers=workers, return_length=True).max())
    _, found = tree.query(points, room, distance_upper_bound=radius, workers=workers)

    # Among coincident points the tree may put a point after the others, or leave it out.
    own = np.arange(count)[:, None]
    found = found.reshape(count, room)
    wanted = (found != own) & (found < count)
    candidates, wanted = np.hstack([own, found]), np.hstack([np.full((count, 1), loop, bool), wanted])
    centers, places = np.nonzero(wanted & (wanted.cumsum(axis=1) <= most))
    return np.stack([candidates[centers, places], centers])
