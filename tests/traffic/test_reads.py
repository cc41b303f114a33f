import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fanin import Graph
from fanin.graph.partition import metis_parts
from fanin.traffic import Layout, Workload, replay
from tests.traffic.slow import slow_replay


def graph_of(edges, nodes):
    return Graph(torch.tensor(edges, dtype=torch.long).view(-1, 2).T, nodes)


def shuffled_cliques(count, size):
    inside = torch.cartesian_prod(torch.arange(size), torch.arange(size)).T
    ids = torch.randperm(count * size, generator=torch.Generator().manual_seed(0))
    return Graph(ids[torch.cat([inside + size * i for i in range(count)], 1)])


@st.composite
def edge_lists(draw):
    nodes = draw(st.integers(1, 40))
    vertex = st.integers(0, nodes - 1)
    return draw(st.lists(st.tuples(vertex, vertex | st.just(0)), min_size=nodes - 1, max_size=150)), nodes


@pytest.mark.parametrize("order", ["id", "metis"])
@pytest.mark.parametrize("cache", ["none", "lane", "shared"])
@settings(max_examples=30)
@given(
    edge_lists(),
    st.integers(1, 2),
    st.integers(2, 3),
    st.sampled_from([1, 2, 4]),
    st.none() | st.integers(1, 6),
)
def test_matches_a_slow_replay(cache, order, drawn, groups, group, each, split_above):
    edges, nodes = drawn
    graph, lanes = graph_of(edges, nodes), groups * group
    queues, sharing = (groups, group) if cache == "shared" else (lanes, 1)
    entries = 0 if cache == "none" else each * sharing
    if order == "id":
        lists = [[v for v in range(nodes) if v * queues // nodes == q] for q in range(queues)]
    else:
        turns = -(-nodes // (queues * entries)) if cache == "shared" else 1
        owner = metis_parts(graph, queues * turns).tolist()
        lists = [
            [v for part in range(q * turns, (q + 1) * turns) for v in range(nodes) if owner[v] == part]
            for q in range(queues)
        ]
    hits, steps = slow_replay(edges, lists, sharing, entries, group, split_above)

    traffic = replay(Workload.of_sum(graph, 3), Layout(lanes, cache, order, split_above, group, 12 * each))
    assert (traffic.hits, (traffic.row_steps + traffic.edge_steps).tolist()) == (hits, steps)
    assert traffic.read_bytes == 12 * (len(edges) - hits) + 4 * len(edges) + 4 * nodes
    assert traffic.written_bytes == 12 * nodes
    assert traffic.imbalance == pytest.approx(max(steps) * lanes / sum(steps))


def test_ids_with_the_same_low_bits_evict_each_other():
    graph = graph_of([(source, 0) for source in (1, 1, 5, 1, 2, 1, 2)], 6)
    traffic = replay(Workload.of_sum(graph, 1), Layout(1, "lane", group=1, cache_bytes=16))
    assert (traffic.hits, traffic.hit_rate) == (3, 3 / 7)


@pytest.mark.parametrize(("width", "entries"), [(602, 16), (500, 16), (300, 32), (200, 32), (20_000, 0)])
def test_default_caches_have_the_entries_of_the_thesis(width, entries):
    assert Layout(cache="lane").entries(4 * width) == entries
    assert Layout(cache="shared").entries(4 * width) == 64 * entries


def test_metis_finds_the_reuse_that_shuffled_ids_hide():
    work = Workload.of_sum(shuffled_cliques(64, 8), 4)
    rates = {order: replay(work, Layout(64, "lane", order)).hit_rate for order in ("random", "id", "metis")}
    assert rates["metis"] > 0.8
    assert 0 < rates["random"] < 0.1 and 0 < rates["id"] < 0.1


def test_splitting_evens_out_a_star():
    work = Workload.of_sum(graph_of([(v, 0) for v in range(6400)], 6400), 4)
    assert replay(work, Layout(64)).imbalance == pytest.approx((6400 + 100) / 200)
    assert replay(work, Layout(64, split_above=100)).imbalance == pytest.approx((201 + 64) / 202)


@pytest.mark.parametrize("order", ["random", "id", "metis"])
def test_an_empty_graph(order):
    traffic = replay(Workload.of_sum(graph_of([], 0), 4), Layout(64, "shared", order, 4))
    assert (traffic.hit_rate, traffic.read_bytes, traffic.imbalance) == (0, 0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lanes": 100}, "multiple of the 64"),
        ({"lanes": 0}, "lanes must be at least 1"),
        ({"cache": "l2"}, "cache must be one of"),
        ({"split_above": 0}, "split_above must be at least 1"),
    ],
)
def test_bad_layouts_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Layout(**options)


def test_an_optimised_graph_is_replayed_as_its_plain_edges():
    graph, layout = shuffled_cliques(64, 8), Layout(64, "lane", "id")
    optimised = graph.optimize(order="communities", compression="sums")
    assert optimised is not graph
    plain, other = (replay(Workload.of_sum(each, 4), layout) for each in (graph, optimised))
    assert (plain.hits, plain.edge_steps.tolist()) == (other.hits, other.edge_steps.tolist())
