"""The compiled scanner against the standard library's `csv`: it gives the same, or gives up."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fanin.io.sources import Source
from fanin.io.tables import table
from fanin.io.tables.cells import Irregular, TextCells
from fanin.io.tables.rows import Layout
from fanin.io.tables.scanner import cells as scanned
from fanin.io.tables.scanner.cells import ScannedCells
from fanin.io.tables.scanner.ranking import in_threads, ranked, translate
from tests.files import edges_of, read_file


@pytest.fixture(autouse=True, scope="module")
def small_blocks_on_three_threads():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: 3)
        patch.setattr(scanned, "BLOCK_BYTES", 32)
        patch.setattr(scanned, "LEAST_BLOCK_BYTES_PER_COLUMN", 1)
        patch.setattr(table, "LEAST_SCANNED_BYTES", 0)
        yield


def both(text, layout):
    source = Source.holding("table", text.encode())
    return ScannedCells(text.encode(), layout), lambda: TextCells(source, source.text("utf-8"), layout)


def assert_same(fast, slow):
    assert fast.texts == slow.texts
    np.testing.assert_array_equal(fast.codes, slow.codes)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*'a1 \t,,""#\n\n\r', "é", "\r\n", "1,2\n", '"a"', "a b\n"]), max_size=12).map(
        "".join
    ),
    st.sampled_from(", \t"),
    st.integers(1, 2),
)
def test_any_text_gives_the_same_cells_or_is_left_to_the_csv_module(text, separator, width):
    fast, slow = both(text, Layout(separator, width))
    try:
        coded = fast.coded(range(width))
    except Irregular:
        return
    assert_same(coded, slow().coded(range(width)))


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("form", ["{}", " {} ", '"{}"', '"é,""{}"', "a-rather-long-name-{}", "\u00a0{}"])
@pytest.mark.parametrize("end", ["\n", "\r\n\r\n", "\n# remark\n"])
def test_usual_files_are_not_given_up(separator, form, end):
    ends = np.random.default_rng(0).integers(150, size=(300, 3))
    rows = [separator.join(map(form.format, row)) for row in ends]
    fast, slow = both("\ufeff" + end.join(["title", *rows]), Layout(separator, 3, skipped=1))
    assert_same(fast.coded([2, 0]), slow().coded([2, 0]))


@settings(max_examples=30)
@given(
    st.lists(st.integers(0, 9) | st.integers(0, 9 * 10**18) | st.sampled_from([10**8, 10**16]), min_size=1)
)
def test_integers(values):
    fast, slow = both("".join(f"{value},{values[0]}\n" for value in values), Layout(",", 2))
    assert fast.integers([0])[0].tolist() == values
    assert_same(fast.integer_ids([0, 1]), slow().coded([0, 1]).in_numeric_order())


@pytest.mark.parametrize(
    "cell", ["007", "-1", "+1", "1.0", "", "1:", "/", "1é", str(2**63), "9" * 19, "1" * 20]
)
def test_other_spellings_are_not_integers(cell):
    assert both(f"1,2\n{cell},3\n", Layout(",", 2))[0].integers([0]) is None


@settings(max_examples=30)
@given(st.lists(st.floats(-1e200, 1e200).filter(lambda x: not 0 < abs(x) < 1e-200), min_size=1))
def test_reals(values):
    text = "".join(f"{x!r};{x:.6E};{str(x).replace('.', ',')};{x % 1000:.4f};\n" for x in values)
    fast = both(text, Layout(";", 5))[0]
    found = fast.numbers([0, 1, 3, 4], ".")
    np.testing.assert_allclose(found[0], values, rtol=1e-15)
    np.testing.assert_allclose(found[1], values, rtol=1e-6)
    np.testing.assert_array_equal(fast.numbers([2], ",")[2], found[0])
    assert found[3].tolist() == [float(f"{x % 1000:.4f}") for x in values]
    assert np.isnan(found[4]).all()


@pytest.mark.parametrize("cell", ["nan", "1,5", "1.2.3", "-", ".", "e5", "1e", "1e+", "1e999", "5%", "1 2"])
def test_other_cells_are_not_plain_numbers(cell):
    assert list(both(f"1;2\n{cell};3\n", Layout(";", 2))[0].numbers([0, 1], ".")) == [1]


def test_a_file_that_it_gives_up_is_read_all_the_same(tmp_path):
    text = 'source,target,weight\n1,2,0.5\n"two\nlines",1,2\n'
    dataset = read_file(tmp_path, text)
    assert (edges_of(dataset), dataset.edge_weight.tolist()) == ([("1", "2"), ("two\nlines", "1")], [0.5, 2])
    for fault, message in (
        ("3\n", "the row does not fit"),
        ("3,4,nan\n", "the weight is nan"),
        ("3,,1", ".*empty"),
    ):
        with pytest.raises(ValueError, match=f"line 4: {message}"):
            read_file(tmp_path, f"source,target,weight\n1,2,3\n\n{fault}")


@pytest.mark.parametrize("spread", [1, 3, 2**32, 2**47 + 1])
def test_many_integers_get_their_ranks(spread):
    values = np.random.default_rng(0).integers(50_000, size=90_000) * spread
    pieces = np.array_split(values.copy(), 3)
    distinct, tables = ranked(pieces, values.max())
    in_threads(translate, pieces, tables)
    expected = np.unique(values, return_inverse=True)
    np.testing.assert_array_equal(distinct, expected[0])
    np.testing.assert_array_equal(np.concatenate(pieces), expected[1])
