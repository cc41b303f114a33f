import numpy as np
import pytest

from tests.files import columns_of, edges_of, labels_of, read_files, splits_of

EDGES = {"edges.csv": "source,target\nann,bob\nbob,cy\n"}
NUMBERED = {"edges.csv": "source,target\n2,0\n0,1\n"}
X = np.arange(8.0).reshape(4, 2)


def test_a_table_in_another_order_is_joined_by_id(tmp_path):
    nodes = "Age,ID,City,Label,split\n30,cy,Oslo,b,test\nNA,dee,,a,val\n4.5,ann,OSLO,a,train\n20,bob,Rome,,\n"
    dataset = read_files(tmp_path, EDGES | {"nodes.csv": nodes})
    assert (dataset.node_ids.tolist(), edges_of(dataset)) == (
        ["ann", "bob", "cy", "dee"],
        [("ann", "bob"), ("bob", "cy")],
    )
    assert columns_of(dataset.node_features) == {
        "Age": [4.5, 20, 30, None],
        "City": ["oslo", "rome", "oslo", None],
    }
    assert labels_of(dataset) == {"ann": "a", "cy": "b", "dee": "a"}
    assert splits_of(dataset) == {"train": ["ann"], "val": ["dee"], "test": ["cy"]}


def test_ids_join_however_their_accents_are_encoded(tmp_path):
    files = {"edges.csv": "Zoë,Ann Lee\n", "labels.csv": "Zoe\u0308,a\nAnn\u00a0Lee,b\n"}
    assert labels_of(read_files(tmp_path, files)) == {"Zoë": "a", "Ann Lee": "b"}


def test_added_integer_ids_take_their_place(tmp_path):
    dataset = read_files(tmp_path, {"edges.csv": "30,10\n", "nodes.csv": "id,v\n20,2\n30,3\n"})
    assert (dataset.node_ids.tolist(), edges_of(dataset)) == (["10", "20", "30"], [("30", "10")])
    assert columns_of(dataset.node_features) == {"v": [None, 2, 3]}


@pytest.mark.parametrize(
    "labels",
    [
        "cy,red\nann,blue\n",
        "who,team\ncy,red\nann,blue\n",
        "team;who\nred;cy\nblue;ann\n",
        "Teams of 2024\n\nWho,Team\ncy,red\nann,blue\n",
        "id,name,label\n1,cy,red\n2,ann,blue\n",
        ",team\ncy,red\nann,blue\n",
        "id,label\ncy,red\nann,blue\ncy,red\n",
    ],
)
def test_the_column_of_ids_is_found(tmp_path, labels):
    assert labels_of(read_files(tmp_path, EDGES | {"labels.csv": labels})) == {"ann": "blue", "cy": "red"}


def test_files_without_ids_go_by_row_number(tmp_path):
    lists = {"train.npy": np.array([3, 0]), "val.txt": "1\n", "test.npy": np.arange(4) == 2}
    dataset = read_files(tmp_path, NUMBERED | lists | {"x.npy": X, "y.npy": np.array([1.0, 0, 1, 0])})
    assert (edges_of(dataset), dataset.node_features.matrix.tolist()) == (
        [("2", "0"), ("0", "1")],
        X.tolist(),
    )
    assert labels_of(dataset) == {"0": "1", "1": "0", "2": "1", "3": "0"}
    assert splits_of(dataset) == {"train": ["0", "3"], "val": ["1"], "test": ["2"]}


def test_tables_without_ids_go_by_row_number(tmp_path):
    files = {"features.csv": "0.5,1\n1.5,0\n2.5,1\n3.5,1\n", "labels.txt": "1\n0\n0\n1\n"}
    dataset = read_files(tmp_path, NUMBERED | files)
    assert columns_of(dataset.node_features) == {"column 1": [0.5, 1.5, 2.5, 3.5], "column 2": [1, 0, 1, 1]}
    assert dataset.target.values.tolist() == [1, 0, 0, 1]


