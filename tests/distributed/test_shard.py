"""What a shard holds and sends."""

import dataclasses
import gc
import pickle
import weakref

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import fanin
from fanin.backends.llvm import LlvmBackend, launch
from fanin.graph.exchange import Route
from fanin.graph.shard import Shard
from fanin.graph.shard_part import cut
from tests.communities import near_cliques
from tests.distributed.threads import on_ranks, on_shards
from tests.reference import random_edges

EDGES, OWNERS = random_edges(40, 40, 150), torch.arange(40) % 3
GRAPH = fanin.Graph(EDGES, 40)


def global_edges(shard):
    return torch.cat([shard.nodes, shard.halo])[shard.edge_index]


@settings(max_examples=30)
@given(st.integers(0, 12), st.integers(0, 30), st.integers(1, 4), st.integers(0, 999))
def test_the_shards_hold_the_graph_once_either_way_round(nodes, edges, ranks, seed):
    edge_index = random_edges(max(nodes, 1), max(nodes, 1), edges * bool(nodes), seed)
    owners = torch.randint(ranks, (nodes,), generator=torch.Generator().manual_seed(seed))
    graph = fanin.Graph(edge_index, nodes)

    def on_rank(shard, group):
        assert shard.nodes.sort().values.equal((owners == shard.rank).nonzero().flatten())
        assert shard.for_reversed(shard.edges).equal(shard.reversed().edges)
        for whole, part in ((graph, shard), (graph.reversed(), shard.reversed())):
            sources, destinations = whole.edge_index
            assert part.edges.equal((owners[destinations] == part.rank).nonzero().flatten())
            assert global_edges(part).equal(whole.edge_index[:, part.edges])
            needed = sources[part.edges]
            assert part.halo.sort().values.equal(needed[owners[needed] != part.rank].unique())
            assert part.with_halo(part.nodes).equal(torch.cat([part.nodes, part.halo]))
            assert part.in_degree.equal(whole.in_degree[part.nodes])
            assert part.out_degree.equal(whole.out_degree[part.nodes])

    on_shards(graph, owners, ranks, on_rank)


@pytest.mark.parametrize(
    ("build", "sent"),
    [
        (lambda: pyg.GCNConv(20, 3), 3),
        (lambda: pyg.GCNConv(20, 50), 20),
        (lambda: pyg.SAGEConv(20, 3), 3),
        (lambda: pyg.SAGEConv(20, 3, "max"), 20),
        (lambda: pyg.GATConv(20, 3, heads=2), 6),
        (lambda: pyg.GATv2Conv(20, 16, heads=2), 20),
        (lambda: pyg.TransformerConv(20, 4), 8),
        (lambda: pyg.TransformerConv(20, 16), 20),
    ],
)
def test_a_layer_sends_each_halo_row_once_on_its_narrow_side(build, sent):
    layers = [fanin.accelerate(build()) for _ in range(3)]

    def on_rank(shard, group):
        out = layers[shard.rank](torch.ones(shard.num_nodes, 20, requires_grad=True), shard)
        forward = dataclasses.astuple(shard.traffic)
        out.sum().backward()
        return forward, dataclasses.astuple(shard.traffic)

    crossing = EDGES[:, OWNERS[EDGES[0]] != OWNERS[EDGES[1]]]
    halo = len({(source, int(OWNERS[destination])) for source, destination in crossing.T.tolist()})
    forward, both = torch.tensor(on_shards(GRAPH, OWNERS, 3, on_rank)).sum(0).tolist()
    assert forward == [3, halo, halo * sent * 4]
    assert both == [2 * count for count in forward]


