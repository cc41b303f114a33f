"""Matrix Market, PACE, DIMACS and METIS."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from fanin.io import read_dataset
from tests.files import columns_of, edges_of, read_file

BANNER = "%%MatrixMarket matrix coordinate"
PATH = [("1", "2"), ("2", "1"), ("2", "3"), ("3", "2")]


@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize(("symmetry", "sign"), [("general", 0), ("symmetric", 1), ("skew-symmetric", -1)])
def test_matrix_market_as_scipy_writes_it(tmp_path, symmetry, sign, is_dense):
    matrix = np.random.default_rng(0).integers(-2, 3, (6, 6)) / 4
    matrix = matrix + sign * matrix.T
    scipy.io.mmwrite(
        tmp_path / "a.mtx", matrix if is_dense else scipy.sparse.coo_array(matrix), symmetry=symmetry
    )
    dataset = read_dataset(tmp_path / "a.mtx")
    found = scipy.sparse.coo_array((dataset.edge_weight, tuple(dataset.edge_index)), shape=(6, 6))
    np.testing.assert_array_equal(found.toarray(), matrix)
    assert (dataset.node_ids.tolist(), dataset.is_undirected) == (list("123456"), sign == 1)


SAME_PATH = {
    "a.mtx": f"{BANNER} pattern symmetric\n%remark\n\n4 4 2\n2 1\n3 2\n",
    "b.txt": "\ufeff%MatrixMarket MATRIX coordinate pattern symmetric \r\n4 4 2\r\n 2\t1 \r\n\r\n3 2",
    "a.gr": "c remark\np tw 4 2\n1 2\nc another\n2 3\n",
    "b.col": "p edge 4 2\ne 1 2\ne 2 3\n",
    "c.gr": "p sp 4 4\na 1 2 1\na 2 1 1\na 2 3 1\na 3 2 1\n",
    "a.graph": "% remark\n4 2\n2\n1 3\n% another\n2\n\n",
    "b.graph": "\ufeff4 2 0\r\n 2 \r\n1\t3\r\n2\r\n\r\n\r\n\r\n",
}


@pytest.mark.parametrize("name", SAME_PATH)
def test_a_path_and_a_vertex_with_no_edge(tmp_path, name):
    dataset = read_file(tmp_path, SAME_PATH[name], name)
    assert (dataset.num_nodes, sorted(edges_of(dataset)), dataset.is_undirected) == (4, PATH, name != "c.gr")


def test_an_edge_knows_its_line(tmp_path):
    dataset = read_file(tmp_path, f"{BANNER} real symmetric\n3 3 2\n1 1 0,5\n\n3 2 -4\n", "a.mtx")
    assert (dataset.edge_weight.tolist(), dataset.locate_edge(2)[-13:]) == ([0.5, -4, -4], "a.mtx, line 5")


def test_a_rectangular_matrix_has_two_sets_of_vertices(tmp_path):
    dataset = read_file(tmp_path, f"{BANNER} pattern general\n2 3 1\n1 1\n", "a.mtx")
    assert [(kind.name, kind.stop) for kind in dataset.node_types] == [("row", 2), ("column", 5)]
    assert dataset.edge_index.tolist() == [[0], [2]]


def test_metis_weights_and_empty_lines(tmp_path):
    dataset = read_file(tmp_path, "3 2 011 2\n5 6 2 7\n\n8 9 1 7 3 4\n1 2 2 4\n", "a.graph")
    assert (edges_of(dataset), dataset.edge_weight.tolist()) == (PATH, [7, 7, 4, 4])
    assert columns_of(dataset.node_features) == {"weight 0": [5, 8, 1], "weight 1": [6, 9, 2]}
    assert dataset.locate_edge(2).endswith("line 4")
    assert edges_of(read_file(tmp_path, "3 1\n3\n\n1\n", "b.graph")) == [("1", "3"), ("3", "1")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.mtx", "", "empty"),
        ("a.mtx", "3 3 1\n1 2\n", "line 1: expected a banner"),
        ("a.mtx", f"{BANNER} pattern general\n", "line 2: expected the numbers"),
        ("a.mtx", f"{BANNER} complex general\n1 1 1\n1 1 1 1\n", "complex"),
        ("a.mtx", f"{BANNER} pattern general\n3 3 2\n1 2\n", "line 2: declares 2 edges.*truncated"),
        ("a.mtx", f"{BANNER} pattern general\n3 3 1\n1 2\n2 3\n", "line 2: declares 1 edges.*has 2"),
        ("a.mtx", f"{BANNER} pattern general\n3 3 2\n1 2\n0 1\n", "line 4: there is no vertex 0"),
        ("a.mtx", f"{BANNER} real general\n3 3 2\n1 2 1\n2 3\n", "line 4: the row does not fit"),
        ("a.mtx", f"{BANNER} real general\n3 3 1\n1 2 nan\n", "line 3: the weight is nan"),
        ("a.mtx", f"{BANNER} pattern general\n{10**12} {10**12} 1\n1 2\n", "line 2: claims .* the limit"),
        ("a.mtx", f"{BANNER} pattern general\n3 3 {10**15}\n1 2\n", "line 2: .* memory"),
        ("a.mtx", "%%MatrixMarket matrix array real general\n9999999 9999999\n1\n", "line 2: .* memory"),
        ("a.gr", f"p tw {10**10} 1\n1 2\n", "line 1: claims"),
        ("a.gr", "p tw 3 2\n1 2\n", "line 1: .*truncated"),
        ("a.gr", "p tw 3 1\n1 4\n", "line 2: there is no vertex 4"),
        ("a.gr", "p tw 3 2\n1 2\n1 x\n", "line 3: 'x' is not a whole number"),
        ("a.gr", "p edge 3 2\ne 1 2\nn 1 2\n", "line 3: expected a line that starts with 'e'"),
        ("a.graph", f"{10**11} 1\n2\n1\n", "line 1: claims"),
        ("a.graph", "5 2\n2\n1 3\n", "line 1: .*truncated"),
        ("a.graph", "2 1\n2\n1\n1\n", "line 4 is one more"),
        ("a.graph", "2 2\n2\n1\n", "declares 2 edges"),
        ("a.graph", "3 1\n2\n3\n\n", "line 2: lists vertex 2, whose own line"),
        ("a.graph", "2 1\n2\n3\n", "line 3: there is no vertex 3"),
        ("a.graph", "2 1 1\n2 1\n1\n", "line 3: a weight is missing"),
        ("a.graph", "2 1\n2\n1.5\n", "line 3: '1.5' is not"),
    ],
)
def test_bad_files_are_refused(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_file(tmp_path, text, name)
