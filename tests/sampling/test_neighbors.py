"""What the sampler draws, against counting and against the definition of a batch."""

import itertools
from collections import Counter

import numpy as np
import pytest
import scipy.sparse.csgraph
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.utils import k_hop_subgraph, to_scipy_sparse_matrix

from fanin.sampling import NeighborSampler, Whole, from_hops, from_subgraph
from tests.sampling.examples import SEEDS, one_batch, random_graph, star, typed_graph


def draws(data, fanout, repeats, **options):
    """A row of edge ids for each of many independent draws at vertex 0."""
    return one_batch(data, [fanout], [0] * repeats, disjoint=True, **options).e_id.view(repeats, -1)


def assert_distributed(counts, chances):
    expected = np.array(chances) / sum(chances) * sum(counts)
    assert scipy.stats.chisquare(counts, expected).pvalue > 1e-3


def pairs(edge_index):
    return Counter(map(tuple, edge_index.T.tolist()))


def test_each_pair_of_four_neighbours_is_equally_likely():
    counts = Counter(map(tuple, draws(star(4), 2, 6000).sort().values.tolist()))
    assert sorted(counts) == list(itertools.combinations(range(4), 2))
    assert_distributed(list(counts.values()), [1] * 6)


@pytest.mark.parametrize(("degree", "fanout"), [(64, 10), (65, 10), (100, 60), (40_000, 2), (40_000, 1000)])
def test_draws_are_uniform_and_distinct_at_any_degree(degree, fanout):
    edges = draws(star(degree), fanout, 400_000 // fanout)
    assert edges.shape[1] == fanout and (edges.sort().values.diff() > 0).all()
    assert_distributed(edges.flatten().bincount(minlength=degree).numpy(), [1] * degree)


def test_draws_with_replacement_are_independent():
    edges = draws(star(3), 4, 8000, replace=True)
    assert_distributed((edges * 3 ** torch.arange(4)).sum(1).bincount().numpy(), [1] * 81)


def test_batches_and_vertices_draw_independently():
    edge_index = torch.cartesian_prod(torch.arange(2, 5), torch.arange(2)).T
    sampler, random = (
        NeighborSampler(Whole(Data(edge_index=edge_index, num_nodes=5)), [1]),
        np.random.default_rng(0),
    )
    counts = Counter(tuple(sampler.sample({None: torch.arange(2)}, random).e_id.tolist()) for _ in range(400))
    assert_distributed(list(counts.values()), [1] * 9)


@pytest.mark.parametrize("weights", [[1.0, 2, 0, 3, 4], [1e30, 1, 0, 2, 3]])
def test_weighted_draws_follow_one_another_without_replacement(weights):
    counts = Counter(map(tuple, draws(star(5, w=torch.tensor(weights)), 2, 6000, weight_attr="w").tolist()))
    chances = Counter()
    for first, second in itertools.permutations(range(5), 2):
        rest = sum(weight for edge, weight in enumerate(weights) if edge != first)
        chances[min(first, second), max(first, second)] += (
            weights[first] / sum(weights) * weights[second] / rest
        )
    likely = [pair for pair, chance in chances.items() if chance > 1e-9]
    assert set(counts) == set(likely)
    assert_distributed([counts[pair] for pair in likely], [chances[pair] for pair in likely])


def test_weighted_draws_with_replacement_are_in_proportion():
    counts = (
        draws(star(4, w=torch.tensor([1, 0, 2, 5])), 3, 3000, weight_attr="w", replace=True)
        .flatten()
        .bincount()
    )
    assert counts[1] == 0
    assert_distributed(counts[[0, 2, 3]].numpy(), [1, 2, 5])


def test_an_edge_of_weight_zero_is_never_taken():
    batch = one_batch(star(3, w=torch.tensor([0.0, 1, 0])), [2], [0], weight_attr="w")
    assert batch.e_id.tolist() == [1] and batch.n_id.tolist() == [0, 2]


def test_an_isolated_seed_gets_no_edges_even_with_replacement():
    batch = one_batch(star(3), [2, 2], [1], replace=True)
    assert batch.n_id.tolist() == [1] and batch.edge_index.shape == (2, 0)


def test_repeated_seeds_keep_their_rows():
    batch = one_batch(random_graph(), [2], [2, 2, 0])
    assert batch.n_id[:3].tolist() == [2, 2, 0] and batch.layers(1)[0].num_destinations == 3


@given(
    edges=st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=50),
    seeds=st.lists(st.integers(0, 11), min_size=1, max_size=4),
    fanouts=st.lists(st.integers(-1, 3), max_size=3),
    disjoint=st.booleans(),
)
def test_a_batch_is_a_breadth_first_sample(edges, seeds, fanouts, disjoint):
    data = Data(edge_index=torch.tensor(edges, dtype=torch.int64).view(-1, 2).T, num_nodes=12)
    batch = one_batch(data, fanouts, seeds, disjoint=disjoint)
    sources, destinations = batch.edge_index
    assert batch.n_id[: len(seeds)].tolist() == seeds
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert len(set(zip(destinations.tolist(), batch.e_id.tolist(), strict=True))) == batch.num_edges

    hop = torch.repeat_interleave(torch.tensor(batch.num_sampled_nodes))
    assert hop.tolist() == distances(batch)
    assert hop[destinations].bincount(minlength=len(fanouts)).tolist() == batch.num_sampled_edges
    wanted = torch.tensor([50 if fanout < 0 else fanout for fanout in fanouts] + [0])[hop]
    degrees = data.edge_index[1].bincount(minlength=12)[batch.n_id]
    assert torch.equal(destinations, torch.repeat_interleave(torch.minimum(wanted, degrees)))

    trees = batch.batch if disjoint else torch.zeros_like(hop)
    names = list(zip(trees.tolist(), batch.n_id.tolist(), strict=True))
    assert torch.equal(trees[sources], trees[destinations])
    assert len(set(names)) == len(set(names[: len(seeds)])) + len(names) - len(seeds)


