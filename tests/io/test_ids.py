"""Whole-number ids in a spreadsheet's formats give what plain digits give, or an error that says why not."""

import numpy as np
import pytest

from fanin.io.ids import IdIndex, in_digits
from tests.files import columns_of, edges_of, labels_of, read_files, splits_of

FORMATS = {
    "float": "{:.1f}".format,
    "cents": "{:,.2f}".format,
    "three decimals": "{:.3f}".format,
    "commas": "{:,}".format,
    "points": lambda number: f"{number:,}".replace(",", "."),
    "spaces": lambda number: f"{number:,}".replace(",", "\u202f"),
    "decimal comma": "{},0".format,
    "numpy": "{:.18e}".format,
}


def tables(spell):
    def lines(header, rows):
        return "\n".join([header, *rows])

    edges = [(1300, 12), (12, 1000), (1, 1300), (1000, 2)]
    return {
        "edges.csv": lines("source;target", [f"{spell(a)};{spell(b)}" for a, b in edges]),
        "nodes.csv": lines("id;age", [f"{spell(n)};{n}.5" for n in (1000, 12, 4500, 1300, 2, 1)]),
        "labels.csv": lines("member;team", [f"{spell(n)};team {n}" for n in (12, 1300, 1000, 1)]),
        "splits.csv": lines("id;split", [f"{spell(n)};train" for n in (1300, 12)]),
    }


def contents(dataset):
    found = dataset.node_ids.tolist(), dataset.edge_index.tolist(), columns_of(dataset.node_features)
    return *found, labels_of(dataset), splits_of(dataset)


@pytest.mark.parametrize("spell", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("name", tables(str))
def test_one_file_in_a_number_format(tmp_path, name, spell):
    clean = tables(str)
    expected = contents(read_files(tmp_path / "clean", clean))
    assert expected[0] == ["1", "2", "12", "1000", "1300", "4500"]
    assert contents(read_files(tmp_path / "other", clean | {name: tables(spell)[name]})) == expected


def test_ids_that_all_files_spell_alike_come_back_unchanged(tmp_path):
    dataset = read_files(tmp_path, tables(FORMATS["float"]))
    assert dataset.node_ids.tolist() == ["1300.0", "12.0", "1000.0", "1.0", "2.0", "4500.0"]


def test_a_table_with_no_header_is_not_taken_by_row_number(tmp_path):
    files = {"edges.csv": "0,1\n1,2\n", "labels.csv": "2.0,c\n0.0,a\n1.0,b\n"}
    assert labels_of(read_files(tmp_path, files)) == {"0": "a", "1": "b", "2": "c"}


@pytest.mark.parametrize(
    ("edges", "count", "ends"), [("0;1,300\n", 1400, [[0], [1300]]), ("2.0;1.0\n", 2, [[1], [0]])]
)
def test_formatted_ids_number_the_rows_of_a_matrix(tmp_path, edges, count, ends):
    files = {"edges.csv": f"source;target\n{edges}", "features.npy": np.ones((count, 1))}
    assert read_files(tmp_path, files).edge_index.tolist() == ends


def test_files_of_edges_are_matched_with_each_other(tmp_path):
    files = {"train.csv": "source;target\n12;1300\n", "test.csv": "source;target\n1,300;7\n"}
    for options in ({}, {"relations": ["a:x:a=train.csv", "a:y:a=test.csv"]}):
        dataset = read_files(tmp_path, files, **options)
        assert dataset.node_ids.tolist() == ["7", "12", "1300"]
        assert edges_of(dataset) == [("12", "1300"), ("1300", "7")]


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        ("1;2\n1000;2000", "1.000;5\n2.000;6", "line 2: '1.000' could be the id 1 or 1000"),
        ("7;123456789012", "7;5\n1.23457E+11;6", "line 3: '1.23457E.11' is a long id that has been rounded"),
        ("7;1.23457E+11", None, "line 2: target '1.23457E.11' is a long id that has been rounded"),
        ("1300;1,400\n1400;1,300", None, "line 2: target '1,400' and '1400' would be two vertices"),
        ("ann;1300", "ann;5\n1,300;6", "line 3: '1,300' is not a vertex of the graph, though '1300' is"),
    ],
)
def test_what_cannot_be_matched_is_refused(tmp_path, edges, nodes, message):
    files = {"edges.csv": f"source;target\n{edges}"} | ({"nodes.csv": f"id;age\n{nodes}"} if nodes else {})
    with pytest.raises(ValueError, match=message):
        read_files(tmp_path, files)


@pytest.mark.parametrize("texts", [["007", "1.0"], ["+49"], ["1e5"], ["1.5", "2.0"], ["3", "3.0"], ["1,30"]])
def test_codes_are_not_numbers(texts):
    assert in_digits(texts) is None


def test_long_ids_keep_every_digit():
    index = IdIndex(["9007199254740992", "9007199254740993", "007"])
    assert index.find(["9,007,199,254,740,993", "7"]).tolist() == [1, -1]


def test_named_rows_keep_their_order(tmp_path):
    arrays = {
        "edges": np.array([[0, 1]]),
        "x": np.array([[3.0], [1.0]]),
        "node_names": np.array(["30", "10"]),
    }
    dataset = read_files(tmp_path, {"graph.npz": arrays, "labels.csv": "id,label\n10.0,a\n30.0,b\n"})
    assert (dataset.node_ids.tolist(), labels_of(dataset)) == (["30", "10"], {"30": "b", "10": "a"})
