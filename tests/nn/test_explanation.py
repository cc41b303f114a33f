"""`explain` tells the truth about a model, and leaves it alone."""

import copy
import json
import random

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import fanin
from tests.nn import users
from tests.nn.checks import EDGES, SOURCES, WIDTH, edges, features, normal, weights
from tests.nn.users import Attention, EdgeNetwork, Model, Weighted

X, E = features(), edges()


def only_layer(model, *inputs):
    (layer,) = fanin.explain(model.double(), *inputs).layers
    return layer


def test_each_layer_is_listed_whether_or_not_the_model_is_accelerated():
    model = Model().double()
    model.spare = pyg.GCNConv(1, 1)
    report = fanin.explain(model, X, edge_index=E)
    assert [(layer.name, layer.type, layer.status, layer.edges) for layer in report.layers] == [
        ("stock", "SAGEConv", "fused", EDGES),
        ("own", "Attention", "fused", EDGES),
        ("spare", "GCNConv", "not called", 0),
    ]
    assert type(model.own) is Attention
    assert fanin.explain(fanin.accelerate(model), X, E) == report
    assert "own (Attention): fused" in str(report) and "2 fused, 1 not called" in str(report)
    assert (
        json.loads(json.dumps(report.as_dict()))["layers"][1]["memory_saved"] == report.layers[1].memory_saved
    )


def test_what_is_not_fused_has_a_reason_and_the_users_line():
    layer = only_layer(EdgeNetwork(pyg.MLP([2 * WIDTH, 5, 3], norm="batch_norm")), X, E)
    (note,) = layer.unfused
    assert (layer.status, note.reason, note.edge_values) == (
        "partly fused",
        "batch_norm runs in torch",
        EDGES * 5,
    )
    assert (note.file, note.source) == (users.__file__, "return self.network(torch.cat([x_i, x_j], -1))")
    assert layer.edge_bytes >= EDGES * 5 * 8


def test_edge_tensors_made_without_the_tracer_are_found():
    class Typed(pyg.MessagePassing):
        def forward(self, x, edge_index, kind):
            return self.propagate(edge_index, x=x, kind=kind)

        def message(self, x_j, kind):
            table = normal(3, WIDTH)[kind]
            return x_j * table.exp()

    (note,) = only_layer(Typed(), X, E, torch.arange(EDGES) % 3).unfused
    assert (note.source, note.edge_values) == ("table = normal(3, WIDTH)[kind]", EDGES * WIDTH)


@pytest.mark.parametrize("layer", [Weighted(), pyg.SAGEConv(WIDTH, 2)], ids=["traced", "stock"])
def test_a_call_that_goes_to_pyg_says_why(layer):
    report = only_layer(layer, normal(2, SOURCES, WIDTH), E)
    assert (report.status, report.memory_saved) == ("not fused", 0)
    assert (
        report.unfused[0].reason.startswith("PyG runs it, since")
        and "def forward" in report.unfused[0].source
    )


def test_the_bytes_of_a_sum():
    layer = only_layer(pyg.SimpleConv(), X, E)
    row = WIDTH * 8
    # A row and a 32-bit index for each edge, and a row written for each vertex.
    assert layer.bytes_moved == EDGES * (row + 4) + SOURCES * row
    assert (layer.edge_bytes, layer.memory_saved) == (0, EDGES * row)


@pytest.mark.parametrize("layer", [Attention(), EdgeNetwork(), pyg.GATv2Conv(WIDTH, 4, add_self_loops=False)])
def test_the_saving_is_at_most_what_pyg_allocates_and_near_it(layer):
    class Allocations(TorchDispatchMode):
        total = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if not func.is_view and torch.is_tensor(result) and result.shape[:1] == (EDGES,):
                self.total += result.nbytes
            return result

    report = only_layer(layer, X, E)
    with Allocations() as allocated:
        layer(X, E)
    assert 0.5 * allocated.total <= report.plain_edge_bytes <= allocated.total
    assert 0 < report.memory_saved <= report.plain_edge_bytes


def test_the_model_and_the_generators_are_left_alone():
    class Restless(nn.Module):
        def __init__(self):
            super().__init__()
            self.lazy, self.norm = pyg.GCNConv(-1, 4, cached=True), nn.BatchNorm1d(4)
            self.attend, self.calls = pyg.GATConv(4, 4, dropout=0.5), []
            self.kept = self.norm.weight * 2

        def forward(self, x, edge_index, weight):
            self.calls.append(random.random() + np.random.rand())
            return self.attend(self.norm(self.lazy(x, edge_index, weight)), edge_index)

    def generators():
        return random.getstate(), np.random.get_state()[1:3][1], torch.get_rng_state().tolist()

    model = Restless().double()
    buffers, before = copy.deepcopy(dict(model.named_buffers())), generators()
    assert {layer.status for layer in fanin.explain(model, X, E, weights()).layers} == {"fused"}
    assert generators() == before
    assert_close(dict(model.named_buffers()), buffers)
    assert (model.calls, model.lazy._cached_edge_index, type(model.lazy)) == ([], None, pyg.GCNConv)
    assert nn.parameter.is_lazy(model.lazy.lin.weight)


@pytest.mark.parametrize(
    ("edge_count", "width", "dtype", "aggr", "is_small"),
    [
        (2200, 64, torch.float32, "mean", True),
        (2400, 64, torch.float32, "mean", False),
        (16384, 2, torch.float32, "mean", True),
        (16385, 1, torch.float32, "mean", False),
        (16384, 3, torch.float32, "mean", False),
        (10, 4, torch.float16, "sum", False),
        (10, 4, torch.bfloat16, "sum", True),
        (100, 4, torch.bfloat16, "sum", False),
        (700, 64, torch.float32, "max", True),
        (800, 64, torch.float32, "max", False),
    ],
)
def test_small_steps_are_left_to_pyg_and_the_report_says_so(edge_count, width, dtype, aggr, is_small):
    layer = fanin.accelerate(pyg.SimpleConv(aggr))
    x, edge_index = torch.ones(9, width, dtype=dtype, requires_grad=True), torch.randint(9, (2, edge_count))
    report = fanin.explain(layer, x, edge_index)
    assert (report.layers[0].is_small, "unfused is quicker" in str(report)) == (is_small, is_small)

    def is_fused():
        return "Differentiable" in layer(x, edge_index).grad_fn.name()

    assert is_fused() != is_small
    with fanin.use_backend("llvm"):
        assert is_fused()


def test_calls_add_up():
    once, thrice = (only_layer(pyg.TAGConv(WIDTH, 2, hops), X, E) for hops in (1, 3))
    assert (thrice.memory_saved, thrice.fused) == (3 * once.memory_saved, once.fused)


def test_vertex_programs_are_explained_alone_and_in_modules():
    @fanin.vertex_program
    def sorted_sum(v, x):
        return v.sum(v.neighbors(x).sort(-1).values)

    class Pooling(nn.Module):
        def forward(self, x, edge_index):
            return fanin.aggregate(edge_index, x, "max")

    (program,) = fanin.explain(sorted_sum, E, X).layers
    assert (program.type, program.unfused[0].reason) == ("sorted_sum", "sort runs in torch")
    assert only_layer(Pooling(), X, E).status == "fused"
    assert "no message-passing layer" in str(fanin.explain(nn.ReLU(), X))


def test_errors_pass_through_and_leave_nothing_behind():
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module"):
        fanin.explain("model.pt", X)
    with pytest.raises(TypeError, match="edge_index"):
        fanin.explain(Model(), X)
    assert fanin.nn.stock.HANDOVER_OBSERVERS == []
