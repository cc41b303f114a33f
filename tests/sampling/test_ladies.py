import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv

import fanin
from fanin.sampling import LadiesLoader
from fanin.sampling.ladies import draw_with_chances, inclusion_chances
from tests.sampling.samplers import LAYERS, in_pyg, on_views, stack, untidy_graph

SEEDS = torch.tensor([3, 20, 3, 59, 41])


@given(st.lists(st.floats(1e-6, 1e3), max_size=30), st.integers(1, 12))
def test_chances_match_repeated_capping_and_give_that_many_vertices(importance, size):
    importance = np.array(importance)
    expected, free = np.ones(len(importance)), np.full(len(importance), len(importance) > size)
    while free.any():
        expected[free] = importance[free] / importance[free].sum() * (size - (~free).sum())
        if expected.max() <= 1:
            break
        free &= expected < 1
        expected = np.minimum(expected, 1)
    chances = inclusion_chances(importance, size)
    np.testing.assert_allclose(chances, expected, rtol=1e-6)
    assert len(draw_with_chances(chances, np.random.default_rng(0))) == min(size, len(importance))


def test_vertices_are_chosen_by_the_squared_length_of_their_column():
    random = torch.Generator().manual_seed(0)
    matrix = (torch.rand(16, 16, generator=random) < 0.3).double().fill_diagonal_(0)
    degree = matrix.sum(1) + 1
    importance = (matrix / degree.outer(degree).sqrt())[:4, 4:].square().sum(0)
    expected = 3 * importance / importance.sum()
    assert expected.max() < 1
    data = Data(edge_index=matrix.nonzero().T.flip(0), num_nodes=16)
    loader = LadiesLoader(data, [3], torch.arange(4).repeat(1000), batch_size=4, seed=0)
    seen = torch.cat([batch.n_id[4:] for batch in loader]).bincount(minlength=16)[4:] / 1000
    assert ((seen - expected).abs() <= 4 * (expected * (1 - expected) / 1000).sqrt()).all()


def test_gcn_and_scaled_sums_are_unbiased():
    data, conv, draws = untidy_graph(), stack(GCNConv, 1)[0], 600
    fast, results = fanin.nn.GCNConv(3, 3).double(), []
    fast.load_state_dict(conv.state_dict())
    with torch.no_grad():
        for batch in LadiesLoader(data, [6], SEEDS.repeat(draws), batch_size=5, seed=0):
            (view,) = batch.layers(1)
            total = fanin.aggregate(view, batch.x, "sum", batch.edge_scale.double())
            results.append(torch.cat([fast(batch.x, view), total], 1))
        sources, destinations = data.edge_index
        total = torch.zeros_like(data.x).index_add_(0, destinations, data.x[sources])
        expected = torch.cat([conv(data.x, data.edge_index), total], 1)[SEEDS]
    results = torch.stack(results)
    assert results.std(0)[0].min() > 0.05
    assert ((results.mean(0) - expected).abs() <= 4 * results.std(0) / draws**0.5 + 1e-6).all()


def test_a_second_hop_is_unbiased_for_the_rows_that_it_serves():
    data, errors = untidy_graph(), []
    for batch in LadiesLoader(data, [4, 4], SEEDS.repeat(500), batch_size=5, seed=0):
        assert batch.num_sampled_nodes == [5, 4, 4]
        estimate = batch.edge_index[1].bincount(batch.edge_scale, minlength=9)[5:9]
        errors.append((estimate - data.edge_index[1].bincount(minlength=60)[batch.n_id[5:9]]).sum())
    errors = torch.stack(errors)
    assert errors.std() > 1 and errors.mean().abs() < 4 * errors.std() / 500**0.5


@pytest.mark.parametrize("layer", LAYERS)
def test_room_for_all_gives_the_whole_graphs_values(layer):
    data, convs = untidy_graph(), stack(layer, 3)
    (batch,) = LadiesLoader(data, [60] * 3, SEEDS, batch_size=5)
    torch.testing.assert_close(on_views(convs, batch), in_pyg(convs, data.x, data.edge_index)[SEEDS])


def test_bad_sizes_are_named():
    with pytest.raises(ValueError, match="num_nodes must be at least 1"):
        LadiesLoader(untidy_graph(), [4, 0])
    with pytest.raises(TypeError, match="a number for each hop"):
        LadiesLoader(untidy_graph(), 4)
