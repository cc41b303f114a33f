import copy
import gc
import io
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fanin
from fanin.native import memory

MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def pool():
    gc.collect()
    fanin.empty_cache()
    return memory._pool


def take(megabytes):
    return memory.empty((megabytes, MEGABYTE), torch.uint8)


def test_a_freed_buffer_is_used_again():
    address = take(3).data_ptr()
    assert take(3).data_ptr() == address


@pytest.mark.parametrize(
    "holder",
    [
        lambda x: x[1, 5:],
        lambda x: x.detach(),
        lambda x: x.numpy(),
        lambda x: x.untyped_storage(),
        lambda x: torch.from_dlpack(x),
        lambda x: x.view(torch.float32) * torch.ones((), requires_grad=True),
    ],
    ids=["view", "detached", "numpy", "storage", "dlpack", "saved for backward"],
)
def test_whatever_refers_to_a_buffer_keeps_it(holder):
    first = take(3)
    address, held = first.data_ptr(), holder(first)
    del first
    assert take(3).data_ptr() != address
    del held


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 9)), max_size=20))
def test_live_buffers_are_distinct_and_idle_ones_add_at_most_half_to_the_peak(steps):
    pool, live, peak = memory._Pool(), {}, 0
    for slot, pages in steps:
        if slot in live:
            pool.give_back(live.pop(slot))
        live[slot] = pool.take(pages * MEGABYTE)
        assert len(live[slot]) >= pages * MEGABYTE
        assert len(set(map(id, live.values()))) == len(live)
        peak = max(peak, sum(map(len, live.values())))
        assert sum(map(len, [*live.values(), *pool.idle])) <= 1.5 * peak


def test_training_holds_a_constant_amount_and_can_give_it_back(pool):
    others = pool.held
    graph = fanin.Graph(torch.arange(5000).expand(2, -1))
    x, held = torch.ones(5000, 64, requires_grad=True), []
    for _ in range(8):
        x.grad = None
        fanin.aggregate(graph, x, "max").sum().backward()
        held.append(pool.held)
    assert held[1] > others
    assert set(held[1:]) == {held[1]}
    x.grad = None
    fanin.empty_cache()
    assert pool.held <= others


def test_a_pooled_tensor_is_an_ordinary_one():
    x = memory.empty((MEGABYTE,), torch.float32).fill_(3)
    torch.save(x, file := io.BytesIO())
    assert len(file.getvalue()) < 1.01 * x.nbytes
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), x.share_memory_()):
        assert twin.sum() == 3 * MEGABYTE


def test_a_pooled_result_may_be_changed_in_place():
    x = torch.ones(5000, 64, requires_grad=True)
    fanin.aggregate(torch.arange(5000).expand(2, -1), x).mul_(3).sum().backward()
    assert (x.grad == 3).all()


def test_running_out_of_memory_is_an_exception(pool):
    before = pool.most_live
    with pytest.raises(torch.OutOfMemoryError, match="could not allocate"):
        take(1 << 40)
    assert pool.most_live == before
