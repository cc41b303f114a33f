import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanin.io import read_folder
from tests.folders import FEATURES, LABELS, write_folder


def edges_of(data):
    return list(map(tuple, data.edge_index.T.tolist()))


def test_a_folder(tmp_path):
    data = read_folder(write_folder(tmp_path))
    assert data.num_nodes == 6
    assert edges_of(data) == [(0, 1), (1, 0), (1, 2), (2, 1), (3, 4), (4, 3)]
    assert data.y.tolist() == [0, 1, 1, 0, -1, -1]
    np.testing.assert_array_equal(data.x, FEATURES)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=20))
def test_undirected_edges_are_a_set_and_directed_ones_a_list(tmp_path_factory, edges):
    text = "source,target\n" + "".join(f"{source},{target}\n" for source, target in edges)
    folder = write_folder(tmp_path_factory.mktemp("edges"), edges=text)
    assert edges_of(read_folder(folder)) == sorted({*edges, *(edge[::-1] for edge in edges)})
    assert edges_of(read_folder(folder, directed=True)) == edges


def test_an_edge_listed_256_times_is_one_edge(tmp_path):
    assert edges_of(read_folder(write_folder(tmp_path, edges="0,1\n" * 256))) == [(0, 1), (1, 0)]


def test_unused_edge_columns_are_mentioned(tmp_path, caplog):
    read_folder(write_folder(tmp_path, edges="source,target,weight\n0,1,0.5\n"))
    assert "['weight'] are not used" in caplog.text


def test_row_numbers_may_have_passed_through_floats(tmp_path):
    folder = write_folder(tmp_path, edges="source,target\n0,1.0\n1,2.0\n2,3.0\n")
    assert edges_of(read_folder(folder, directed=True)) == [(0, 1), (1, 2), (2, 3)]


def test_file_names_in_another_letter_case(tmp_path):
    (write_folder(tmp_path) / "edges.csv").rename(tmp_path / "Edges.CSV")
    assert len(edges_of(read_folder(tmp_path))) == 6


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": "source,target\n1,2\n1,6\n"}, r"edges.csv, line 3: target '6' .* 0 to 5 .*count from 1"),
        ({"edges": "source,target\n-1,2\n"}, "edges.csv, line 2: source '-1'"),
        ({"edges": "source,target\nalice,2\n"}, "source 'alice' is not a row of features.npz"),
        ({"edges": "source,target\n1,\n"}, "line 2: target ''"),
        ({"edges": "source,target"}, "no edges"),
        ({"labels": LABELS + "99999999999999999999,1,test\n"}, "labels.csv, line 7: node '9999"),
        ({"labels": "node,label\n0,1\n"}, "no column named 'split'"),
    ],
)
def test_bad_folders_are_refused(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        read_folder(write_folder(tmp_path, **files))


def test_missing_files_are_named(tmp_path):
    (write_folder(tmp_path) / "labels.csv").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no labels\.csv"):
        read_folder(tmp_path)
    with pytest.raises(NotADirectoryError, match="is a file"):
        read_folder(tmp_path / "edges.csv")
    with pytest.raises(NotADirectoryError, match="does not exist"):
        read_folder(tmp_path / "absent")


@pytest.mark.parametrize(
    ("name", "nodes", "pairs", "unlabelled", "train"),
    [("cora", 2708, 5278, 0, 140), ("citeseer", 3327, 4552, 15, 120), ("pubmed", 19717, 44324, 0, 60)],
)
def test_citation_graphs(shared_data, name, nodes, pairs, unlabelled, train):
    data = read_folder(shared_data / name)
    assert (data.num_nodes, data.edge_index.shape[1], (data.y == -1).sum()) == (nodes, 2 * pairs, unlabelled)
    assert [len(members) for members in data.splits.values()] == [train, 500, 1000]