def distances(batch):
    matrix = to_scipy_sparse_matrix(batch.edge_index.flip(0), num_nodes=batch.num_nodes)
    seeds = range(batch.batch_size)
    return scipy.sparse.csgraph.dijkstra(
        matrix.tocsr(), indices=seeds, unweighted=True, min_only=True
    ).tolist()


def test_an_induced_batch_has_every_edge_among_its_vertices():
    data, seeds = random_graph(edges=400), SEEDS.unique()
    batch = one_batch(data, [2, 2], seeds, subgraph_type="induced")
    inside = torch.isin(data.edge_index, batch.n_id).all(0).nonzero().flatten()
    assert torch.equal(batch.e_id.sort().values, inside)
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.repeat_interleave(torch.tensor(batch.num_sampled_nodes)).tolist() == distances(batch)


def test_a_bidirectional_batch_has_each_drawn_edge_both_ways_once():
    data, seeds = random_graph(edges=400), SEEDS.unique()
    drawn, batch = (
        one_batch(data, [3, 3], seeds, subgraph_type=kind) for kind in ("directional", "bidirectional")
    )
    edges = drawn.n_id[drawn.edge_index]
    assert pairs(batch.n_id[batch.edge_index]) == Counter({*pairs(edges), *pairs(edges.flip(0))})
    assert torch.equal(
        batch.n_id[batch.edge_index].sort(0).values, data.edge_index[:, batch.e_id].sort(0).values
    )
    assert torch.repeat_interleave(torch.tensor(batch.num_sampled_nodes)).tolist() == distances(batch)


