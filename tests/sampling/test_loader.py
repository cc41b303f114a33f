"""Epochs, repeatability, the batch as a PyG `Data`, and bad arguments."""

import copy
import hashlib
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor, trim_to_layer

import fanin
from tests.sampling.examples import one_batch, random_graph, star, typed_graph


def large_loader(**options):
    """Its frontiers are long enough to be shared among threads."""
    options = {"batch_size": 700, "shuffle": True, "seed": 5} | options
    return fanin.NeighborLoader(random_graph(3000, 30_000), [3, 3], **options)


def epoch(loader):
    return [(batch.n_id.tolist(), batch.e_id.tolist()) for batch in loader]


@pytest.mark.parametrize("options", [{}, {"weight_attr": "edge_weight"}, {"disjoint": True}], ids=str)
def test_a_seed_value_fixes_the_batches_at_any_number_of_threads_or_workers(options):
    threads, found = torch.get_num_threads(), []
    try:
        for count, workers in ((1, 0), (4, 0), (2, 3)):
            torch.set_num_threads(count)
            loader = large_loader(num_workers=workers, **options)
            found.append([epoch(loader), epoch(loader)])
    finally:
        torch.set_num_threads(threads)
    assert found[0] == found[1] == found[2]
    assert found[0][0] != found[0][1]
    loader.set_epoch(1)
    assert epoch(loader) == found[0][1]


def test_epochs_differ_without_shuffling_and_follow_torchs_seed_by_default():
    loader = large_loader(shuffle=False, seed=None)
    torch.manual_seed(0)
    first, second = epoch(loader), epoch(loader)
    torch.manual_seed(0)
    assert epoch(loader) == first != second


