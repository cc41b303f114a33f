import numpy as np
import pytest

from fanin.io import read_dataset
from tests.files import columns_of, labels_of, read_files, write

EDGES, LABELS = "ann,bob\nbob,cy\nann,cy\n", "ann,red\nbob,blue\ncy,red\n"
TEAMS = {"ann": "red", "bob": "blue", "cy": "red"}


@pytest.mark.parametrize(
    "files",
    [
        {"Friends 2024.csv": f"person,friend\n{EDGES}", "Teams (final).csv": f"Name,Team\n{LABELS}"},
        {
            "a.txt": EDGES,
            "b.txt": LABELS,
            "README.txt": "a,b\nb,c\n",
            "plot.png": b"\0",
            ".hidden.csv": EDGES,
        },
        {"EdgeList.tsv": EDGES, "node_labels.csv": LABELS, "edge_features.csv": "1\n2\n3\n"},
        {"edges.csv": EDGES, "edges_old.csv": "x,y\n", "labels.csv": LABELS, "labels copy.csv": "x,y\n"},
        {"friends.csv": EDGES, "teams.csv": "team,name\nred,ann\nblue,bob\nred,cy\n"},
        {"club/v1/edges.csv": EDGES, "club/v1/club_target.csv": LABELS},
        {
            "edges.csv": EDGES,
            "teams.csv": LABELS,
            "out.csv": "id,prediction,score\nann,red,1\n",
            "run/a.json": "",
        },
        {"edges.csv": EDGES, "labels.json": '{"ann": "red", "bob": "blue", "cy": "red"}'},
    ],
    ids=range(8),
)
def test_files_under_their_own_names(tmp_path, files):
    dataset = read_files(tmp_path, files)
    assert (dataset.num_edges, labels_of(dataset), bool(dataset.node_features)) == (3, TEAMS, False)


def test_a_wider_table_is_features_until_a_column_is_named(tmp_path):
    files = {"friends.csv": EDGES, "people.csv": "name,age,team\nann,1,red\nbob,2,blue\ncy,3,red\ndee,4,\n"}
    dataset = read_files(tmp_path, files)
    assert (dataset.target, list(columns_of(dataset.node_features))) == (None, ["age", "team"])
    assert "--label-column" in dataset.detected["labels"]
    dataset = read_files(tmp_path, files, label_column="Team")
    assert (labels_of(dataset), columns_of(dataset.node_features)) == (TEAMS, {"age": [1, 2, 3, 4]})


def test_a_column_named_like_its_file_is_the_labels(tmp_path):
    files = {"friends.csv": EDGES, "teams.csv": "name,age,team\nann,1,red\nbob,2,blue\ncy,3,red\n"}
    dataset = read_files(tmp_path, files)
    assert (labels_of(dataset), list(columns_of(dataset.node_features))) == (TEAMS, ["age"])


def test_content_and_cites(tmp_path):
    dataset = read_files(
        tmp_path, {"a.cites": "35\t40\n40\t7\n", "a.content": "40\t0\t1\tML\n7\t1\t1\tDB\n35\t0\t0\tML\n"}
    )
    assert labels_of(dataset) == {"7": "DB", "35": "ML", "40": "ML"}
    assert list(columns_of(dataset.node_features).values()) == [[1, 0, 0], [1, 0, 1]]


def test_the_three_standard_files_exclude_all_others(tmp_path):
    files = {"edges.csv": "0,1\n", "features.npz": {"x": np.eye(2)}, "labels.csv": "0,a\n1,b\n"}
    dataset = read_files(tmp_path, files | {"nodes.csv": "id,age\n0,1\n", "more.mtx": ""})
    assert (dataset.node_features.columns, dataset.detected["unused files"]) == ((), "more.mtx, nodes.csv")


def test_several_graphs_are_listed_and_one_can_be_picked(tmp_path):
    files = {
        "club_edges.csv": EDGES,
        "club_target.csv": LABELS,
        "work_edges.csv": "x,y\n",
        "work_target.csv": "x,1\n",
    }
    with pytest.raises(ValueError, match=r"several graphs: club_edges.csv, work_edges.csv"):
        read_files(tmp_path, files)
    assert labels_of(read_files(tmp_path, files, edges="club_edges.csv")) == TEAMS


def test_a_file_is_read_alone_unless_others_are_named(tmp_path):
    edges = write(tmp_path, {"edges.csv": EDGES, "labels.csv": LABELS}) / "edges.csv"
    assert read_dataset(edges).target is None
    assert labels_of(read_dataset(edges, labels="labels.csv")) == TEAMS
    assert labels_of(read_dataset(str(edges), labels=tmp_path / "labels.csv")) == TEAMS


def test_a_spreadsheet_beside_the_graph_is_not_passed_over_in_silence(tmp_path):
    files = {"edges.csv": EDGES, "labels.xlsx": b"PK"}
    with pytest.raises(ValueError, match=r"labels.xlsx: .*'CSV UTF-8'"):
        read_files(tmp_path, files)
    assert read_files(tmp_path, files, label_column="none").num_edges == 3


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({}, {}, "has no edges.csv"),
        ({"a/edges.csv": EDGES, "b/edges.csv": EDGES}, {}, "one of its folders: a, b"),
        ({"labels.csv": LABELS}, {}, "found no graph among labels.csv"),
        ({"friends.csv": ""}, {}, "friends.csv: the file is empty"),
        (
            {"friends.csv": EDGES, "teams.csv": LABELS.replace("red", "rød").encode("cp1252")},
            {},
            "teams.csv, line 1: not UTF-8",
        ),
        ({"edges.csv": EDGES, "a.csv": LABELS, "b.csv": LABELS}, {}, "cannot tell what a.csv, b.csv are for"),
        ({"edges.csv": EDGES, "a_labels.csv": LABELS, "b_labels.csv": LABELS}, {}, "name one with --labels"),
        ({"edges.csv": EDGES}, {"labels": "absent.csv"}, "there is no file absent.csv"),
        (
            {"edges.csv": EDGES, "labels.csv": f"id,label\n{LABELS}"},
            {"label_column": "y"},
            "no column named 'y'",
        ),
        ({"edges.csv": EDGES}, {"split_column": "fold"}, "no table has a column named 'fold'"),
        ({"edges.csv": EDGES}, {"relations": "a:b=edges.csv"}, "TYPE:NAME:TYPE=FILE"),
        ({"edges.csv": EDGES}, {"format": "pdf"}, "format must be one of"),
        ({"edges.csv": EDGES}, {"encoding": "zip"}, "no text encoding"),
        ({"edges.csv": EDGES}, {"separator": "::"}, "one character"),
    ],
    ids=range(14),
)
def test_what_cannot_be_settled_is_refused(tmp_path, files, options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read_files(tmp_path, files, **options)
