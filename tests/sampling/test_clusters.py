from collections import Counter

import pytest
import scipy.stats
import torch
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from fanin.sampling import ClusterLoader
from tests.sampling.samplers import in_pyg, induced_edges, on_views, stack, untidy_graph


@pytest.mark.parametrize("seeds", [None, torch.arange(59, 0, -4)])
def test_an_epoch_is_whole_parts_with_all_their_edges_and_each_seed_once(seeds):
    data, seen = untidy_graph(), []
    loader = ClusterLoader(data, 7, seeds, batch_size=2, shuffle=True, seed=0)
    seeds = torch.arange(60) if seeds is None else seeds
    for batch in loader:
        parts = loader.parts[batch.n_id].unique()
        assert 1 <= len(parts) <= 2
        assert sorted(batch.n_id.tolist()) == torch.isin(loader.parts, parts).nonzero().flatten().tolist()
        assert sorted(batch.e_id.tolist()) == induced_edges(data, batch.n_id)
        assert torch.equal(seeds[batch.input_id], batch.n_id[: batch.batch_size])
        seen += batch.n_id[: batch.batch_size].tolist()
    assert sorted(seen) == sorted(seeds.tolist())


@pytest.mark.parametrize("layer", [SAGEConv, GATConv])
@pytest.mark.parametrize("seeds", [None, torch.tensor([5, 40, 59])])
def test_views_give_what_pyg_does_on_the_subgraph(layer, seeds):
    convs = stack(layer, 3)
    for batch in ClusterLoader(untidy_graph(), 4, seeds, batch_size=2):
        expected = in_pyg(convs, batch.x, batch.edge_index)[: batch.batch_size]
        torch.testing.assert_close(on_views(convs, batch), expected)


def test_all_parts_together_give_the_whole_graphs_gcn():
    data, convs = untidy_graph(), stack(GCNConv)
    (batch,) = ClusterLoader(data, 4, batch_size=4)
    torch.testing.assert_close(on_views(convs, batch), in_pyg(convs, data.x, data.edge_index)[batch.n_id])


def test_every_pair_of_parts_is_as_likely_to_meet():
    loader = ClusterLoader(untidy_graph(), 5, batch_size=2, shuffle=True, drop_last=True, seed=0)
    met = Counter(tuple(loader.parts[batch.n_id].unique().tolist()) for _ in range(150) for batch in loader)
    assert len(met) == 10 and scipy.stats.chisquare(list(met.values())).pvalue > 0.001


def test_no_batch_lacks_a_seed():
    assert [batch.batch_size for batch in ClusterLoader(untidy_graph(), 6, torch.tensor([7]))] == [1]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="num_parts must be at least 1"):
        ClusterLoader(untidy_graph(), 0)
    with pytest.raises(ValueError, match="repeats a vertex"):
        ClusterLoader(untidy_graph(), 2, torch.tensor([1, 1]))
