import pytest
import scipy.stats
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import RandomLinkSplit

from fanin import LinkNeighborLoader, NeighborLoader
from tests.sampling.samplers import LAYERS, in_pyg, on_views, stack, untidy_graph


def pairs_of(edge_index):
    return list(map(tuple, edge_index.T.tolist()))


def others(data, pairs):
    """A mask of the edges that join none of the pairs, either way round."""
    targets = {*pairs_of(pairs), *pairs_of(pairs.flip(0))}
    return torch.tensor([edge not in targets for edge in pairs_of(data.edge_index)])


@pytest.fixture
def shop():
    random, data = torch.Generator().manual_seed(0), HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = 8, 20
    buys = (torch.rand(8, 20, generator=random) < 0.3).nonzero().T
    for name in ("buys", "views"):
        data["user", name, "item"].edge_index = buys
        data["item", f"rev_{name}", "user"].edge_index = buys.flip(0)
    return data


@pytest.mark.parametrize(("layer", "weighted"), [*((layer, False) for layer in LAYERS), (GCNConv, True)])
@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"subgraph_type": "induced"}], ids=str)
def test_all_neighbours_give_the_values_of_the_graph_without_the_targets(layer, weighted, options):
    data, convs = untidy_graph(), stack(layer)
    targets = data.edge_index[:, [0, 1, 2, 50, 99, -1, -20]]
    (batch,) = LinkNeighborLoader(data, [-1, -1], targets, batch_size=7, **options)
    assert torch.equal(batch.n_id[batch.edge_label_index], targets)
    kept = others(data, targets)
    expected = in_pyg(convs, data.x, data.edge_index[:, kept], *[data.edge_weight[kept]] * weighted)
    found = on_views(convs, batch, *[batch.edge_weight] * weighted)
    torch.testing.assert_close(found[batch.edge_label_index], expected[targets])


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weight_attr", [None, "edge_weight"])
@pytest.mark.parametrize("seed", range(3))
def test_draws_are_those_from_a_graph_built_without_the_targets(replace, weight_attr, seed):
    data = untidy_graph(seed=seed)
    data.edge_weight[::7] = 0
    options = {"replace": replace, "weight_attr": weight_attr, "seed": seed, "batch_size": 60}
    targets = data.edge_index[:, ::9]
    (batch,) = LinkNeighborLoader(data, [3, 2], targets, **options)
    kept = others(data, targets)
    smaller = Data(edge_index=data.edge_index[:, kept], edge_weight=data.edge_weight[kept], num_nodes=60)
    (expected,) = NeighborLoader(smaller, [3, 2], targets.unique(), **options)
    assert torch.equal(batch.n_id, expected.n_id)
    assert torch.equal(batch.e_id, kept.nonzero().flatten()[expected.e_id])


def test_targets_stay_on_request():
    data = untidy_graph()
    batch = next(iter(LinkNeighborLoader(data, [-1], batch_size=4, exclude_targets=False)))
    assert {0, 1, 2, 3} <= set(batch.e_id.tolist())


def test_binary_negatives_are_uniform_over_the_pairs_that_are_not_edges():
    data = Data(edge_index=torch.tensor([[0, 0, 1, 3], [1, 2, 2, 0]]), num_nodes=4)
    (batch,) = LinkNeighborLoader(data, [1], neg_sampling_ratio=600.1, batch_size=4, seed=0)
    assert batch.edge_label.tolist() == [1] * 4 + [0] * 2401
    sources, destinations = batch.n_id[batch.edge_label_index[:, 4:]]
    counts = (4 * sources + destinations).bincount(minlength=16)
    assert counts.eq(0).nonzero().flatten().tolist() == [1, 2, 6, 12]
    assert scipy.stats.chisquare(counts[counts > 0]).pvalue > 0.001


def test_triplets_keep_their_source_and_follow_the_weights():
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=4)
    settings = {"mode": "triplet", "amount": 900, "dst_weight": torch.tensor([0.0, 5, 1, 2])}
    (batch,) = LinkNeighborLoader(data, [1], neg_sampling=settings, batch_size=2, seed=0)
    assert torch.equal(batch.n_id[torch.stack([batch.src_index, batch.dst_pos_index])], data.edge_index)
    first, second = (row.bincount(minlength=4) for row in batch.n_id[batch.dst_neg_index])
    assert first[0] == first[1] == second[0] == second[2] == 0
    assert scipy.stats.chisquare(first[2:], [300, 600]).pvalue > 0.001
    assert "edge_label_index" not in batch


def test_a_complete_graph_still_gets_its_negatives():
    data = Data(edge_index=torch.ones(2, 2).nonzero().T, num_nodes=2)
    (batch,) = LinkNeighborLoader(data, [1], neg_sampling="triplet", batch_size=4)
    assert batch.dst_neg_index.shape == (4,)


