"""SciPy's sparse matrices as torch's."""

import warnings

import scipy.sparse
import torch
from torch import Tensor


def csr_tensor(matrix: scipy.sparse.csr_array) -> Tensor:
    matrix.sort_indices()
    offsets, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(offsets, columns, values, matrix.shape, check_invariants=True)
