import pytest
import torch

from fanin.graph import sorting


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("edges", [0, 1, 2, 49, 1001])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_the_sort_of_a_large_array_is_stable_on_any_number_of_threads(monkeypatch, threads, edges, dtype):
    monkeypatch.setattr(sorting, "_LARGE_SORT", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    keys, values = torch.randint(7, (2, edges), dtype=dtype, generator=torch.Generator().manual_seed(edges))
    pointers = torch.cat([keys.new_zeros(1), keys.bincount(minlength=8).cumsum(0).to(dtype)])
    order = keys.argsort(stable=True)
    assert sorting.sort_by_key(keys, pointers, None).equal(order.to(dtype))
    assert sorting.sort_by_key(keys, pointers, values).equal(values[order])