def test_classes_are_raised_above_the_negatives():
    data, labels = untidy_graph(), torch.tensor([2, 0, 1])
    (batch,) = LinkNeighborLoader(
        data, [1], data.edge_index[:, :3], labels, neg_sampling="binary", batch_size=3
    )
    assert batch.edge_label.tolist() == [3, 1, 2, 0, 0, 0]


def test_the_output_of_random_link_split():
    train, _, _ = RandomLinkSplit()(untidy_graph())
    for batch in LinkNeighborLoader(train, [2], train.edge_label_index, train.edge_label, batch_size=200):
        assert torch.equal(batch.n_id[batch.edge_label_index], train.edge_label_index[:, batch.input_id])
        assert torch.equal(batch.edge_label, train.edge_label[batch.input_id])


@pytest.mark.parametrize(
    ("strategy", "fanout", "expected"), [("uniform", -1, [0, 1, 2]), ("last", 2, [1, 2])]
)
def test_a_pairs_past_stays_and_its_present_and_future_go(strategy, fanout, expected):
    edge_index, time = torch.tensor([[2, 0, 3, 0, 2], [1, 1, 1, 1, 1]]), torch.tensor([1, 2, 3, 4, 5])
    data = Data(edge_index=edge_index, edge_time=time, num_nodes=4)
    options = {"time_attr": "edge_time", "temporal_strategy": strategy}
    (batch,) = LinkNeighborLoader(data, [fanout], edge_index[:, 3:4], None, time[3:4], **options)
    assert sorted(batch.e_id.tolist()) == expected


def test_negatives_are_no_younger_than_their_pair():
    data = untidy_graph()
    data.time, times = torch.arange(60).flip(0), torch.tensor([10, 30])
    options = {"time_attr": "time", "neg_sampling_ratio": 40, "batch_size": 2, "seed": 0}
    (batch,) = LinkNeighborLoader(data, [2], torch.tensor([[55, 40], [56, 41]]), None, times, **options)
    assert torch.equal(batch.edge_label_time, times.repeat(41))
    assert (batch.time <= times[batch.batch]).all() and batch.time.max() > 20
    assert torch.equal(batch.batch[batch.edge_label_index], torch.arange(82).expand(2, -1) % 2)


@pytest.mark.parametrize("disjoint", [False, True])
def test_a_type_and_its_mirror_lose_the_targets_and_other_types_do_not(shop, disjoint):
    buys = ("user", "buys", "item")
    loader = LinkNeighborLoader(shop, [-1], buys, neg_sampling="binary", disjoint=disjoint, batch_size=9)
    for batch in loader:
        users, items = batch[buys].edge_label_index
        pairs, targets = (
            torch.stack([batch["user"].n_id[users], batch["item"].n_id[items]]),
            batch[buys].input_id,
        )
        assert torch.equal(pairs[:, : len(targets)], shop[buys].edge_index[:, targets])
        assert not {*pairs_of(pairs[:, len(targets) :])} & {*pairs_of(shop[buys].edge_index)}
        for name in ("buys", "rev_buys", "views", "rev_views"):
            assert torch.isin(targets, batch[name].e_id).tolist() == ["views" in name] * len(targets)
        assert batch.layers(1)[0][buys].num_destinations == items.max() + 1


def test_an_unclear_mirror_must_be_named(shop):
    for old, new in (("rev_buys", "sold_to"), ("rev_views", "shown_to")):
        shop["item", new, "user"].edge_index = shop[old].edge_index
        del shop["item", old, "user"]
    with pytest.raises(ValueError, match="say which in rev_edge_types"):
        LinkNeighborLoader(shop, [-1], "buys")
    batch = next(iter(LinkNeighborLoader(shop, [-1], "buys", rev_edge_types=[("item", "sold_to", "user")])))
    assert 0 not in batch["sold_to"].e_id and 0 in batch["shown_to"].e_id


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_label_index": torch.tensor([[0], [60]])}, "edge_label_index holds 60"),
        ({"edge_label_index": torch.zeros(3, 2).long()}, r"shape \(2, pairs\)"),
        ({"edge_label": torch.ones(2)}, r"edge_label has shape \(2,\)"),
        ({"time_attr": "time"}, "must be given together"),
        ({"neg_sampling": {"mode": "binary", "src_weight": -torch.ones(60)}}, "src_weight must be finite"),
        ({"neg_sampling": {"mode": "binary", "dst_weight": torch.ones(6)}}, "dst_weight has shape"),
        (
            {"edge_label_index": [[0], [1]], "edge_label": [1], "neg_sampling": "triplet"},
            "take no edge_label",
        ),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((ValueError, IndexError), match=message):
        LinkNeighborLoader(untidy_graph(), [2], **options)


@pytest.mark.parametrize(
    "given", [None, "sells", (("user", "sells", "item"), [[0], [0]]), torch.zeros(2, 2).long()]
)
def test_a_heterogeneous_graph_needs_one_of_its_edge_types(shop, given):
    with pytest.raises(ValueError, match="edge_label_index"):
        LinkNeighborLoader(shop, [2], given)
