import numpy as np
import pytest

from fanin.io import read_folder
from tests.files import read_files
from tests.folders import write_folder

SPLITS = ["train", "train", "val", "test", "none", "none", "none"]


def read(folder, rows):
    labels = "node,label,split\n" + "".join(f"{row}\n" for row in rows)
    data = read_folder(write_folder(folder, labels=labels, features=np.ones((7, 1))))
    return data.y.tolist(), data.classes, {name: nodes.tolist() for name, nodes in data.splits.items()}


def rows_with(labels):
    return [
        f"{node},{label},{split}" for node, (label, split) in enumerate(zip(labels, SPLITS, strict=False))
    ]


def test_rows_are_joined_by_id_and_absent_nodes_have_no_label(tmp_path):
    rows = ["5,b,Training", "0,a,TEST", "3,a,train", "2,b,validation", "1,b,", "5,b,train"]
    expected = [0, 1, 1, 0, -1, 1, -1], ["a", "b"], {"train": [3, 5], "val": [2], "test": [0]}
    assert read(tmp_path, rows) == read(tmp_path, rows[::-1]) == expected


@pytest.mark.parametrize(
    ("labels", "y", "classes"),
    [
        (["10", "2", "2.0", "1000000", "-1", "", "NA"], [1, 0, 0, 2, -1, -1, -1], ["2", "10", "1000000"]),
        (["cat", "dog", "dog", "cat", "-1.0", "", "3"], [1, 2, 2, 1, -1, -1, 0], ["3", "cat", "dog"]),
        (["0", "1", "0", "1", "0", "other", "other"], [0, 1, 0, 1, 0, 2, 2], ["0", "1", "other"]),
    ],
)
def test_classes(tmp_path, caplog, labels, y, classes):
    assert read(tmp_path, rows_with(labels))[:2] == (y, classes)
    assert not caplog.text


def test_spellings_of_a_class_are_merged_with_a_warning(tmp_path, caplog):
    y, _, _ = read(tmp_path, rows_with(["Café", "bar", "CAFÉ", "cafe\u0301"]))
    assert y[:4] == [1, 0, 1, 1]
    assert "count as one class" in caplog.text


def test_na_among_names_is_a_class_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, rows_with(["EU", "NA", "EU", "NA"]))[1] == ["EU", "NA"]
    assert "'NA' counts as a class" in caplog.text


def test_unlabelled_nodes_leave_their_split(tmp_path, caplog):
    _, _, splits = read(tmp_path, [*rows_with("0101"), "4,-1,train", "5,,test"])
    assert splits == {"train": [0, 1], "val": [2], "test": [3]}
    assert "2 nodes have a split but no label" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*rows_with("0101"), "0,0,test"], "line 6: node 0 has another label or split"),
        ([*rows_with("0101"), "0,1,train"], "line 6: node 0 has another label or split"),
        ([*rows_with("0101"), "4,1,trian"], "line 6: split 'trian'"),
        (rows_with(["0.5", "1.5", "0.5", "1.5"]), "line 2: label '0.5' is not a whole number"),
        (rows_with([*"0101", "#DIV/0!"]), "line 6: label '#DIV/0!'"),
        (rows_with([*"0101", "(1)", "(1)"]), r"line 6: label '\(1\)'"),
        (rows_with("010"), "no labelled node has the split 'test'"),
        (rows_with(["0", "1", "-1", "1"]), "no labelled node has the split 'val'"),
        (rows_with("1101"), "all of one class"),
        ([], "no rows"),
    ],
)
def test_bad_labels_are_refused(tmp_path, rows, message):
    with pytest.raises(ValueError, match=f"labels.csv.*{message}"):
        read(tmp_path, rows)


def target_of(folder, header, cells, **options):
    edges = "".join(f"n{node},n{node + 1}\n" for node in range(len(cells) - 1))
    labels = "".join(f"n{node},{cell}\n" for node, cell in enumerate(cells))
    return read_files(folder, {"edges.csv": edges, "labels.csv": f"id,{header}\n{labels}"}, **options).target


NAN = np.nan


