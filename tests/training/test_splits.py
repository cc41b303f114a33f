import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanin.io import Target
from fanin.training.splits import complete_splits, strata_of

STRATA = np.repeat([0, 1, 2, -1], [500, 100, 10, 40])


def counts(splits, strata=STRATA):
    return {name: np.bincount(strata[rows]).tolist() for name, rows in splits.items()}


def test_each_class_is_shared_out_alike_and_the_seed_says_how():
    first, again, other = (complete_splits({}, STRATA, seed, "rows") for seed in (1, 1, 2))
    assert counts(first) == {"train": [300, 60, 6], "val": [100, 20, 2], "test": [100, 20, 2]}
    assert first["test"].tolist() == again["test"].tolist() != other["test"].tolist()


@given(st.lists(st.integers(-1, 4), min_size=3, max_size=40), st.integers(0, 9))
def test_every_labelled_row_is_in_one_split_and_none_is_empty(strata, seed):
    strata = np.array([*strata, 0, 0, 0])
    splits = complete_splits({}, strata, seed, "rows")
    assert sorted(np.concatenate([*splits.values()])) == np.flatnonzero(strata >= 0).tolist()
    assert all(map(len, splits.values()))
    if len(classes := set(strata) - {-1}) <= len(splits["train"]):
        assert set(strata[splits["train"]]) == classes


@pytest.mark.parametrize(
    ("stated", "sizes"),
    [
        ({"train": (0, 500), "test": (500, 610)}, [400, 100, 110]),
        ({"train": (0, 100), "test": (500, 610)}, [100, 400, 110]),
        ({"test": (500, 610)}, [400, 100, 110]),
        ({"train": (0, 110)}, [110, 250, 250]),
        ({"val": (0, 10), "test": (10, 20)}, [590, 10, 10]),
    ],
)
def test_what_the_files_hold_out_stays_so(stated, sizes):
    stated = {name: np.arange(*bounds) for name, bounds in stated.items()}
    splits = complete_splits(stated, STRATA, 0, "rows")
    assert [len(rows) for rows in splits.values()] == sizes
    assert sorted(np.concatenate([*splits.values()])) == list(range(610))
    assert all(np.array_equal(splits[name], stated[name]) for name in stated.keys() - {"train"})


def test_too_few_labels():
    with pytest.raises(ValueError, match="too few labelled nodes to train on: 2 cannot"):
        complete_splits({}, np.array([0, -1, 1]), 0, "labelled nodes")


def test_numbers_go_by_tenths_and_labels_by_the_rarest():
    values = np.append(2.0 ** np.arange(20), np.nan)[:, None]
    assert strata_of(Target("real", values, ["v"])).tolist() == [*np.arange(20) // 2, -1]
    flags = np.array([[1, 1], [1, 0], [1, np.nan], [0, 0], [np.nan, np.nan]], "f4")
    assert strata_of(Target("multilabel", flags, ["common", "rare"])).tolist() == [1, 2, 2, 0, -1]