def test_a_matrix_follows_the_table_of_nodes_or_ids_from_one(tmp_path):
    dataset = read_files(tmp_path / "a", EDGES | {"nodes.csv": "id\ncy\ndee\nbob\nann\n", "features.npy": X})
    assert (dataset.node_ids.tolist(), dataset.edge_index.tolist()) == (
        ["cy", "dee", "bob", "ann"],
        [[3, 2], [2, 0]],
    )
    dataset = read_files(tmp_path / "b", {"edges.csv": "4,1\n2,3\n", "features.npy": X})
    assert (dataset.node_ids.tolist(), dataset.edge_index.tolist()) == (list("1234"), [[3, 1], [0, 2]])


@pytest.mark.parametrize(
    ("text", "matrix", "is_open_ended"),
    [
        ('{"cy": [2, 0, 2], "ann": [1], "bob": []}', [[0, 1, 0], [0, 0, 0], [1, 0, 1]], True),
        ('{"cy": [0.5, 1], "ann": [2, 3]}', [[2, 3], [0, 0], [0.5, 1]], False),
        ('{"cy": [0, 0, 1], "ann": [1, 0, 1]}', [[1, 0, 1], [0, 0, 0], [0, 0, 1]], False),
    ],
)
def test_features_in_json(tmp_path, text, matrix, is_open_ended):
    found = read_files(tmp_path, EDGES | {"features.json": text}).node_features
    assert ((found.matrix @ np.eye(len(matrix[0]))).tolist(), found.is_open_ended) == (matrix, is_open_ended)


def test_labels_never_become_features(tmp_path):
    files = {
        "labels.csv": "id,team,note\nann,x,1\nbob,y,2\n",
        "features.csv": "id,Team,age,train_mask,test_mask\nann,x,3,1,0\nbob,y,4,0,1\n",
    }
    dataset = read_files(tmp_path, EDGES | files, label_column="team")
    assert (list(columns_of(dataset.node_features)), splits_of(dataset)) == (
        ["age"],
        {"train": ["ann"], "test": ["bob"]},
    )


def test_options_for_columns(tmp_path):
    files = EDGES | {"nodes.csv": "id,zip,label,x\nann,10,a,1\nbob,20,b,2\ncy,10,a,3\n"}
    dataset = read_files(tmp_path, files, label_column="none", categorical=["ZIP", "absent"], ignore="x")
    assert (dataset.target, columns_of(dataset.node_features)) == (
        None,
        {"zip": ["10", "20", "10"], "label": list("aba")},
    )


def test_a_heterogeneous_graph(tmp_path):
    files = {
        "wrote.csv": "source,target,weight\n1,1,2\n1,0,3\n",
        "cites.txt": "0 1\n",
        "x.npy": X,
        "people.csv": "id,age\n1,30\n",
        "topics.csv": "id,label,split\n3,b,test\n0,a,train\n",
    }
    relations = {("author", "wrote", "paper"): "wrote.csv", ("paper", "cites", "paper"): "cites.txt"}
    options = {"features": ["paper=x.npy", "author=people.csv"], "labels": "paper=topics.csv"}
    dataset = read_files(tmp_path, files, relations=relations, **options)
    assert [(kind.name, kind.start, kind.stop) for kind in dataset.node_types] == [
        ("author", 0, 1),
        ("paper", 1, 5),
    ]
    assert (dataset.edge_index.tolist(), dataset.edge_weight.tolist()) == ([[0, 0, 1], [2, 1, 2]], [2, 3, 1])
    assert (dataset.edge_type.values.tolist(), dataset.target.values.tolist()) == (
        [0, 0, 1],
        [-1, 0, -1, -1, 1],
    )
    assert (dataset.splits["test"].tolist(), dataset.locate_edge(2)[-17:]) == ([4], "cites.txt, line 1")
    assert dataset.node_features.matrix.tolist() == [[0, 0], *X.tolist()]
    assert columns_of(dataset.node_features) == {"author: age": [30, None, None, None, None]}
    with pytest.raises(ValueError, match="as TYPE=FILE; the types are author, paper"):
        read_files(tmp_path, files, relations=relations, features="x.npy")


