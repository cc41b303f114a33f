"""A replayed call gives what a traced one would, whatever has changed since."""

import copy
import gc
import weakref

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close

import fanin
from fanin.compiler import Runner
from tests.reference import derivatives, random_edges

EDGES = random_edges(9, 9, 30)


def gin():
    return pyg.GINConv(nn.Sequential(nn.Linear(5, 6), nn.LeakyReLU(0.1), nn.Linear(6, 6)), train_eps=True)


def assert_same(fast, plain, edges=EDGES, rows=9):
    x = torch.randn(rows, 5, dtype=torch.float64, requires_grad=True)
    found, expected = (
        derivatives(layer(x, edges), [x, *(each for each in layer.parameters() if each.requires_grad)], 1)
        for layer in (fast, plain)
    )
    assert_close(found, expected)


def twins(build):
    torch.manual_seed(0)
    plain = build().double()
    return fanin.accelerate(copy.deepcopy(plain)), plain


@pytest.mark.parametrize(
    "build",
    [gin, lambda: pyg.GCNConv(5, 4), lambda: pyg.SAGEConv(5, 4), lambda: pyg.GATv2Conv(5, 3, heads=2)],
)
def test_another_layer_on_another_graph_is_not_traced(build, monkeypatch):
    assert_same(*twins(build))
    monkeypatch.setattr(Runner, "traced", lambda *call: pytest.fail("it was traced again"))
    fast, plain = twins(build)
    for layer in (fast, plain):
        for parameter in layer.parameters():
            parameter.data = parameter.data * 2 + 1
    assert_same(fast, plain, random_edges(40, 40, 70), 40)


class Annealed(nn.Module):
    factor = 2.0

    def forward(self, x):
        return x * Annealed.factor


CHANGES = {
    "a setting": lambda conv: setattr(conv.nn[1], "negative_slope", 0.7),
    "a part": lambda conv: conv.nn.__setitem__(1, nn.Tanh()),
    "one more part": lambda conv: conv.nn.append(nn.Sigmoid()),
    "a part that torch runs": lambda conv: conv.nn.append(nn.Softmax(0)),
    "no bias": lambda conv: setattr(conv.nn[0], "bias", None),
    "a tied bias": lambda conv: setattr(conv.nn[0], "bias", conv.nn[2].bias),
    "a frozen weight": lambda conv: conv.nn[0].weight.requires_grad_(False),
    "a hook": lambda conv: conv.nn[0].register_forward_hook(lambda module, given, out: out * 3),
    "a forward": lambda conv: setattr(conv.nn[1], "forward", torch.sin),
    "the aggregation": lambda conv: setattr(conv, "aggr_module", pyg.aggr.MaxAggregation()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_layer_is_seen(change):
    layers = twins(gin)
    assert_same(*layers)
    for layer in layers:
        CHANGES[change](layer)
    for _ in range(2):
        assert_same(*layers)


def test_a_users_module_may_read_anything(monkeypatch):
    layers = twins(lambda: pyg.GINConv(Annealed()))
    assert_same(*layers)
    monkeypatch.setattr(Annealed, "factor", 5.0)
    assert_same(*layers)


def test_a_patched_class_and_a_global_hook_are_seen(monkeypatch):
    layers = twins(gin)
    assert_same(*layers)
    with nn.modules.module.register_module_forward_hook(
        lambda module, given, out: out + 1 if type(module) is nn.Linear else None
    ):
        assert_same(*layers)
    monkeypatch.setattr(nn.LeakyReLU, "forward", lambda self, x: x.cos())
    assert_same(*layers)


def test_dropout_draws_anew_and_stops_in_evaluation():
    conv, x = fanin.nn.GATConv(5, 4, dropout=0.5), torch.randn(9, 5)
    assert not conv(x, EDGES).equal(conv(x, EDGES))
    assert conv.eval()(x, EDGES).equal(conv(x, EDGES))
    assert not conv.train()(x, EDGES).equal(conv(x, EDGES))


def test_rows_that_do_not_fit_are_still_named():
    graph, x = fanin.Graph(EDGES, 9), torch.ones(9, 2)
    fanin.aggregate(graph, x, edge_weight=torch.ones(30))
    with pytest.raises(ValueError, match="has 9 rows, but the graph has 30 edges"):
        fanin.aggregate(graph, x, edge_weight=torch.ones(9))


def test_nothing_keeps_a_layer_alive():
    conv = fanin.accelerate(gin())
    conv(torch.ones(9, 5), EDGES)
    weight = weakref.ref(conv.nn[0].weight)
    del conv
    gc.collect()
    assert weight() is None
