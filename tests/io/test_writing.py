import contextlib
import csv
import os

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanin.io import read_dataset, write_table, writing
from tests.files import edges_of

FORMULAS = ["=1+1", "+1", "-a", "@SUM(A1)", "\t=1", "\r=1", " =1", "-1+2", "＝1", "-"]
texts = st.text("=+-@'\"1a#% ,;|\t\né.", min_size=1, max_size=4).map(str.strip).filter(bool)


def test_no_cell_is_a_formula(tmp_path):
    numbers = np.array([-1.5, np.nan, -np.inf, 1e-9, *range(6)], np.float32)
    write_table(tmp_path / "a.csv", {"=id": FORMULAS, "n": numbers, "text": ["-5", "-1e3", None, *"abcdefg"]})
    with open(tmp_path / "a.csv", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "n", "text"]
    assert [row[0] for row in rows] == [f"'{text}" for text in FORMULAS]
    assert [row[1:] for row in rows[:4]] == [["-1.5", "-5"], ["", "-1e3"], ["-1e999", ""], ["1e-09", "a"]]


@settings(max_examples=40)
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4), st.sampled_from(["a.csv", "a.TSV"]))
def test_ids_read_back(tmp_path_factory, rows, name):
    path = tmp_path_factory.mktemp("table") / name
    write_table(path, dict(zip(("source", "target"), zip(*rows, strict=True), strict=True)))
    assert edges_of(read_dataset(path)) == rows


@pytest.mark.parametrize("name", ["a.csv", "it's [a].parquet"])
def test_ids_that_look_like_numbers_or_gaps(tmp_path, name):
    rows = [("NA", "nan"), ("007", "7"), ("9007199254740992", "9007199254740993"), ("=1", "'=1")]
    ids = np.array(rows, object)
    write_table(tmp_path / name, {"source": ids[:, 0], "target": ids[:, 1], "weight": np.arange(4) - 1.5})
    dataset = read_dataset(tmp_path / name)
    assert (edges_of(dataset), dataset.edge_weight.tolist()) == (rows, [-1.5, -0.5, 0.5, 1.5])


def test_parquet_keeps_names_and_types(tmp_path):
    columns = {'a"; --': ["=1", None], "b.c": np.float32([0.5, 1]), "d": [1, 2], "e": np.array([True, False])}
    write_table(tmp_path / "a.parquet", columns)
    table = duckdb.read_parquet(str(tmp_path / "a.parquet"))
    assert (table.columns, list(map(str, table.types))) == (
        list(columns),
        ["VARCHAR", "FLOAT", "BIGINT", "BOOLEAN"],
    )
    assert table.fetchall() == [("=1", 0.5, 1, True), (None, 1, 2, False)]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*a\.csv"):
        write_table(tmp_path / "a.csv", {"a": [1]})
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("a.xlsx", {"a": [1]}, "must end in"),
        ("a.csv", {"a": [1], "b": [1, 2]}, "one length"),
        ("a.csv", {}, "one length"),
    ],
)
def test_bad_tables_are_refused(tmp_path, name, columns, message):
    with pytest.raises(ValueError, match=message):
        write_table(tmp_path / name, columns)


def test_rows_keep_their_order_and_numbers_their_values(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_CELLS_AT_ONCE", 4 * 130_000)  # enough for two of DuckDB's threads
    wide = np.random.default_rng(0).normal(size=131_000) ** 9
    numbers = {"row": np.arange(len(wide)), "wide": wide, "narrow": wide.astype(np.float32)}
    write_table(path := tmp_path / "a.csv", numbers | {"none": [None] * len(wide)})
    for position, values in enumerate(numbers.values()):
        found = np.loadtxt(path, values.dtype, delimiter=",", skiprows=1, usecols=position)
        np.testing.assert_array_equal(found, values)
    assert path.read_text().count(",\n") == len(wide)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_failure_of_the_temporary_folder_is_an_os_error(tmp_path, monkeypatch, name):
    monkeypatch.setattr("tempfile.TemporaryDirectory", lambda: contextlib.nullcontext(tmp_path / "gone"))
    with pytest.raises(OSError, match=f"gone.*{name}"):
        write_table(tmp_path / name, {"a": [1]})
    assert not [*tmp_path.iterdir()]
