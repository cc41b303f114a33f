import pytest
import torch

from fanin.nn.dropout import drop

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")


def dropped(x, ids=None, seed=0):
    torch.manual_seed(seed)
    return drop(x, 0.5, ids)


@pytest.mark.parametrize("width", [1, 7, 100])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_mask_follows_a_rows_id_in_any_storage(width, dtype):
    torch.manual_seed(0)
    x, ids = torch.randn(1500, width).relu().to(dtype), torch.randperm(1500)[:400]
    whole = dropped(x)
    assert torch.equal(whole != 0, dropped(x.float()) != 0)
    assert torch.equal(dropped(x[ids], ids), whole[ids])
    assert torch.equal(dropped(x.T.contiguous().T), whole)
    assert torch.equal(dropped(x[ids].to_sparse_csr(), ids.int()).to_dense(), whole[ids])


def test_rows_columns_and_seeds_are_unrelated():
    ones = torch.ones(4000, 64)
    signs = dropped(ones) - 1
    limit = 5 / 4000**0.5  # five standard deviations
    assert (signs.T @ signs / 4000 - torch.eye(64)).abs().max() < limit
    for other in (signs.roll(1, 0), dropped(ones, seed=1) - 1, dropped(ones, torch.arange(4000) + 2**32) - 1):
        assert (signs.T @ other / 4000).abs().max() < limit


def test_derivatives_of_every_kind():
    x = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(dropped, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: dropped(x).square(), x)
    torch.testing.assert_close(torch.func.jacrev(dropped)(x).sum((0, 1)), dropped(torch.ones_like(x)))


def test_no_rows_and_the_wrong_ids():
    assert dropped(torch.ones(0, 4), torch.arange(0)).shape == (0, 4)
    with pytest.raises(ValueError, match=r"shape \(2,\) for 3 rows"):
        dropped(torch.ones(3, 4), torch.arange(2))
