import numpy as np
import pytest

from tests.files import columns_of, read_files

OGB = {
    "raw/edge.csv": "0,1\n0,1\n1,2\n",
    "raw/num-node-list.csv": "2\n3\n1\n",
    "raw/num-edge-list.csv": "1\n2\n0\n",
    "raw/node-feat.csv": "5,0\n7,0\n5,1\n5,0\n6,0\n5,0\n",
    "raw/edge-feat.csv": "0.5\n1.5\n2.5\n",
    "raw/graph-label.csv": "1,\n,\n1,1\n",
    "split/scaffold/train.csv": "2\n",
    "split/scaffold/valid.csv": "1\n",
    "split/scaffold/test.csv": "0\n",
}
TU = {
    "X_A.txt": "1, 2\n2, 1\n3, 4\n",
    "X_graph_indicator.txt": "1\n1\n2\n2\n2\n",
    "X_graph_labels.txt": "1\n-1\n",
    "X_node_labels.txt": "0\n2\n0\n0\n1\n",
    "X_node_attributes.txt": "0.5, 1\n2, 3\n4, 5\n6, 7\n8, 9\n",
    "X_edge_labels.txt": "1\n1\n0\n",
    "README.txt": "About, this, dataset",
}


def test_an_ogb_collection(tmp_path):
    dataset = read_files(tmp_path, OGB)
    assert (dataset.edge_index.tolist(), dataset.node_graph.tolist()) == (
        [[0, 2, 3], [1, 3, 4]],
        [0, 0, 1, 1, 1, 2],
    )
    assert columns_of(dataset.node_features) == {"feature 0": list("575565"), "feature 1": list("001000")}
    assert dataset.edge_features.matrix.tolist() == [[0.5], [1.5], [2.5]]
    assert (dataset.target.kind, dataset.target.level) == ("multilabel", "graph")
    np.testing.assert_array_equal(dataset.target.values, [[1, np.nan], [np.nan, np.nan], [1, 1]])
    assert {name: rows.tolist() for name, rows in dataset.splits.items()} == {"train": [2], "test": [0]}


def test_one_ogb_graph(tmp_path):
    files = {"edge.csv": "0,1\n", "num-node-list.csv": "3\n", "node-label.csv": "0\nnan\n1\n"}
    dataset = read_files(tmp_path, files | {"node-feat.csv": "1,0\n0,1\n1,1\n"})
    assert (dataset.node_graph, dataset.target.level, dataset.target.values.tolist()) == (
        None,
        "node",
        [0, -1, 1],
    )
    assert dataset.node_features.matrix.shape == (3, 2)


@pytest.mark.parametrize("folder", ["", "X/raw/"])
def test_a_tu_dataset(tmp_path, folder):
    dataset = read_files(tmp_path, {folder + name: text for name, text in TU.items()})
    assert (dataset.edge_index.tolist(), dataset.node_graph.tolist()) == (
        [[0, 1, 2], [1, 0, 3]],
        [0, 0, 1, 1, 1],
    )
    assert (dataset.graph_ids.tolist(), dataset.target.names) == (["1", "2"], ["-1", "1"])
    assert (dataset.target.values.tolist(), dataset.node_features.matrix[0].tolist()) == ([1, 0], [0.5, 1])
    assert columns_of(dataset.node_features) == {"label 0": list("02001")}
    assert columns_of(dataset.edge_features) == {"label 0": list("110")}


def test_a_tu_file_that_a_spreadsheet_saved(tmp_path):
    dataset = read_files(tmp_path, TU | {"X_A.txt": "\ufeffBonds;;\r\n;;\r\n1;2;\r\n2;1;\r\n\r\n3;4;"})
    assert dataset.edge_index.tolist() == [[0, 1, 2], [1, 0, 3]]


def test_a_table_of_graphs_cuts_an_edge_list(tmp_path):
    graphs = "name,num_nodes,toxic,split\nb,2,yes,train\na,3,no,test\n"
    dataset = read_files(tmp_path, {"edges.csv": "0,1\n2,3\n3,4\n", "graphs.csv": graphs})
    assert (dataset.graph_ids.tolist(), dataset.node_graph.tolist()) == (["b", "a"], [0, 0, 1, 1, 1])
    assert (dataset.target.level, dataset.target.values.tolist(), list(dataset.splits)) == (
        "graph",
        [1, 0],
        ["train", "test"],
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (OGB | {"raw/edge.csv": "0,1\n0,1\n"}, "edge.csv: has 2 edges .*truncated"),
        (OGB | {"raw/edge.csv": "0,2\n0,1\n1,2\n"}, "edge.csv, line 1: the edge has a vertex"),
        (OGB | {"raw/node-feat.csv": "1,0\n"}, "node-feat.csv: has 1 rows where 6"),
        (OGB | {"raw/num-node-list.csv": f"2\n{2**62}\n{2**62}\n"}, "num-node-list.csv: claims"),
        (OGB | {"split/scaffold/test.csv": "3\n"}, "the test split must list rows from 0 to 2"),
        (TU | {"X_A.txt": "1, 2\n2, 3\n1, 2\n"}, "X_A.txt, line 2: the edge joins two graphs"),
        (TU | {"X_A.txt": "1, 2\n6, 3\n"}, "X_A.txt, line 2: there is no vertex 6"),
        (TU | {"X_graph_indicator.txt": "1\n2\n1\n2\n2\n"}, "indicator.txt, line 3"),
        (TU | {"X_graph_labels.txt": "1\n"}, "labels.txt: has 1 rows where 2"),
        ({"edges.csv": "0,1\n", "graphs.csv": "num_nodes\n1\n2\n"}, "graphs.csv: num_nodes adds up to 3"),
    ],
    ids=range(10),
)
def test_bad_collections_are_refused(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        read_files(tmp_path, files)
