import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

import fanin.nn
from fanin.nn import pool
from tests.nn.checks import normal

names = pytest.mark.parametrize("name", ["global_add_pool", "global_mean_pool", "global_max_pool"])
BATCH = torch.tensor([3, 0, 0, 3, 1, 0, 3])


@pytest.fixture(autouse=True, params=[0, pool.SMALL_SUM], ids=["large", "small"])
def either_size(request, monkeypatch):
    monkeypatch.setattr(pool, "SMALL_SUM", request.param)


def test_half_precision_accumulates_in_float32():
    out = fanin.nn.global_add_pool(
        torch.ones(5000, 1, dtype=torch.float16), torch.zeros(5000, dtype=torch.long)
    )
    assert out.item() == 5000


@names
@pytest.mark.parametrize("shape", [(7,), (7, 5), (2, 7, 5)], ids=str)
@pytest.mark.parametrize(("batch", "size"), [(BATCH, None), (BATCH.sort().values, 6), (None, None)], ids=str)
def test_matches_pyg(name, shape, batch, size):
    x = normal(*shape).requires_grad_()
    out, expected = (getattr(package, name)(x, batch, size) for package in (fanin.nn, pyg))
    assert_close(out, expected)
    assert_close(*(torch.autograd.grad(result, x, normal(*out.shape)) for result in (out, expected)))


@names
def test_no_vertices(name):
    assert_close(getattr(fanin.nn, name)(torch.empty(0, 3), BATCH[:0], 2), torch.zeros(2, 3))


@names
def test_a_batch_of_the_wrong_length_is_named(name):
    with pytest.raises(ValueError, match="for 6 vertices"):
        getattr(fanin.nn, name)(normal(6, 2), BATCH)
