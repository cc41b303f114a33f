"""Traced layers mean what they mean in PyG."""

import math

import pytest
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.utils import scatter, softmax

import fanin
from fanin.nn.stock import DEFINITIONS
from tests.nn import catalogue
from tests.nn.checks import (
    DESTINATIONS,
    EDGES,
    SOURCES,
    WIDTH,
    check,
    edges,
    features,
    handovers,
    matrix,
    mlp,
    no_edges,
    normal,
    pair,
    weights,
)
from tests.nn.users import Attention, EdgeNetwork, Normalised, Weighted, check_fused, statuses, twins
from tests.nn.users import fuse_small_graphs as fuse_small_graphs

X, E = features(), edges()


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("layer", [Attention, Weighted, Normalised])
def test_users_layers_are_fused(layer, flow):
    check_fused(twins(layer, flow=flow), X, E)
    check_fused(twins(layer, flow=flow), X, fanin.Graph(E, SOURCES), reference_args=(X, E))


@pytest.mark.parametrize("aggr", ["mean", "max", "min", "var", "std", "softmax", ["sum", "max"]], ids=str)
def test_aggregations(aggr):
    check_fused(twins(Weighted, aggr), X, E, weights())


def test_an_aggregation_module_without_a_rule_is_traced_through():
    check_fused(twins(lambda: Weighted(pyg.aggr.AttentionalAggregation(nn.Linear(WIDTH, 1)))), X, E)


@pytest.mark.parametrize("aggr", ["median", "mul"])
def test_an_aggregation_that_cannot_be_fused_runs_in_torch(aggr):
    models = twins(Weighted, aggr)
    check(models, X, E.unique(dim=1))
    assert statuses(models[0], X, E) == {"partly fused"}


@pytest.mark.parametrize("name", [name for name in catalogue.CASES if getattr(pyg, name) in DEFINITIONS])
def test_a_subclass_of_a_stock_layer_is_traced(name):
    def build():
        layer, _ = catalogue.built(name)
        layer.__class__ = type(f"My{name}", (type(layer),), {"update": lambda self, inputs: inputs.tanh()})
        return layer

    check_fused(twins(build), *catalogue.CASES[name][1])


def test_a_subclass_returns_its_attention_weights():
    class Mine(pyg.GATConv):
        def message(self, x_j, alpha):
            return super().message(x_j, alpha).sin()

    check_fused(twins(Mine, WIDTH, 3, heads=2), X, E, return_attention_weights=True)


def test_bipartite_inputs():
    bipartite, size = edges(DESTINATIONS), (SOURCES, DESTINATIONS)
    graph = fanin.Graph(bipartite, size)
    check_fused(twins(Attention), pair(), bipartite)
    check_fused(twins(Attention), pair(), graph, reference_args=(pair(), bipartite))
    check_fused(twins(Weighted), (X, None), bipartite, size=size)
    check_fused(twins(Weighted), (X, None), graph, reference_args=((X, None), bipartite, None, size))
    check_fused(twins(Weighted, flow="target_to_source"), features(DESTINATIONS), bipartite, size=size)


def test_a_bipartite_graph_with_one_feature_matrix_is_refused():
    with pytest.raises(ValueError, match="needs a pair of features"):
        fanin.accelerate(Weighted())(X, fanin.Graph(edges(DESTINATIONS), (SOURCES, DESTINATIONS)))


def test_a_graph_is_not_built_again():
    graph = fanin.Graph(E, SOURCES)
    with fanin.program.tracing.events.recording() as record:
        fanin.accelerate(Weighted())(X, graph)
    assert [event.graph for event in record] == [graph]


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
@pytest.mark.parametrize("rows", [SOURCES, DESTINATIONS])
def test_a_sparse_matrix_has_destinations_in_rows_and_weights_in_values(layout, rows):
    x = (X, features(rows))
    check_fused(twins(Weighted), x, matrix(layout, rows))
    # From a COO matrix, PyG cannot take this layer's gradient.
    check_fused(twins(Attention), x, matrix(layout, rows), reference_args=(x, matrix(rows=rows)))


def test_a_layer_that_multiplies_by_the_matrix_itself_keeps_doing_so():
    check(twins(pyg.SimpleConv), X, matrix(), handed_over=True)


def test_a_step_that_needs_the_pointers_gets_them():
    class Segmented(Weighted):
        def aggregate(self, inputs, ptr):
            return torch.segment_reduce(inputs, "sum", offsets=ptr)

    check(twins(Segmented), X, matrix(), handed_over=True)


def test_edge_index_objects():
    ordered = EdgeIndex(E, sparse_size=(SOURCES, SOURCES)).sort_by("col")[0]
    check_fused(twins(Attention), X, ordered)
    check_fused(
        twins(Weighted), (X, None), EdgeIndex(edges(DESTINATIONS), sparse_size=(SOURCES, DESTINATIONS))
    )


@pytest.mark.parametrize(
    ("options", "x", "edge_index"),
    [({}, normal(2, SOURCES, WIDTH), E), ({"decomposed_layers": 2}, X, E), ({}, X, no_edges())],
    ids=["batch of graphs", "decomposed", "no edges"],
)
def test_calls_that_go_to_pyg(options, x, edge_index):
    check(twins(Weighted, **options), x, edge_index, handed_over=True)


@pytest.mark.parametrize("x", [normal(SOURCES), normal(SOURCES, 2, 3)], ids=["vector", "heads"])
def test_other_shapes_of_rows(x):
    check_fused(twins(Weighted, node_dim=0), x, E)