@pytest.mark.parametrize(
    ("header", "cells", "options", "kind", "names", "values"),
    [
        ("y", [1, -1, 1], {}, "classes", ["-1", "1"], [1, 0, 1]),
        ("y", [0.5, "", -1], {}, "real", ["y"], [[0.5], [NAN], [-1]]),
        ("price", [100, 250, 75], {}, "real", ["price"], [[100], [250], [75]]),
        ("y", [1, 0, 1], {"label_kind": "real"}, "real", ["y"], [[1], [0], [1]]),
        ("y", ["a|b", "b", "", "B | a"], {}, "multilabel", ["a", "B"], [[1, 1], [0, 1], [NAN, NAN], [1, 1]]),
        ("y", ['"[10, 2]"', "[2]", "[]"], {}, "multilabel", ["2", "10"], [[1, 1], [1, 0], [0, 0]]),
        ("y", ['"Pau, FR"', '"Nice, FR"'], {}, "classes", ["Nice, FR", "Pau, FR"], [1, 0]),
        ("a,b", ["1,1", "no,", "0,TRUE"], {}, "multilabel", ["a", "b"], [[1, 1], [0, NAN], [0, 1]]),
        ("a,b", ["1,0", "0,1"], {}, "classes", ["a", "b"], [0, 1]),
        ("a,b", ["1,5", "0,1"], {"label_column": ["b", "a"]}, "real", ["b", "a"], [[5, 1], [1, 0]]),
    ],
)
def test_kinds_of_label(tmp_path, header, cells, options, kind, names, values):
    target = target_of(tmp_path, header, cells, **options)
    assert (target.kind, target.names) == (kind, names)
    np.testing.assert_array_equal(target.values, values)


@pytest.mark.parametrize(
    ("header", "cells", "kind"),
    [
        ("y", [*range(40)] * 2, "classes"),
        ("age", [*range(18, 58)] * 2, "real"),
        ("class", [*range(18, 58)] * 2, "classes"),
    ],
)
def test_many_whole_numbers(tmp_path, header, cells, kind):
    assert target_of(tmp_path, header, cells).kind == kind


def test_names_and_serial_numbers_are_not_labels(tmp_path):
    cells = [f"{1000 + row},Page {row}|{row},{'ab'[row % 2]}" for row in range(30)]
    assert target_of(tmp_path, "site_id,Label,kind", cells).columns == ("kind",)


def test_a_row_for_each_of_several_labels(tmp_path):
    files = {"edges.csv": "1,2\n2,3\n", "labels.csv": "1,a\n2,b\n1,b\n"}
    with pytest.raises(ValueError, match=r"line 3: .*--label-kind multilabel"):
        read_files(tmp_path, files)
    values = read_files(tmp_path, files, label_kind="multilabel").target.values
    np.testing.assert_array_equal(values, [[1, 1], [0, 1], [NAN, NAN]])


def read_table(folder, header, rows):
    edges = "source,target\n" + "".join(f"n{i},n{i + 1}\n" for i in range(len(rows) - 1))
    nodes = f"id,{header}\n" + "".join(f"n{i},{row}\n" for i, row in enumerate(rows))
    return read_files(folder, {"edges.csv": edges, "labels.csv": nodes})


@pytest.mark.parametrize("classes", [["007", "010"], ["+44", "+49"], ["-2", "-1", "0", "1"]])
def test_classes_come_back_as_they_were_spelled(tmp_path, classes):
    assert read_table(tmp_path, "label", classes * 2).target.names == classes


def test_minus_one_beside_zero_and_one_gets_a_warning(tmp_path, caplog):
    assert read_table(tmp_path, "label", [-1, 0, 1]).target.names == ["0", "1"]
    assert "-1 counts as unlabelled" in caplog.text


def test_negative_whole_numbers_are_measurements(tmp_path):
    assert read_table(tmp_path, "degrees", [*range(-30, 10)] * 3).target.kind == "real"


def test_classes_beside_a_label_that_is_a_name(tmp_path):
    rows = [f"Person {i},{i % 2},{i % 5}" for i in range(30)]
    assert read_table(tmp_path, "Label,class,age", rows).target.columns == ("class",)


def test_a_split_column_whose_training_rows_come_late(tmp_path):
    rows = [f"{i % 2},{'test' if i < 400 else 'train'}" for i in range(500)]
    dataset = read_table(tmp_path, "label,partition", rows)
    assert {name: len(rows) for name, rows in dataset.splits.items()} == {"train": 100, "test": 400}


def test_flags_of_splits(tmp_path):
    assert list(read_table(tmp_path, "label,train,test", ["a,t,f", "b,N,Y"]).splits) == ["train", "test"]
    with pytest.raises(ValueError, match="line 3: test 'ja'"):
        read_table(tmp_path, "label,train,test", ["a,1,0", "b,0,ja"])
