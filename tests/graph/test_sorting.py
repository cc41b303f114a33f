import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fanin.graph import sorting

ORDERS = {
    "random": lambda keys: keys,
    "ascending": lambda keys: keys.sort().values,
    "ascending but for the last": lambda keys: keys.sort().values.roll(-1),
    "skewed": lambda keys: keys * (keys % 5 == 0),
}


@pytest.mark.parametrize("in_buckets", [False, True])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@settings(max_examples=80)
@given(
    edges=st.sampled_from([0, 1, 2, 49, 1001]),
    size=st.sampled_from([1, 7, 64, 65, 1000, 100_000]),
    threads=st.integers(1, 3),
    bucket_edges=st.sampled_from([1, 16, 1 << 16]),
    order=st.sampled_from(list(ORDERS)),
)
def test_the_sort_is_stable(in_buckets, dtype, edges, size, threads, bucket_edges, order):
    keys, values = torch.randint(size, (2, edges), generator=torch.Generator().manual_seed(edges)).to(dtype)
    keys = ORDERS[order](keys)
    counts, positions = keys.bincount(minlength=size).to(dtype), keys.argsort(stable=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: threads)
        if in_buckets:
            patch.setattr(sorting, "_BUCKET_EDGES", bucket_edges)
            for name in ("_CHECKED_EDGES", "_MANY_EDGES", "_MANY_KEYS"):
                patch.setattr(sorting, name, 0)
        groups = sorting.grouped(keys, size, values)
        assert sorting.sort_by_key(keys, counts, None).equal(positions.to(dtype))
    assert groups.values.equal(values[positions])
    assert groups.counts.equal(counts)
    assert (groups.pointers[0], groups.longest) == (0, counts.max())
    assert groups.pointers.diff().equal(counts)


def test_many_edges_that_are_in_order_are_not_copied():
    keys = torch.arange(1 << 20, dtype=torch.int32) // 3
    assert sorting.grouped(keys, 1 << 19, keys).values is keys
