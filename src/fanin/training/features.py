"""Bringing features to the one scale that the default settings are made for: rows of about unit length."""

import math
import warnings

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fanin.io.features import Features

_MOST_SPARSE_DENSITY = 0.25
_MOST_DEVIATIONS = 5


def prepare_features(x: Features, training_rows: np.ndarray) -> Tensor:
    """A CSR tensor if at most a quarter of the entries are non-zero, else a dense one.

    The contents decide, not the way they were stored, so that both ways train the same model.
    """
    non_zero = np.count_nonzero(x if isinstance(x, np.ndarray) else x.data)
    if non_zero <= _MOST_SPARSE_DENSITY * x.shape[0] * x.shape[1]:
        return _unit_rows(scipy.sparse.csr_array(x))
    return _standard_columns(x if isinstance(x, np.ndarray) else x.toarray(), training_rows)


def _unit_rows(x: scipy.sparse.csr_array) -> Tensor:
    """Mostly-zero features are counts or flags, such as a document's words: their proportions matter."""
    lengths = np.sqrt(x.astype(np.float64).power(2).sum(axis=1))
    values = (x.data / np.repeat(lengths, np.diff(x.indptr))).astype(np.float32)
    offsets, columns, data = map(torch.from_numpy, (x.indptr, x.indices, values))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(offsets, columns, data, x.shape, check_invariants=True)


def _standard_columns(x: np.ndarray, training_rows: np.ndarray) -> Tensor:
    """Dense features are measurements or embeddings, each column in units of its own."""
    sample = x[training_rows].astype(np.float64)
    deviation = sample.std(axis=0)
    # A column that is constant on the training rows has no known scale, and is left out.
    varies = np.ptp(sample, axis=0) > 0
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)
    scores = np.subtract(x, sample.mean(axis=0).astype(np.float32), order="C")
    np.multiply(scores, scale, out=scores, casting="same_kind")
    # A few training rows can understate a column's spread, and one outlier would swamp all its neighbours.
    clipped = torch.from_numpy(scores).clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    return clipped.div_(math.sqrt(max(varies.sum(), 1)))