SCRIPT = """
import hashlib, os, torch
from tests.sampling.test_loader import epoch, large_loader
def digest():
    return hashlib.sha256(repr(epoch(loader)).encode()).hexdigest()
torch.set_num_threads(2)
loader = large_loader()
print(digest(), flush=True)
loader.set_epoch(0)
if hasattr(os, "fork") and not os.fork():
    torch.set_num_threads(1)  # as in a DataLoader's worker
    print(digest(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_other_processes_draw_the_same_batches_with_no_home_and_after_a_fork(request):
    environment = os.environ | {"HOME": os.devnull, "PYTHONPATH": str(request.config.rootpath)}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True, timeout=120)
    assert printed.split() == [hashlib.sha256(repr(epoch(large_loader())).encode()).hexdigest()] * 2


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [8, 8, 4]), (True, [8, 8])])
def test_an_epoch_takes_each_seed_once(drop_last, sizes):
    mask = torch.arange(60) % 3 == 0
    loader = fanin.NeighborLoader(random_graph(), [2], mask, batch_size=8, shuffle=True, drop_last=drop_last)
    batches = list(loader)
    seeds = torch.cat([batch.n_id[: batch.batch_size] for batch in batches])
    assert [batch.batch_size for batch in batches] == sizes and len(loader) == len(sizes)
    assert mask[seeds].all() and len(seeds.unique()) == len(seeds)
    assert torch.equal(torch.cat([batch.input_id for batch in batches]), seeds)
    assert not list(fanin.NeighborLoader(random_graph(), [2], []))


def test_a_batch_has_the_graphs_attributes_for_its_own_rows():
    data = random_graph()
    data.names, data.codes, data.title = [str(i) for i in range(60)], np.arange(60) * 2, "a graph"
    batch = one_batch(data, [3, 2], transform=lambda batch: batch.update({"doubled": 2 * batch.x}))
    assert isinstance(batch, Data) and batch.validate()
    assert torch.equal(batch.doubled, 2 * data.x[batch.n_id]) and torch.equal(batch.codes, 2 * batch.n_id)
    assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
    assert batch.names == [str(i) for i in batch.n_id.tolist()] and batch.title == "a graph"
    assert torch.equal(batch.to_dict()["y"], batch.n_id)


def test_ids_that_the_graph_already_has_are_kept():
    data = random_graph()
    data.n_id = torch.arange(60) + 100
    batch = one_batch(data, [3])
    assert torch.equal(batch.n_id, batch.y + 100)


def test_a_sparse_matrix_gives_the_same_batches():
    data = random_graph()
    edges = data.edge_index.flip(0).unique(dim=1)
    plain, matrix = Data(data.x, edges.flip(0)), Data(data.x, adj_t=to_torch_csr_tensor(edges, size=60))
    assert torch.equal(one_batch(plain, [2, 2]).edge_index, one_batch(matrix, [2, 2]).edge_index)


def test_views_are_the_prefixes_that_pyg_trims_to():
    batch = one_batch(random_graph(), [3, 2, 2])
    x, edge_index, edge_attr = batch.x, batch.edge_index, batch.edge_attr
    for depth, view in enumerate(batch.layers(3)):
        counts = (batch.num_sampled_nodes, batch.num_sampled_edges)
        x, edge_index, edge_attr = trim_to_layer(depth, *counts, x, edge_index, edge_attr)
        pointers, sources = view.csr
        assert view.num_sources == len(x) and len(pointers) == view.num_destinations + 1
        assert torch.equal(view.coo, edge_index) and torch.equal(view.edge_index, edge_index)
        assert torch.equal(torch.stack([sources, torch.repeat_interleave(pointers.diff())]), edge_index)
        assert torch.equal(view.trim(batch.edge_attr), edge_attr)
        assert view.coo.data_ptr() == sources.data_ptr() == batch.edge_index.data_ptr()


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, Data.clone, lambda b: pickle.loads(pickle.dumps(b))]
)
def test_a_copy_keeps_its_layers(duplicate):
    batch, layer = one_batch(random_graph(), [3]), fanin.nn.GCNConv(6, 2).double()
    twin = duplicate(batch)
    found, expected = (layer(b.x, *b.layers(1), b.edge_weight) for b in (twin, batch))
    assert torch.equal(found, expected)


def test_layers_are_never_stale():
    batch = one_batch(random_graph(), [3])
    batch.edge_index.numpy()[0, 0] += 1
    with pytest.raises(ValueError, match="has changed"):
        batch.layers(1)


def test_a_batch_costs_what_it_holds():
    size = 2_000_000
    ring = torch.stack([torch.arange(size), torch.arange(size).roll(1)])
    loader = fanin.NeighborLoader(Data(torch.ones(1, 2).expand(size, 2), ring), [2, 2], [5, 9], batch_size=2)
    layer = fanin.nn.GCNConv(2, 2)

    def step():
        (batch,) = loader
        layer(batch.table_rows(), batch.layers(2)[0]).sum().backward()
        return len(pickle.dumps(batch))

    step()
    tracemalloc.start()
    try:
        with torch.profiler.profile(profile_memory=True) as profile:
            pickled = step()
            peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert max(pickled, peak, *(event.cpu_memory_usage for event in profile.events())) < size // 4


def test_an_error_in_a_worker_reaches_the_loop():
    loader = large_loader(num_workers=2)
    loader.seeds[:] = -1
    with pytest.raises(IndexError, match="-1"):
        next(iter(loader))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("layer", [fanin.nn.GCNConv, fanin.nn.SAGEConv, fanin.nn.GATConv])
def test_pinned_batches_arrive_on_the_gpu(layer):
    data, layer = random_graph(), layer(6, 32).double()
    plain, pinned = (one_batch(data, [3], pin_memory=pin, num_workers=1) for pin in (False, True))
    assert pinned.x.is_pinned() and pinned.edge_index.is_pinned()
    expected = layer(plain.x, *plain.layers(1))
    layer.cuda()
    delivered = one_batch(data, [3], pin_memory=True, device="cuda")
    for batch in (pinned.to("cuda", non_blocking=True), delivered, one_batch(data.cuda(), [3])):
        torch.testing.assert_close(layer(batch.table_rows(), *batch.layers(1)).cpu(), expected)


WEIGHTED = {"weight_attr": "w"}


@pytest.mark.parametrize(
    ("data", "fanouts", "options", "error", "message"),
    [
        (star(2), [1], {"input_nodes": [0, 3]}, IndexError, "holds 3, out of range for 3"),
        (star(2), [1], {"input_nodes": [-1]}, IndexError, "holds -1"),
        (star(2), [1], {"input_nodes": [0.5]}, TypeError, "integer"),
        (star(2), [1], {"input_nodes": [True]}, ValueError, "mask"),
        (star(2, w=torch.tensor([1, -2.0])), [1], WEIGHTED, ValueError, "edge 1 weighs -2"),
        (star(2, w=torch.tensor([torch.nan, 1])), [1], WEIGHTED, ValueError, "edge 0 weighs nan"),
        (star(2, w=torch.ones(2, 2)), [1], WEIGHTED, ValueError, "one number"),
        (star(2), [1], WEIGHTED, ValueError, "not an attribute"),
        (star(2), [-2], {}, ValueError, "at least -1"),
        (star(2), 10, {}, TypeError, "list"),
        (star(2), {("a", "b"): [1]}, {}, ValueError, "has none"),
        (star(2), [1], {"batch_size": 0}, ValueError, "batch_size"),
        (star(2), [1], {"subgraph_type": "both"}, ValueError, "one of"),
        (star(2), [1], {"input_time": [1, 2, 3]}, ValueError, "needs time_attr"),
        (star(2, t=torch.ones(2)), [1], {"time_attr": "t"}, ValueError, "need input_time"),
        (star(2, t=torch.full((3,), torch.nan)), [1], {"time_attr": "t"}, ValueError, "NaN"),
        (Data(torch.ones(2, 1), star(2).edge_index), [1], {}, IndexError, "has source 2"),
        (Data(torch.ones(2, 1), star(2).edge_index, num_nodes=3), [1], {}, ValueError, "2 rows for 3"),
        (typed_graph(), [1], {}, ValueError, "vertex type"),
        (typed_graph(), {"cites": [1]}, {"input_nodes": "paper"}, ValueError, "lacks.*writes"),
        (typed_graph(), {"likes": [1]}, {"input_nodes": "paper"}, ValueError, "likes"),
        (
            typed_graph(),
            {key: [1] * len(key[1]) for key in typed_graph().edge_types},
            {"input_nodes": "paper"},
            ValueError,
            "same number of hops",
        ),
    ],
)
def test_bad_arguments_fail_before_any_sampling(data, fanouts, options, error, message):
    with pytest.raises(error, match=message):
        fanin.NeighborLoader(data, fanouts, **options)
