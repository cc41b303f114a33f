import numpy as np
import pytest
import scipy.sparse
import torch

from fanin.training.features import prepare_features

STORAGES = [np.asarray, scipy.sparse.csr_array]


@pytest.mark.parametrize("stored", STORAGES)
def test_mostly_zero_rows_get_unit_length_and_stay_sparse(stored):
    x = np.array([[3e30, 0, -4e30, 0], [0, 0, 0, 0], [0, 1e-30, 0, 0]], np.float32)
    prepared = prepare_features(stored(x), np.array([0]))
    assert prepared.layout == torch.sparse_csr
    torch.testing.assert_close(
        prepared.to_dense(), torch.tensor([[0.6, 0, -0.8, 0], [0, 0, 0, 0], [0, 1, 0, 0]])
    )


@pytest.mark.parametrize("stored", STORAGES)
def test_dense_columns_are_standardised_by_the_training_rows_and_clipped(stored):
    x = np.array([[1, 1000, 0.1], [3, 3000, 0.1], [6, -1e9, 9]], np.float32)
    original = x.copy()
    expected = torch.tensor([[-1, -1, 0], [1, 1, 0], [4, -5, 0]]) / 2**0.5
    torch.testing.assert_close(prepare_features(stored(x), np.array([0, 1])), expected)
    np.testing.assert_array_equal(x, original)
