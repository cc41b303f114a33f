"""Quick measures, on the training nodes alone, of where the clues to a label lie."""

import numpy as np
import torch
from torch import Tensor

from fanin.graph.table import take_rows
from fanin.io.dataset import Target

LEAST_AGREEMENT = 0.4
_FEWEST_EDGES, _MOST_EDGES, _MOST_ROWS = 30, 1 << 16, 1000
_RIDGES = (0.1, 1.0, 10.0)


def agreement(ends: np.ndarray, target: Target, training: np.ndarray) -> float | None:
    """The correlation of the labels at the two ends of an edge: for classes, the adjusted homophily.

    None if too few training nodes are linked.
    """
    is_training = np.zeros(len(target.values), bool)
    is_training[training] = True
    among = np.flatnonzero(is_training[ends[0]] & is_training[ends[1]] & (ends[0] != ends[1]))
    if len(among) < _FEWEST_EDGES:
        return None
    pairs = ends[:, _some(among, _MOST_EDGES)]
    if target.kind == "classes":
        classes = target.values[pairs]
        by_chance = np.square(np.bincount(classes.ravel()) / classes.size).sum()
        shared, spread = (classes[0] == classes[1]).mean() - by_chance, 1 - by_chance
    else:
        sources, destinations = np.split(_centred(target, pairs.ravel()), 2)
        shared, spread = 2 * (sources * destinations).sum(), (sources**2 + destinations**2).sum()
    return float(shared / spread) if spread > 0 else None


def own_share(x: Tensor, target: Target, training: np.ndarray) -> float:
    """The share of the labels' variance that ridge regression on a node's own features explains.

    Each node is left out of the fit that predicts it.
    """
    rows = _some(training, _MOST_ROWS)
    features, y = take_rows(x, torch.from_numpy(rows)).to_dense().double().numpy(), _centred(target, rows)
    # The added constant gives the fit an intercept.
    values, vectors = np.linalg.eigh(features @ features.T + 100)
    errors = []
    for ridge in _RIDGES:
        inverse = (vectors / (values + ridge)) @ vectors.T
        errors.append(np.square(inverse @ y / inverse.diagonal()[:, None]).sum())
    return float(1 - min(errors) / np.square(y).sum()) if y.any() else 0.0


def _some(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: -(-len(rows) // most)]


def _centred(target: Target, rows: np.ndarray) -> np.ndarray:
    """A row of numbers for each, with 0 for the mean and for what is not known."""
    values = target.values[rows]
    if target.kind == "classes":
        values = values[:, None] == np.unique(values)
    known = np.ma.masked_invalid(values.astype(np.float64))
    centred = known - known.mean(axis=0)
    return (centred / known.std(axis=0) if target.kind == "real" else centred).filled(0)
