import numpy as np
import pytest
import scipy.sparse

from fanin.io import features
from fanin.io.sources import Source

MATRIX = np.array([[0, 2, 0], [1, 0, 3]])


def read_features(path):
    return features.read_features(Source.at(path))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "features.npz"


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_sparse_layouts_become_float32_csr(path, layout):
    scipy.sparse.save_npz(path, scipy.sparse.csr_matrix(MATRIX).asformat(layout))
    x = read_features(path)
    assert (x.format, x.dtype, x.nnz) == ("csr", np.float32, 3)
    np.testing.assert_array_equal(x.toarray(), MATRIX)


def test_duplicate_entries_add_up_and_stored_zeros_go(path):
    scipy.sparse.save_npz(path, scipy.sparse.csr_array(([1.0, 0.0, 2.0], [1, 0, 1], [0, 3]), shape=(1, 2)))
    x = read_features(path)
    assert (x.indices.tolist(), x.data.tolist()) == ([1], [3.0])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, ">f8"])
def test_a_dense_array_under_any_name(path, dtype):
    np.savez_compressed(path, embeddings=MATRIX.astype(dtype))
    x = read_features(path)
    assert x.dtype == np.float32
    np.testing.assert_array_equal(x, MATRIX.astype(dtype))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_value_that_is_not_finite_is_located(path, value, sparse):
    matrix = MATRIX.astype(float)
    matrix[1, 2] = value
    if sparse:
        scipy.sparse.save_npz(path, scipy.sparse.csc_array(matrix))
    else:
        np.savez(path, matrix)
    with pytest.raises(ValueError, match="feature 2 of node 1 is"):
        read_features(path)


def compressed(**changes):
    return {
        "format": "csc",
        "shape": [2, 2],
        "data": [1.0, 1.0],
        "indices": [0, 1],
        "indptr": [0, 1, 2],
        **changes,
    }


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones(3)}, r"shape \(3,\)"),
        ({"x": np.ones((3, 0))}, r"shape \(3, 0\)"),
        ({"x": np.array([["a"]])}, "real numbers"),
        ({"x": np.array([[1j]])}, "real numbers"),
        ({"x": np.array([[{}]])}, "allow_pickle"),
        ({"x": MATRIX, "y": MATRIX}, r"\['x', 'y'\]"),
        (compressed(indices=[0, 10**9]), "indices"),
        (compressed(indices=[0, -5]), "indices"),
        (compressed(indptr=[0, 10**6, 0]), "offsets"),
        (compressed(format="pdf"), "pdf"),
        ({"format": "csr", "shape": [2, 2]}, "data"),
    ],
)
def test_bad_contents_are_refused(path, arrays, message):
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match=f"features.npz: .*{message}"):
        read_features(path)


def test_a_truncated_file_is_refused(path):
    np.savez(path, MATRIX)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"not a complete \.npz"):
        read_features(path)
