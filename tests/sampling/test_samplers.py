"""What the link, cluster, LADIES and ego loaders have in common."""

import tracemalloc

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from fanin.sampling import ClusterLoader, EgoLoader, LadiesLoader, LinkNeighborLoader
from tests.sampling.samplers import assert_is_part_of, untidy_graph

LOADERS = {
    "link": lambda data, **options: LinkNeighborLoader(data, [2, 2], neg_sampling="binary", **options),
    "cluster": lambda data, **options: ClusterLoader(data, max(data.num_nodes // 200, 12), **options),
    "ladies": lambda data, **options: LadiesLoader(data, [5, 5], **options),
    "ego": lambda data, **options: EgoLoader(data, [2, 2], **options),
}


@pytest.mark.parametrize("name", LOADERS)
def test_a_seed_fixes_the_batches_of_each_epoch(name):
    data = untidy_graph(60, 120)

    def contents(loader):
        batches = list(loader)
        for batch in batches:
            assert_is_part_of(batch, data)
        return [(batch.n_id.tolist(), batch.e_id.tolist()) for batch in batches]

    loader, threaded, other = (
        LOADERS[name](data, batch_size=7, shuffle=True, seed=seed, num_workers=workers)
        for seed, workers in ((1, 0), (1, 3), (2, 0))
    )
    first = contents(loader)
    assert first == contents(threaded)
    assert first != contents(other) and first != contents(loader)


@pytest.mark.parametrize("name", LOADERS)
def test_a_graph_with_no_edges(name):
    data = Data(x=torch.ones(3, 1), edge_index=torch.empty(2, 0, dtype=torch.long))
    options = {"edge_label_index": torch.tensor([[0, 1], [1, 2]])} if name == "link" else {}
    (batch,) = LOADERS[name](data, batch_size=3, **options)
    assert [(view.num_destinations, view.num_edges) for view in batch.layers(2)] == [(3, 0)] * 2


@pytest.mark.parametrize("name", LOADERS)
def test_a_batch_allocates_nothing_of_the_graphs_size(name):
    nodes = 100_000
    ring = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
    # Only LADIES and clusters must read all of a vertex's edges.
    hub = [torch.stack([torch.arange(nodes), torch.zeros(nodes).long()])] if name in ("link", "ego") else []
    loader = LOADERS[name](Data(edge_index=torch.cat([ring, *hub], 1), num_nodes=nodes), batch_size=2, seed=0)
    next(iter(loader))
    batches = iter(loader)
    tracemalloc.start()
    batch = next(batches)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < nodes and (not hub or 0 in batch.n_id)


@pytest.mark.parametrize("name", ["cluster", "ladies", "ego"])
def test_bad_input_is_named(name):
    with pytest.raises(IndexError, match="input_nodes holds 60"):
        LOADERS[name](untidy_graph(), input_nodes=torch.tensor([60]))
    data = HeteroData(a={"num_nodes": 2}, a__to__a={"edge_index": torch.tensor([[0], [1]])})
    with pytest.raises(TypeError, match="not a HeteroData"):
        LOADERS[name](data)
