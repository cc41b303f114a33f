import json
from dataclasses import asdict

import numpy as np
import pytest
import scipy.sparse
import torch

from fanin.io import Attributes, Column
from fanin.training.features import Encoding

STORAGES = [np.asarray, scipy.sparse.csr_array]
NAN = float("nan")


def encoded(features, rows, others=None):
    """Through JSON, as a run stores it."""
    stored = json.dumps(asdict(Encoding.fit(features, np.array(rows))))
    return Encoding.from_dict(json.loads(stored)).encode(features if others is None else others)


def texts(name, cells):
    categories = sorted(set(cells) - {None})
    return Column(
        name, np.array([-1 if cell is None else categories.index(cell) for cell in cells]), categories
    )


def table(*columns):
    return Attributes(columns=columns)


@pytest.mark.parametrize("stored", STORAGES)
def test_mostly_zero_rows_get_unit_length_and_stay_sparse(stored):
    x = np.array([[3e30, 0, -4e30, 0], [0, 0, 0, 0], [0, 1e-30, 0, 0]], np.float32)
    prepared = encoded(Attributes(stored(x)), [0])
    assert prepared.layout == torch.sparse_csr
    torch.testing.assert_close(
        prepared.to_dense(), torch.tensor([[0.6, 0, -0.8, 0], [0, 0, 0, 0], [0, 1, 0, 0]])
    )


@pytest.mark.parametrize("stored", STORAGES)
def test_dense_columns_are_standardised_by_the_training_rows_and_clipped(stored):
    x = np.array([[1, 1000, 0.1], [3, 3000, 0.1], [6, -1e9, 9]], np.float32)
    original = x.copy()
    expected = torch.tensor([[-1, -1, 0], [1, 1, 0], [4, -5, 0]]) / 2**0.5
    torch.testing.assert_close(encoded(Attributes(stored(x)), [0, 1]), expected)
    np.testing.assert_array_equal(x, original)


def test_a_missing_number_is_the_training_mean_with_a_flag():
    age = Column("age", np.array([20, 40, NAN, 50, NAN, 1e9]))
    assert encoded(table(age), [0, 1, 2]).tolist() == [[-1, 0], [1, 0], [0, 1], [2, 0], [0, 1], [5, 0]]
    assert encoded(table(age), [0, 1]).flatten().tolist() == [-1, 1, 0, 2, 0, 5]


def test_categories_are_those_of_the_training_rows_in_any_letter_case():
    city = texts("city", ["Oslo", "Rome", "OSLO", None, "Lima"])
    assert encoded(table(city), [0, 1]).to_dense().tolist() == [[1, 0], [0, 1], [1, 0], [0, 0], [0, 0]]


def test_free_text_becomes_the_words_that_repeat():
    names = texts("name", [f"Shop {number} {('bakery', 'garage')[number % 2]}" for number in range(30)])
    others = table(texts("name", ["Garage & Bakery", "new bakery", None]))
    expected = torch.tensor([[0.5**0.5, 0.5**0.5], [1, 0], [0, 0]])
    torch.testing.assert_close(encoded(table(names), range(30), others).to_dense(), expected)


def test_columns_that_teach_nothing_are_left_out():
    columns = (
        Column("constant", np.append(np.ones(30), 2)),
        Column("empty", np.full(31, NAN)),
        texts("key", [f"k{number}" for number in range(31)]),
    )
    assert Encoding.fit(table(*columns), np.arange(30)).width == 0


def test_other_files_are_matched_by_name_and_text():
    own = table(Column("Age", np.array([1.0, 3.0])), texts("floor", ["2", "roof"]))
    other = table(Column("floor", np.array([2, NAN])), texts("extra", ["a", "b"]), texts("age ", ["3", None]))
    expected = torch.tensor([[1.0, 1, 0], [0, 0, 0]]) / 2**0.5
    torch.testing.assert_close(encoded(own, [0, 1], other), expected)


def test_an_open_ended_matrix_is_cut_or_padded():
    own = Attributes(scipy.sparse.csr_array(np.eye(5, dtype="f4")), is_open_ended=True)
    for width in (3, 8):
        other = Attributes(scipy.sparse.csr_array(np.eye(width, dtype="f4")), is_open_ended=True)
        assert torch.equal(encoded(own, [0], other).to_dense(), torch.eye(width, 5))


@pytest.mark.parametrize(
    ("own", "other", "message"),
    [
        (table(Column("age", np.arange(2.0))), table(), "needs the feature 'age'; the data has none"),
        (table(Column("age", np.arange(2.0))), table(texts("age", ["old"])), "'age' held numbers.*'old'"),
        (
            Attributes(np.eye(2, dtype="f4")),
            Attributes(np.eye(3, dtype="f4")),
            "of 2 features; the data has 3",
        ),
    ],
)
def test_features_that_do_not_fit_are_named(own, other, message):
    with pytest.raises(ValueError, match=message):
        encoded(own, [0, 1], other)


def test_embedded_vertices_are_found_by_id():
    encoding = Encoding.fit(table(), np.arange(2), ["a", "b"])
    assert encoding.encode(table(), np.array(["b", "new", "a"])).to_dense().tolist() == [
        [0, 1],
        [0, 0],
        [1, 0],
    ]
    with pytest.raises(ValueError, match="none of those vertices"):
        encoding.encode(table(), np.array(["new"]))


def test_categories_in_another_spelling_are_matched_or_reported(caplog):
    trained, rows = table(texts("zip", ["1300", "12", "1300"])), [0, 1, 2]
    respelled = encoded(trained, rows, table(texts("zip", ["1,300.0", "12.0", "1,300.0"])))
    assert respelled.tolist() == encoded(trained, rows).tolist() and not caplog.text
    assert not encoded(trained, rows, table(texts("zip", ["D-12"]))).any()
    assert "'zip' is taken as missing: training saw values such as '12'" in caplog.text


def test_embeddings_are_found_by_ids_in_a_number_format():
    encoding = Encoding.fit(Attributes(), np.arange(2), ["12", "1300"])
    x = encoding.encode(Attributes(), np.array(["1,300", "7", "12"], object))
    assert x.to_dense().tolist() == [[0, 1], [0, 0], [1, 0]]