@pytest.mark.parametrize("on_edges", [False, True])
@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_a_seed_sees_all_of_its_past_and_none_of_its_future(on_edges, dtype):
    data, limits = random_graph(edges=300), torch.tensor([2, 5, 9, 0, 7])
    data.time = (torch.arange(300 if on_edges else 60) * 7 % 10).to(dtype)
    batch = one_batch(data, [-1, -1], input_time=limits, time_attr="time")
    times = data.time if on_edges else data.time[data.edge_index[0]]
    for tree, (seed, limit) in enumerate(zip(SEEDS.tolist(), limits, strict=True)):
        past = (times <= limit).nonzero().flatten()
        near = k_hop_subgraph(seed, 1, data.edge_index[:, past], num_nodes=60)[0]
        expected = past[torch.isin(data.edge_index[1, past], near)]
        assert torch.equal(batch.e_id[batch.batch[batch.edge_index[1]] == tree].sort().values, expected)
    assert torch.equal(batch.seed_time, limits)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, {0, 2, 3, 4}), ({"temporal_strategy": "last"}, {0, 3}), ({"weight_attr": "w"}, {0, 3, 4})],
)
def test_times_limit_what_is_drawn(options, expected):
    data = star(5, time=torch.tensor([4, 4, 9, 1, 3, 2]) + 2**60, w=torch.tensor([1, 1, 0, 1, 1]))
    assert set(draws(data, 2, 100, time_attr="time", **options).flatten().tolist()) == expected


@pytest.mark.parametrize("subgraph_type", ["directional", "induced", "bidirectional"])
def test_each_edge_type_has_its_own_fanout(subgraph_type):
    data = typed_graph()
    fanouts = dict.fromkeys(data.edge_types, (1, 2)) | {("paper", "cites", "paper"): (0, -1)}
    batch = one_batch(data, fanouts, ("author", SEEDS), subgraph_type=subgraph_type)
    assert batch["author"].batch_size == 5 and torch.equal(batch["author"].x[:5], data["author"].x[SEEDS])
    for key in data.edge_types:
        sources, destinations = batch[key].edge_index
        found = torch.stack([batch[key[0]].n_id[sources], batch[key[2]].n_id[destinations]])
        assert torch.equal(found.sort(0).values, data[key].edge_index[:, batch[key].e_id].sort(0).values)
        if subgraph_type == "directional":
            hop = torch.repeat_interleave(torch.tensor(batch[key[2]].num_sampled_nodes))
            wanted = torch.tensor([fanout % 99 for fanout in fanouts[key]] + [0])[hop]
            degrees = data[key].edge_index[1].bincount(minlength=40)[batch[key[2]].n_id]
            assert torch.equal(destinations, torch.repeat_interleave(torch.minimum(wanted, degrees)))
    if subgraph_type == "bidirectional":
        rows = [batch[name].n_id for name in ("author", "paper")]
        forth, back = batch["writes"].edge_index, batch["rev_writes"].edge_index.flip(0)
        assert (
            len({frozenset(pairs(torch.stack([rows[0][e[0]], rows[1][e[1]]]))) for e in (forth, back)}) == 1
        )


def test_times_hold_across_types():
    data, limits = typed_graph(), torch.tensor([5, 20, 39, 0, 12])
    data["paper"].time = torch.arange(40)
    batch = one_batch(data, [-1, -1, -1], ("author", SEEDS), time_attr="time", input_time=limits)
    papers = batch["paper"]
    assert papers.num_nodes > 10 and (papers.time <= limits[papers.batch]).all()
    for (source, _, destination), (sources, destinations) in batch.edge_index_dict.items():
        assert torch.equal(batch[source].batch[sources], batch[destination].batch[destinations])


def test_the_marks_start_again_when_they_run_out():
    sampler = NeighborSampler(Whole(random_graph()), [-1, -1])
    expected = sampler.sample({None: SEEDS}, np.random.default_rng(0))
    (marks,) = sampler._idle_marks
    marks[None].base = 2**31 - 100
    for _ in range(4):
        assert torch.equal(
            sampler.sample({None: SEEDS}, np.random.default_rng(0)).edge_index, expected.edge_index
        )
    assert marks[None].base < 1000


def test_any_subgraph_becomes_a_batch():
    data = random_graph()
    batch = from_subgraph(Whole(data), torch.arange(60), 2, data.edge_index, torch.arange(150))
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert distances(batch) == sorted(distances(batch)) and torch.equal(batch.order, batch.n_id)
    with pytest.raises(ValueError, match="more than one hop"):
        from_hops(Whole(data), torch.arange(60), [20, 20, 20], data.edge_index, torch.arange(150))
    with pytest.raises(IndexError, match="n_id"):
        from_hops(Whole(data), torch.arange(60) + 1, [60], data.edge_index, torch.arange(150))
