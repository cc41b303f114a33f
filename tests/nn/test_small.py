"""Small calls run unfused, with the meaning that the kernels have."""

import math

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import fanin
from fanin.backends import autograd
from fanin.nn.direct import DirectVertex
from tests.reference import PlainVertex, derivatives, random_edges

pytestmark = pytest.mark.parametrize("small_graphs", ["unfused"], indirect=True)
INTO_ONE = fanin.Graph(torch.tensor([[0, 1], [0, 0]]), 2)


@settings(max_examples=60)
@given(
    st.sampled_from(["sum", "mean", "max", "min", "var", "softmax"]), st.integers(0, 20), st.integers(0, 99)
)
def test_reductions_with_ties_and_empty_rows(name, edges, seed):
    edge_index = random_edges(5, 6, edges, seed)
    x = (
        torch.randint(-1, 2, (5, 2, 3), generator=torch.Generator().manual_seed(seed))
        .double()
        .requires_grad_()
    )
    found, expected = (
        derivatives(getattr(v, name)(v.neighbors(x) * v.neighbors(x).cos()), [x], 2)
        for v in (DirectVertex(fanin.Graph(edge_index, (5, 7))), PlainVertex(edge_index, 7))
    )
    assert_close(found, expected)


def test_extreme_values():
    v = DirectVertex(INTO_ONE)
    assert v.var(torch.tensor([10000.0, 10001.0])).tolist() == [0.25, 0]
    assert v.softmax(torch.tensor([-math.inf, 0])).tolist() == [0, 1]
    assert v.softmax(torch.tensor([-math.inf, -math.inf])).tolist() == [0, 0]
    assert v.max(torch.tensor([-math.inf, -math.inf])).tolist() == [-math.inf, 0]
    assert v.max(torch.tensor([1, math.nan]))[0].isnan()


def test_bfloat16_accumulates_in_float32():
    v, ones = DirectVertex(fanin.Graph(torch.zeros(2, 4096, dtype=torch.long))), torch.ones(4096).bfloat16()
    found = [v.sum(ones), v.mean(100 * ones), v.var(100 * ones), v.softmax(ones)[:1]]
    assert_close(torch.cat(found), torch.tensor([4096, 100, 0, 1 / 4096]).bfloat16(), rtol=0, atol=0)


def test_only_small_calls_skip_the_kernels(monkeypatch):
    unfused = []
    start = DirectVertex.__init__
    monkeypatch.setattr(DirectVertex, "__init__", lambda *args: unfused.append(start(*args)))

    def is_unfused(edges=10, width=4, dtype=torch.float32):
        unfused.clear()
        fanin.nn.SAGEConv(width, 4).to(dtype)(torch.ones(9, width, dtype=dtype), random_edges(9, 9, edges))
        return bool(unfused)

    assert is_unfused()
    assert not is_unfused(edges=20_000) and not is_unfused(edges=1000, width=100)
    with torch.no_grad():
        assert not is_unfused(dtype=torch.bfloat16) and not is_unfused(dtype=torch.float16)
        fanin.nn.EdgeConv(torch.nn.Identity())(torch.ones(2, 4, dtype=torch.bfloat16), INTO_ONE)
        assert unfused
    with fanin.use_backend("llvm"):
        assert not is_unfused()
    (layer,) = fanin.explain(fanin.nn.SAGEConv(4, 4), torch.ones(9, 4), random_edges(9, 9, 10)).layers
    assert layer.is_small and layer.status == "fused"


def test_a_bfloat16_gradient_accumulates_in_float32():
    x, edges = (
        torch.ones(2, 1, dtype=torch.bfloat16, requires_grad=True),
        torch.zeros(2, 1024, dtype=torch.long),
    )
    for layer in (fanin.nn.GINConv(torch.nn.Identity(), eps=-1), fanin.accelerate(pyg.SimpleConv("sum"))):
        assert torch.autograd.grad(layer.bfloat16()(x, edges).sum(), x)[0].tolist() == [[1024], [0]]


@pytest.mark.parametrize(
    "aggr", ["sum", "mean", "max", "min", "std", "softmax", ["max", "var"], ["max", "mul"]]
)
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_a_small_traced_step_gives_what_its_kernels_give(aggr, flow):
    layer, edges = (
        fanin.accelerate(pyg.SimpleConv(aggr, flow=flow)),
        random_edges(7, 7, 12).t().contiguous().t(),
    )
    x = torch.randint(-1, 2, (9, 3), generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    with fanin.use_backend("llvm"):
        expected = derivatives(layer(x, edges), [x], 1)
    assert_close(derivatives(layer(x, edges), [x], 1), expected)


def test_a_small_traced_variance_keeps_its_digits():
    layer = fanin.accelerate(pyg.SimpleConv("var"))
    assert layer(torch.tensor([[10000.0], [10001.0]]), INTO_ONE.edge_index).tolist() == [[0.25], [0]]


def test_small_isomorphism_layers_skip_the_kernels(monkeypatch):
    monkeypatch.setattr(autograd, "run", lambda *call: pytest.fail("a kernel ran"))
    x, edges = torch.randn(9, 4), random_edges(9, 9, 10)
    for build, rest in ((pyg.GINConv, ()), (pyg.GINEConv, (torch.randn(10, 4),))):
        layer = build(torch.nn.Linear(4, 3), eps=0.3)
        expected = layer(x, edges, *rest)
        assert_close(fanin.accelerate(layer)(x, edges, *rest), expected)


class Halved(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j):
        return x_j.half()


def test_small_float16_messages_accumulate_in_float32():
    layer = fanin.accelerate(Halved("mean"))
    assert layer(torch.full((1, 2), 30_000.0), torch.zeros(2, 4, dtype=torch.long)).tolist() == [[30_000] * 2]


def test_a_small_mean_reads_no_values_on_the_host():
    layer = fanin.accelerate(pyg.SimpleConv("mean"))
    assert layer(torch.ones(9, 3, device="meta"), random_edges(9, 9, 10).to("meta")).shape == (9, 3)


def test_a_small_step_with_too_few_destinations_raises_pygs_error():
    x = torch.ones(9, 3)
    with pytest.raises(ValueError, match="invalid 'dim_size'"):
        fanin.accelerate(pyg.SimpleConv("sum"))((x, x[:2]), torch.tensor([[0], [5]]))
