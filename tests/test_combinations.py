"""Features used together give the result of plain PyG, or are refused with the reason."""

import contextlib
import copy
import importlib.util

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data, HeteroData

import fanin
from fanin.sampling import ClusterLoader, run_trimmed
from tests.communities import awkward_edges
from tests.distributed.threads import on_shards
from tests.nn import users
from tests.nn.checks import WIDTH, normal
from tests.reference import random_edges

EDGES, NODES = awkward_edges(), 70
GRAPH, X = fanin.Graph(EDGES, NODES), normal(NODES, WIDTH)
SEEDS = torch.tensor([5, 69, 0, 33])


def optimised(graph):
    return graph.optimize(order="communities", compression="sums")


def on_two_shards(model, x, call=lambda model, x, shard: model(x, shard)):
    """The whole result, and the gradient of its sum of squares."""
    models = [model, copy.deepcopy(model)]

    def on_rank(shard, group):
        own = x[shard.nodes].requires_grad_()
        out = call(models[shard.rank], own, shard)
        gradient = torch.autograd.grad(out.square().sum(), own)[0] if out.requires_grad else own
        return [fanin.distributed.gather_rows(rows, shard) for rows in (out, gradient)]

    return on_shards(GRAPH, torch.arange(NODES) % 2, 2, on_rank)[0]


def in_one_process(model, x, edges=EDGES):
    x = x.clone().requires_grad_()
    out = model(x, edges)
    return [out.detach(), torch.autograd.grad(out.square().sum(), x)[0]]


@pytest.mark.parametrize("kind", ["plain", "optimised", "saved", "shards", "optimised shards"])
def test_a_users_layer_on_each_kind_of_whole_graph(kind, tmp_path):
    ours, theirs = users.twins(users.Model)
    optimised(GRAPH).save(tmp_path / "graph")
    found = {
        "plain": lambda: in_one_process(ours, X, GRAPH),
        "optimised": lambda: in_one_process(ours, X, optimised(GRAPH)),
        "saved": lambda: in_one_process(ours, X, fanin.Graph.load(tmp_path / "graph")),
        "shards": lambda: on_two_shards(ours, X),
        "optimised shards": lambda: on_two_shards(
            ours, X, lambda model, x, shard: model(x, optimised(shard))
        ),
    }[kind]()
    assert_close(found, in_one_process(theirs, X))


def test_a_users_layer_on_samples():
    ours, theirs = users.twins(users.Model)
    expected, data = theirs(X, EDGES), Data(X, EDGES)
    (batch,) = fanin.NeighborLoader(data, [-1, -1], SEEDS, batch_size=4)
    first, second = batch.layers(2)
    assert_close(ours.own(ours.stock(batch.x, first).tanh(), second), expected[SEEDS])
    (whole,) = ClusterLoader(data, num_parts=2, batch_size=2)
    assert_close(ours(whole.x, whole.edge_index), expected[whole.n_id])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("way", ["cast", "autocast"])
def test_sampled_and_heterogeneous_in_half_precision(dtype, way):
    torch.manual_seed(0)
    data = HeteroData(paper={"x": torch.randn(30, 8)}, author={"x": torch.randn(20, 8)})
    data["author", "writes", "paper"].edge_index = writes = random_edges(20, 30, 90)
    data["paper", "by", "author"].edge_index = writes.flip(0)
    model = pyg.to_hetero(pyg.GraphSAGE(8, 16, 2, 4), data.metadata())
    expected = model(data.x_dict, data.edge_index_dict)["paper"]
    gradients = torch.autograd.grad(expected.sum(), list(model.parameters()), materialize_grads=True)
    if way == "cast":
        model, data = model.to(dtype), data.apply(lambda x: x.to(dtype), "x")
    (batch,) = fanin.NeighborLoader(data, [-1, -1], "paper", batch_size=30)
    with torch.autocast("cpu", dtype, enabled=way == "autocast"):
        out = run_trimmed(model, batch)["paper"]
    found = torch.autograd.grad(out.sum(), list(model.parameters()), materialize_grads=True)
    assert out.dtype == dtype
    for got, want in zip((out, *found), (expected, *gradients), strict=True):
        assert (got.float() - want).norm() <= 0.1 * want.norm()


def checkpointed(model, x, shard):
    return checkpoint(model, x, shard, use_reentrant=False)


def on_triton(model, x, shard):
    with fanin.use_backend("triton"):
        return model(x, shard)


@pytest.mark.parametrize("call", [checkpointed, on_triton])
def test_shards_with_other_features(call):
    if call is on_triton and not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")
    ours, theirs = users.twins(pyg.GCNConv, WIDTH, 3)
    if call is on_triton:  # its interpreter serves one thread
        found = on_shards(
            GRAPH, [0] * NODES, 1, lambda shard, _: in_one_process(lambda x, _: call(ours, x, shard), X)
        )[0]
    else:
        found = on_two_shards(ours, X, call)
    assert_close(found, in_one_process(theirs, X))


@pytest.mark.parametrize("layer", [pyg.GCNConv, pyg.GATv2Conv, pyg.TAGConv])
@pytest.mark.parametrize("mode", ["inference", "autocast", "bfloat16"])
def test_shards_in_other_modes(layer, mode):
    ours, theirs = (model.float() for model in users.twins(layer, WIDTH, 4))
    expected, x = theirs(X.float(), EDGES), X.float()
    if mode == "bfloat16":
        ours, x = ours.bfloat16(), x.bfloat16()

    def call(model, x, shard):
        modes = {"inference": torch.inference_mode(), "autocast": torch.autocast("cpu")}
        with modes.get(mode, contextlib.nullcontext()):
            return model(x, shard)

    out, gradient = on_two_shards(ours, x, call)
    assert (out.float() - expected).norm() <= (1e-5 if mode == "inference" else 0.03) * expected.norm()
    assert gradient.isfinite().all()


def test_a_shard_is_explained():
    def on_rank(shard, group):
        report = fanin.explain(users.Model().double(), X[shard.nodes], shard)
        return [(layer.status, layer.edges) for layer in report.layers]

    assert on_shards(GRAPH, [0] * NODES, 1, on_rank) == [[("fused", GRAPH.num_edges)] * 2]


def test_a_shard_cannot_be_sampled_or_sharded_again():
    shard = fanin.distributed.shard(GRAPH, "block")
    with pytest.raises(TypeError, match="whole graph"):
        fanin.distributed.shard(shard)
    with pytest.raises((TypeError, ValueError), match=r"[Ss]hard"):
        fanin.NeighborLoader(Data(X, shard), [2])
