import gzip
import io
import zipfile

import numpy as np
import pytest
import scipy.sparse
import torch

from fanin import Graph
from fanin.io import read_dataset
from tests.files import edges_of, labels_of, read_file, splits_of

ADJACENCY = scipy.sparse.csr_array(np.array([[0, 2, 0], [0, 0, 3], [0, 0, 0]]))
PAIRS = np.array([[0, 1], [1, 2], [0, 2]])
X = np.arange(8.0).reshape(4, 2)


def parts(prefix, matrix):
    return {prefix + name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}


@pytest.mark.parametrize("matrix", [ADJACENCY, ADJACENCY.tocsc(), ADJACENCY.tocoo(), ADJACENCY.toarray()])
def test_a_row_is_a_source(tmp_path, matrix):
    dataset = read_file(tmp_path, matrix, "a.npy" if isinstance(matrix, np.ndarray) else "a.npz")
    assert (edges_of(dataset), dataset.edge_weight.tolist()) == ([("0", "1"), ("1", "2")], [2, 3])
    assert dataset.locate_edge(1).endswith("row 1, column 2")


@pytest.mark.parametrize(("adjacency", "attributes"), [("adj_", "attr_"), ("adj_matrix.", "attr_matrix.")])
def test_gnn_benchmark_keys(tmp_path, adjacency, attributes):
    arrays = parts(adjacency, ADJACENCY) | parts(attributes, scipy.sparse.csr_array(X[:3]))
    arrays |= {
        "labels": [1, 0, 1],
        "node_names": list("abc"),
        "class_names": ["no", "yes"],
        "meta": np.array({}),
    }
    dataset = read_file(tmp_path, arrays, "a.npz")
    assert (edges_of(dataset), labels_of(dataset)) == (
        [("a", "b"), ("b", "c")],
        {"a": "yes", "b": "no", "c": "yes"},
    )
    np.testing.assert_array_equal(dataset.node_features.matrix.toarray(), X[:3])


def test_heterophilous_keys_and_their_several_splits(tmp_path):
    masks = {
        f"{name}_masks": np.eye(4, dtype=bool)[[i, i + 1]] for i, name in enumerate(("train", "val", "test"))
    }
    arrays = {"edges": PAIRS, "node_features": X, "node_labels": [0, 1, 0, 1], **masks}
    dataset = read_file(tmp_path, arrays, "a.npz", split_index=1)
    assert (dataset.num_nodes, dataset.edge_index.T.tolist()) == (4, PAIRS.tolist())
    assert splits_of(dataset) == {"train": ["1"], "val": ["2"], "test": ["3"]}
    with pytest.raises(ValueError, match="no split 2"):
        read_file(tmp_path, arrays, "a.npz", split_index=2)


def test_pyg_keys(tmp_path):
    arrays = {"edge_index": PAIRS[1:].T, "x": X, "y": X / 4, "edge_type": [7, 3], "edge_attr": [1, 2]}
    dataset = read_file(tmp_path, arrays, "a.npz")
    assert (edges_of(dataset), dataset.target.kind) == ([("1", "2"), ("0", "2")], "real")
    assert (dataset.edge_type.values.tolist(), dataset.edge_features.matrix.tolist()) == ([1, 0], [[1], [2]])


def test_a_saved_graph(tmp_path):
    Graph(torch.tensor(PAIRS.T), 5).save(tmp_path / "saved")
    stored = (tmp_path / "saved").read_bytes()
    for dataset in (
        read_dataset(tmp_path / "saved"),
        read_file(tmp_path, gzip.compress(stored), "a.fanin.gz"),
    ):
        assert (dataset.num_nodes, dataset.edge_index.T.tolist()) == (5, PAIRS.tolist())
    with pytest.raises(ValueError, match=r"cut\.fanin is truncated"):
        read_file(tmp_path, stored[:-1], "cut.fanin")


def claiming(shape):
    array, archive = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(array, {"descr": "<i8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("edges.npy", array.getvalue())
    return archive.getvalue()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"edges": PAIRS, "x": X[:2]}, r"edge 1: \[1, 2\] is not within 0 to 1"),
        ({"edges": -PAIRS}, "edge 0"),
        ({"edges": PAIRS / 2}, "integer edges"),
        ({"edges": PAIRS, "x": X, "y": [0, 1, 0]}, "disagree"),
        ({"edges": PAIRS, "edge_weight": [1, np.nan, 1]}, "edge 1: the weight is nan"),
        ({"edges": PAIRS, "train_idx": [0, 1], "test_idx": [1]}, "row 1 is in both train and test"),
        ({"edges": np.array([{}, {}])}, "allow_pickle"),
        ({"edges": PAIRS * 10**12}, "the limit"),
        (parts("adj_", ADJACENCY) | {"adj_indices": [1, 9]}, "indices"),
        ({"format": "coo", "data": [1], "row": [0], "col": [0], "shape": [10**12] * 2}, "the limit"),
        (claiming((10**13, 2)), "truncated"),
    ],
    ids=range(11),
)
def test_bad_arrays_are_refused(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=f"a.npz.*{message}"):
        read_file(tmp_path, arrays, "a.npz")
