"""Feature matrices in `.npz` files."""

import zipfile
import zlib
from pathlib import Path
from typing import TypeAlias

import numpy as np
import scipy.sparse

Features: TypeAlias = np.ndarray | scipy.sparse.csr_array


def read_features(path: Path) -> Features:
    """A finite float32 matrix, from `scipy.sparse.save_npz` or from `numpy.savez` with one array."""
    if not zipfile.is_zipfile(path):
        raise ValueError(
            f"{path}: not a complete .npz file; write it with numpy.savez or scipy.sparse.save_npz"
        )
    try:
        matrix = _load(path)
    except (
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"{path}: {error}") from None
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"{path}: expected one row of features per node, got shape {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{path}: features must be real numbers, got {matrix.dtype}")
    with np.errstate(over="ignore"):
        matrix = matrix.astype(np.float32, copy=False)
    if scipy.sparse.issparse(matrix):
        matrix = scipy.sparse.csr_array(matrix)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    _check_finite(path, matrix)
    return matrix


def _load(path: Path) -> np.ndarray | scipy.sparse.sparray:
    with np.load(path, allow_pickle=False) as archive:
        if len(archive.files) == 1:
            return np.asarray(archive[archive.files[0]])
        if "format" not in archive.files:
            raise ValueError(f"expected one array or a SciPy sparse matrix, found the arrays {archive.files}")
    matrix = scipy.sparse.load_npz(path)
    # SciPy's compiled routines trust the indices, so they are checked before any conversion.
    if matrix.format in ("csr", "csc", "bsr"):
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("the sparse matrix's offsets decrease")
        matrix.check_format(full_check=True)
    return matrix


def _check_finite(path: Path, matrix: Features) -> None:
    if np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all():
        return
    entries = scipy.sparse.coo_array(matrix)
    first = np.argmin(np.isfinite(entries.data))
    raise ValueError(
        f"{path}: feature {entries.col[first]} of node {entries.row[first]} is {entries.data[first]}"
        " as a float32; features must be finite"
    )