def test_the_interior_is_computed_before_the_halo_is_waited_for(monkeypatch):
    ring = torch.stack([torch.arange(10), torch.arange(10).roll(1)])
    steps, run, wait = [], launch.threads.run, Route.wait

    def noting_wait(route):
        if route._in_flight and route.team.rank == 0:
            steps.append("wait")
        wait(route)

    def noting_run(kernel, words, *sizes):
        if len(words) > len(launch.Word) and words[launch.Word.ROWS] == 6:
            steps.append((words[launch.Word.FIRST_ROW], words[launch.Word.STOP_ROW]))
        run(kernel, words, *sizes)

    def on_rank(shard, group):
        return fanin.aggregate(shard, shard.nodes.float()).equal((shard.nodes + 1.0) % 10)

    monkeypatch.setattr(Route, "wait", noting_wait)
    monkeypatch.setattr(launch.threads, "run", noting_run)
    assert all(on_shards(fanin.Graph(ring), torch.arange(10) // 6, 2, on_rank))
    assert steps == [(0, 5), "wait", (5, 6)]


@pytest.mark.parametrize("layer", [pyg.GCNConv(20, 50), pyg.SAGEConv(20, 20, "max"), pyg.GATv2Conv(20, 8)])
def test_a_gradient_of_the_weights_is_computed_while_the_shares_travel(layer, monkeypatch):
    layer, shard = fanin.accelerate(layer), fanin.distributed.shard(GRAPH, "block")
    is_travelling, product = [], LlvmBackend.sum_over_rows

    def noting_product(*arguments):
        is_travelling.append(bool(shard._route._additions))
        product(*arguments)

    monkeypatch.setattr(LlvmBackend, "sum_over_rows", noting_product)
    layer(torch.ones(40, 20, requires_grad=True), shard).sum().backward()
    assert any(is_travelling)
    assert not shard._route._additions


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64, torch.int16])
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_forward_pass_has_the_bits_of_one_process(dtype, reduce):
    x = (100 * torch.randn(40, 3, generator=torch.Generator().manual_seed(0))).to(dtype)
    x.requires_grad_(x.is_floating_point())
    expected = fanin.aggregate(GRAPH, x, reduce)
    gradient = torch.autograd.grad(expected.sum(), x)[0] if x.requires_grad else None

    def on_rank(shard, group):
        own = x.detach()[shard.nodes].requires_grad_(x.requires_grad)
        out = fanin.aggregate(shard, own, reduce)
        assert out.equal(expected[shard.nodes])
        if gradient is not None:
            assert_close(torch.autograd.grad(out.sum(), own)[0], gradient[shard.nodes])

    on_shards(GRAPH, OWNERS, 3, on_rank)


@pytest.mark.parametrize("layer", [pyg.GCNConv(3, 3), pyg.GATv2Conv(3, 3), pyg.SAGEConv(3, 3, "max")])
def test_a_step_lets_go_of_its_tensors_without_a_garbage_collection(layer):
    layer, shard = fanin.accelerate(layer), fanin.distributed.shard(GRAPH, "block")

    def step():
        x = torch.ones(40, 3, requires_grad=True)
        layer(x, shard).sum().backward()
        return weakref.ref(x)

    step()
    gc.disable()
    try:
        assert step()() is None
    finally:
        gc.enable()


def test_the_shards_of_an_optimised_graph_are_optimised():
    graph = fanin.Graph(near_cliques(4, 30), 120).optimize(order="communities", compression="sums")
    x = torch.randn(120, 4, dtype=torch.float64)
    expected = torch.zeros_like(x).index_add(0, graph.edge_index[1], x[graph.edge_index[0]])

    def on_rank(group):
        shard = fanin.distributed.shard(graph, "block", group=group)
        assert "compression=sums" in repr(shard)
        assert_close(fanin.distributed.gather_rows(fanin.aggregate(shard, x[shard.nodes]), shard), expected)

    on_ranks(2, on_rank)


def test_a_lone_process_is_one_rank():
    shard = fanin.distributed.shard(EDGES)
    assert (shard.rank, shard.ranks, len(shard.halo)) == (0, 1, 0)
    assert global_edges(shard).equal(EDGES)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(shard)
    with pytest.raises(ValueError, match="has 39 rows, but the graph has 40"):
        fanin.aggregate(shard, torch.ones(39))


def stops_every_rank(function):
    def on_rank(group):
        with pytest.raises((ValueError, RuntimeError)) as error:
            function(group, group.rank())
        return str(error.value)

    return on_ranks(2, on_rank)


def test_ranks_that_differ_all_say_so():
    def other_graphs(group, rank):
        fanin.distributed.shard(fanin.Graph(EDGES[:, rank:], 40), "block", group=group)

    def other_widths(group, rank):
        shard = fanin.distributed.shard(GRAPH, "block", group=group)
        fanin.aggregate(shard, torch.ones(shard.num_nodes, 2 + rank))

    def other_partitions(group, rank):
        (part,) = cut(GRAPH, (torch.arange(40) + rank) % 2, 2, [rank])
        Shard.from_part(part, group)

    def unknown_method(group, rank):
        fanin.distributed.shard(GRAPH, "spectral", group=group)

    assert all("disagree" in text and "40 vertices" in text for text in stops_every_rank(other_graphs))
    assert all("disagree" in text and "float32" in text for text in stops_every_rank(other_widths))
    assert all("one partition" in text for text in stops_every_rank(other_partitions))
    assert all("spectral" in text for text in stops_every_rank(unknown_method))


@pytest.mark.parametrize("field", ["nodes", "send", "ends"])
def test_a_damaged_part_is_refused_before_any_kernel(field):
    def on_rank(group):
        (part,) = cut(GRAPH, OWNERS % 2, 2, [group.rank()])
        with pytest.raises((ValueError, IndexError)):
            Shard.from_part(dataclasses.replace(part, **{field: getattr(part, field) + 40}), group)

    on_ranks(2, on_rank)