@pytest.mark.parametrize("edge_count", [1, SOURCES])
@pytest.mark.parametrize("layer", [Attention, Normalised, EdgeNetwork])
def test_as_many_edges_as_vertices_or_just_one(layer, edge_count):
    check(twins(layer), X, E[:, :edge_count])


def test_integer_features_stay_exact():
    x = torch.arange(SOURCES).view(-1, 1) + (1 << 60)
    assert torch.equal(fanin.accelerate(pyg.SimpleConv("max"))(x, E), pyg.SimpleConv("max")(x, E))


@pytest.mark.parametrize("bad", [3, -1])
@pytest.mark.parametrize("row", [0, 1])
def test_an_endpoint_out_of_range_raises_pygs_error(row, bad):
    edge_index = torch.tensor([[0, 1], [1, 2]])
    edge_index[row, 0] = bad
    with pytest.raises((IndexError, RuntimeError, ValueError), match=f"{bad}"):
        fanin.accelerate(Weighted())(features(3), edge_index)


def test_an_edited_edge_index_and_changed_state_are_seen():
    models, edge_index = twins(Attention), edges()
    check(models, X, edge_index)
    edge_index.numpy()[0, :5] = 0
    for model in models:
        model.scale = 3.0
    check(models, X, edge_index)


def test_the_standard_deviation_survives_a_large_mean():
    x, edge_index = torch.tensor([[10000.0], [10001.0]]), torch.tensor([[0, 1], [0, 0]])
    assert fanin.accelerate(pyg.SimpleConv("std"))(x, edge_index)[0].item() == 0.5


def test_an_own_aggregate_with_arguments_of_its_own():
    class Mixed(pyg.MessagePassing):
        def forward(self, x, edge_index, gate):
            return self.propagate(edge_index, x=x, gate=gate)

        def aggregate(self, inputs, index, edge_index_j, gate, dim_size):
            share = softmax(gate, edge_index_j, num_nodes=dim_size)
            mean = scatter(inputs * share, index, 0, dim_size, "mean")
            return super().aggregate((inputs - mean[index]).abs(), index, None, dim_size)

    check_fused(twins(Mixed, "max"), X, E, normal(EDGES, 1))


def test_an_own_propagate():
    class Direct(pyg.MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index=edge_index, x=x)

        def propagate(self, edge_index, x):
            return torch.zeros_like(x).index_add_(0, edge_index[1], x[edge_index[0]].cos())

    check_fused(twins(Direct), X, E)


def test_what_message_stores_is_real_and_part_of_the_result():
    class Keeping(Attention):
        def message(self, x_j, k_i, k_j, index, ptr, size_i):
            self.index, self.alpha = index, softmax((k_i * k_j).sum(-1, keepdim=True), index, ptr, size_i)
            return self.alpha * x_j

    found = []
    for layer in twins(Keeping):
        loss = layer(X, E).square().sum()
        assert type(layer.alpha) is type(layer.index) is Tensor
        found.append((layer.index, layer.alpha, torch.autograd.grad(loss, layer.alpha)))
    assert_close(*found)


def test_batch_norm_over_edges_counts_each_call_once():
    models = twins(lambda: EdgeNetwork(nn.Sequential(nn.Linear(2 * WIDTH, 4), nn.BatchNorm1d(4), nn.ReLU())))
    check(models, X, E)
    assert_close(models[0].state_dict(), models[1].state_dict())


def test_an_obstacle_stops_only_its_own_layer():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: gradient * 3)

    class Custom(nn.Module):
        def forward(self, x):
            return Doubled.apply(x)

    models = twins(lambda: EdgeNetwork(nn.Sequential(mlp(2 * WIDTH, 3), Custom())))
    check(models, X, E)
    check(models, X, E)
    assert statuses(models[0], X, E) == {"not fused"}
    check_fused(twins(EdgeNetwork), X, E)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
def test_hooks_see_and_replace_values(step):
    models, seen = twins(Attention), ([], [])
    for model, outputs in zip(models, seen, strict=True):

        def hook(module, inputs, output, outputs=outputs):
            outputs.append(output)
            return output * math.e

        getattr(model, f"register_{step}_forward_hook")(hook)
    check(models, X, E)
    assert [type(output) for output in seen[0]] == [Tensor]
    assert_close(*seen)


def test_a_pre_hook_may_change_the_edges():
    models = twins(Attention)
    for model in models:
        model.register_propagate_forward_pre_hook(lambda _, inputs: (inputs[0].flip(0)[:, 2:], *inputs[1:]))
    check(models, X, E)


def test_dropout_differs_between_edges_and_repeats_with_the_seed():
    layer = fanin.accelerate(EdgeNetwork(nn.Dropout(0.5), "mean"))
    x, edge_index = torch.ones(1, 1), torch.zeros(2, 4000, dtype=torch.long)
    results = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        results.append(layer(x, edge_index))
    assert torch.equal(results[0], results[1]) and not torch.equal(results[0], results[2])
    assert_close(results[0], torch.ones(1, 2), atol=0.1, rtol=0)


def test_second_derivatives():
    layer, _ = twins(Attention, 2)
    assert torch.autograd.gradgradcheck(lambda x: layer(x, E), features(width=2).requires_grad_())


def test_an_untested_pyg_release_is_not_fused(monkeypatch):
    monkeypatch.setattr(fanin.nn.stock, "PYG_RELEASE", "9.0")
    monkeypatch.setattr(fanin.nn.acceleration, "PYG_RELEASE", "9.0")
    with pytest.warns(UserWarning, match="with 9.0 no layer is fused"):
        layer, plain = twins(Attention)
    with handovers() as reasons:
        assert torch.equal(layer(X, fanin.Graph(E, SOURCES)), plain(X, E))
    assert "tested with PyG" in reasons[0]
