from collections import Counter

import pytest
import scipy.stats
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import k_hop_subgraph

from fanin.sampling import EgoLoader
from tests.sampling.samplers import LAYERS, in_pyg, induced_edges, on_views, stack, untidy_graph

SEEDS = torch.tensor([0, 30, 30, 59, 12])


@pytest.mark.parametrize("fanout", [[], [1], [2, 2], [1] * 5, [-1, -1]])
def test_each_seed_has_an_induced_network_of_its_own(fanout):
    data = untidy_graph()
    (batch,) = EgoLoader(data, fanout, SEEDS, batch_size=5, seed=0)
    assert torch.equal(batch.n_id[:5], SEEDS)
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    owners = batch.batch[batch.edge_index]
    assert torch.equal(owners[0], owners[1])
    for number, seed in enumerate(SEEDS.tolist()):
        members = batch.n_id[batch.batch == number]
        assert len(members.unique()) == len(members)
        assert sorted(batch.e_id[owners[0] == number].tolist()) == induced_edges(data, members)
        if -1 in fanout:
            assert (
                sorted(members.tolist()) == k_hop_subgraph(seed, 2, data.edge_index, num_nodes=60)[0].tolist()
            )


@pytest.mark.parametrize(("layer", "weighted"), [*((layer, False) for layer in LAYERS), (GCNConv, True)])
def test_two_layers_on_five_hops_read_two_hops_and_match_pyg_on_all(layer, weighted):
    (batch,) = EgoLoader(untidy_graph(), [2] * 5, SEEDS, batch_size=5, seed=0)
    convs, weights = stack(layer), [batch.edge_weight] if weighted else []
    near = k_hop_subgraph(torch.arange(5), 2, batch.edge_index, num_nodes=batch.num_nodes)[0]
    assert batch.layers(2)[0].num_sources == len(near) < batch.num_nodes
    expected = in_pyg(convs, batch.x, batch.edge_index, *weights)[:5]
    torch.testing.assert_close(on_views(convs, batch, *weights), expected)


def test_repeats_of_a_seed_draw_uniformly_and_apart():
    data = Data(edge_index=torch.tensor([[1, 2, 3, 4], [0, 0, 0, 0]]), num_nodes=5)
    (batch,) = EgoLoader(data, [2], torch.zeros(1200).long(), batch_size=1200, seed=0)
    members = torch.zeros(1200).long().index_add_(0, batch.batch, 1 << batch.n_id)
    counts = Counter(members.tolist())
    assert len(counts) == 6 and scipy.stats.chisquare(list(counts.values())).pvalue > 0.001


def test_an_edge_of_weight_zero_is_in_no_network():
    data = untidy_graph()
    data.edge_weight[::2] = 0
    (batch,) = EgoLoader(data, [2, 2], SEEDS, weight_attr="edge_weight", batch_size=5, seed=0)
    assert len(batch.edge_weight) and batch.edge_weight.all()
