import pytest

from fanin.io.labels import read_labels

SPLITS = ["train", "train", "val", "test", "none", "none", "none"]


def read(folder, rows):
    path = folder / "labels.csv"
    path.write_text("node,label,split\n" + "".join(f"{row}\n" for row in rows), encoding="utf-8")
    y, classes, splits = read_labels(path, 7, int)
    return y.tolist(), classes, {name: nodes.tolist() for name, nodes in splits.items()}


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
        ([], "no labelled node has the split 'train'"),
    ],
)
def test_bad_labels_are_refused(tmp_path, rows, message):
    with pytest.raises(ValueError, match=f"labels.csv.*{message}"):
        read(tmp_path, rows)
