"""Bringing features to the one scale that the default settings are made for: rows of about unit length."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fanin.io.dataset import Attributes, Matrix
from fanin.io.ids import IdIndex
from fanin.io.names import simplified
from fanin.io.tensors import csr_tensor
from fanin.training.columns import MOST_DEVIATIONS, ColumnEncoding, Numbers, Terms, fit_column

_MOST_SPARSE_DENSITY = 0.25
_NONE = "none (name their file with --features)"


@dataclass(frozen=True)
class Encoding:
    """How features become a model's input. It is fitted on training rows, and stored with the run."""

    matrix_width: int = 0
    mean: list[float] | None = None
    """Of each column of a dense matrix. A mostly-zero matrix is scaled by rows, and has none."""
    scale: list[float] | None = None
    columns: list[ColumnEncoding] = field(default_factory=list)
    embedded: list[str] = field(default_factory=list)
    """The vertices that have an input of their own, whose weights in the first layer are their embedding."""
    is_sparse: bool = False

    @property
    def width(self) -> int:
        return self.matrix_width + sum(column.width for column in self.columns) + len(self.embedded)

    @property
    def has_measurements(self) -> bool:
        return self.mean is not None or any(isinstance(column, Numbers) for column in self.columns)

    @staticmethod
    def fit(features: Attributes, rows: np.ndarray, embedded: list[str] | None = None) -> "Encoding":
        """The contents decide, not the way they were stored, so that both ways train the same model."""
        fitted = (fit_column(column, rows) for column in features.columns)
        columns, embedded = [column for column in fitted if column is not None], embedded or []
        matrix, mean, scale, matrix_width = features.matrix, None, None, 0
        filled = float(len(columns) + bool(embedded))
        if matrix is not None:
            count, matrix_width = matrix.shape
            non_zero = np.count_nonzero(matrix if isinstance(matrix, np.ndarray) else matrix.data)
            if non_zero <= _MOST_SPARSE_DENSITY * count * matrix_width:
                filled += non_zero / count
            else:
                mean, scale = _standards(_dense(matrix[rows]))
                filled += matrix_width
        width = matrix_width + sum(column.width for column in columns) + len(embedded)
        is_sparse = bool(embedded) or bool(filled <= _MOST_SPARSE_DENSITY * width)
        return Encoding(matrix_width, mean, scale, columns, embedded, is_sparse)

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Encoding":
        columns = [Terms(**each) if "terms" in each else Numbers(**each) for each in stored["columns"]]
        return dataclasses.replace(Encoding(**stored), columns=columns)

    def encode(self, features: Attributes, keys: np.ndarray | None = None) -> Tensor:
        """Float32, dense or CSR. `keys` names the rows, if any are embedded."""
        blocks = [self._matrix(features)] if self.matrix_width else []
        given = {simplified(column.name): column for column in features.columns}
        given |= {column.name: column for column in features.columns}
        for column in self.columns:
            if (found := given.get(column.name, given.get(simplified(column.name)))) is None:
                names = [each.name for each in features.columns]
                raise ValueError(
                    f"the model needs the feature {column.name!r}; the data has {names or _NONE}"
                )
            blocks.append(column.encode(found) * np.float32(len(self.columns) ** -0.5))
        if self.embedded:
            assert keys is not None
            blocks.append(self._own_inputs(keys))
        if not self.is_sparse:
            dense = np.hstack([*map(_dense, blocks)]) if len(blocks) > 1 else _dense(blocks[0])
            return torch.from_numpy(np.ascontiguousarray(dense))
        return csr_tensor(scipy.sparse.hstack([*map(scipy.sparse.csr_array, blocks)], format="csr"))

    def _matrix(self, features: Attributes) -> Matrix:
        matrix = features.matrix
        if matrix is not None and features.is_open_ended:
            matrix = scipy.sparse.csr_array(matrix, copy=True)
            matrix.resize(matrix.shape[0], self.matrix_width)
        if matrix is None or matrix.shape[1] != self.matrix_width:
            found = _NONE if matrix is None else f"{matrix.shape[1]:,}"
            raise ValueError(
                f"the model needs a matrix of {self.matrix_width:,} features; the data has {found}"
            )
        if self.mean is None or self.scale is None:
            return _unit_rows(scipy.sparse.csr_array(matrix))
        scores = np.subtract(_dense(matrix), np.array(self.mean, np.float32), order="C")
        np.multiply(scores, np.array(self.scale), out=scores, casting="same_kind")
        scores.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS, out=scores)
        scores /= np.float32(math.sqrt(max(int(np.count_nonzero(self.scale)), 1)))
        return scores

    def _own_inputs(self, keys: np.ndarray) -> Matrix:
        """A vertex that is new has none, and is known by its neighbours alone."""
        places = IdIndex(self.embedded).find(keys)
        if not (known := places >= 0).any():
            raise ValueError(
                "the model learned an embedding for each vertex, and the data has none of those vertices "
                f"(such as {self.embedded[0]!r}); for other graphs, train on features, with --no-embed"
            )
        parts = (np.ones(known.sum(), np.float32), places[known], np.append(0, known.cumsum()))
        return scipy.sparse.csr_array(parts, (len(keys), len(self.embedded)))


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _unit_rows(x: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Mostly-zero features are counts or flags, such as a document's words: their proportions matter."""
    lengths = np.sqrt(x.astype(np.float64).power(2).sum(axis=1))
    values = x.data / np.repeat(np.where(lengths > 0, lengths, 1), np.diff(x.indptr))
    return scipy.sparse.csr_array((values.astype(np.float32), x.indices, x.indptr), x.shape)


def _standards(sample: np.ndarray) -> tuple[list[float], list[float]]:
    """Dense features are measurements or embeddings, each column in units of its own."""
    deviation = sample.std(axis=0, dtype=np.float64)
    # A column that is constant on the training rows has no known scale, and is left out.
    varies = sample.max(axis=0) > sample.min(axis=0)
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)
    return sample.mean(axis=0, dtype=np.float64).tolist(), scale.tolist()