AGES = "id,age\n" + "".join(f"{node},{node}.5\n" for node in range(3))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            EDGES | {"labels.csv": "id,label\nann,a\n\nzed,b\n"},
            "labels.csv, line 4: node 'zed' is not a vertex",
        ),
        (EDGES | {"labels.csv": "zed,b\nann,a\nbob,b\n"}, "labels.csv, line 1: node 'zed' is not a vertex"),
        (EDGES | {"labels.csv": "id,label\nann,a\nBob,b\n"}, "line 3: .*though 'bob' is"),
        (EDGES | {"nodes.csv": "id,age\nann,1\nBob,2\n"}, "line 3: .*though 'bob' is"),
        ({"edges.csv": "007,008\n", "nodes.csv": "id,age\n7,1\n8,2\n"}, "line 2: '7' .*though '007' is"),
        (EDGES | {"nodes.csv": "id,age\n1,1\n2,2\n"}, "line 2: none of its ids"),
        (EDGES | {"labels.csv": "number,label\n1,a\n2,b\n"}, "no column holds the graph's ids"),
        (EDGES | {"labels.csv": "id,team,city\nann,a,b\n"}, "--label-column"),
        (EDGES | {"nodes.csv": "id,age\nann,1\nTotal,1\n"}, "line 3: 'Total' looks like a row of totals"),
        (EDGES | {"labels.csv": "id,label\n"}, "no rows"),
        (EDGES | {"features.csv": "id,age\nann,1\nann,2\n"}, "line 3: node ann has other features"),
        (EDGES | {"features.csv": "id,age,age\nann,1,2\n"}, "two columns are named 'age'"),
        (EDGES | {"features.csv": "id,age\nann,1\nbob,inf\n"}, "line 3: age is inf"),
        (NUMBERED | {"features.csv": f"{AGES}3,old\n"}, "line 5: age 'old' is a word among numbers"),
        (EDGES | {"features.npy": X}, "edges.csv, line 2: source 'ann' is not a row of features.npy"),
        (
            NUMBERED | {"features.npy": X, "labels.npy": np.arange(3)},
            "labels.npy: has 3 rows, but features.npy has 4",
        ),
        (NUMBERED | {"train.txt": "0\n1\n", "test.txt": "1\n"}, "in both train and test"),
        (NUMBERED | {"train.txt": "0\n9\n", "test.txt": "1\n"}, "train.txt, line 2: node '9'"),
        (EDGES | {"features.json": '{"ann": [1],\n"bob": [2'}, "features.json, line 2"),
        (EDGES | {"features.json": '{"ann": [1], "ann": [2]}'}, "entry 2: node ann has other features"),
        (EDGES | {"features.json": '{"ann": [99999999999]}'}, "the limit"),
        (EDGES | {"features.json": '{"ann": [NaN]}'}, "finite"),
        (EDGES | {"features.json": '{"ann": ["a"]}'}, "'ann' is not a list of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_joins_are_refused(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        read_files(tmp_path, files)


@pytest.mark.parametrize("labels", [{"id": "red", "ann": "blue"}, {"id": [0.5], "ann": [1.5]}])
def test_a_vertex_may_be_called_id(tmp_path, labels):
    rows = "".join(f"{key},{str(label).strip('[]')}\n" for key, label in labels.items())
    files = {"edges.csv": "source,target\nid,ann\n", "labels.csv": f"id,team\n{rows}"}
    assert labels_of(read_files(tmp_path, files)) == labels


def test_a_column_of_labels_needs_a_table(tmp_path):
    with pytest.raises(ValueError, match="'team'; name its file with --labels"):
        read_files(tmp_path, EDGES, label_column="team")
