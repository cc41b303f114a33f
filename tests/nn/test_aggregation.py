import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import aggr
from torch_geometric.utils import sort_edge_index

import fanin
from fanin.nn.aggregation import aggregate, has_rule
from tests.nn.checks import SOURCES, WIDTH, check, edges, features, twins

pytestmark = pytest.mark.fused_and_not

HISTOGRAM = torch.tensor([1, 3, 4, 2, 1])
SCALERS = ["identity", "amplification", "attenuation", "linear", "inverse_linear"]
SIZES = {"in_channels": WIDTH, "out_channels": 4}


class DoubledSum(aggr.SumAggregation):
    def forward(self, *args, **kwargs):
        return 2 * super().forward(*args, **kwargs)


WITH_A_RULE = [
    aggr.SumAggregation(),
    aggr.MeanAggregation(),
    aggr.MaxAggregation(),
    aggr.MinAggregation(),
    aggr.VarAggregation(),
    aggr.StdAggregation(),
    aggr.SoftmaxAggregation(t=0.5),
    aggr.SoftmaxAggregation(semi_grad=True),
    aggr.SoftmaxAggregation(learn=True, channels=WIDTH),
    aggr.PowerMeanAggregation(),
    aggr.PowerMeanAggregation(p=0.5),
    aggr.MultiAggregation(["sum", "std", "median"]),
    aggr.MultiAggregation(["mean", "max"], mode="proj", mode_kwargs=SIZES),
    aggr.MultiAggregation(["mean", "max"], mode="attn", mode_kwargs=SIZES),
    aggr.MultiAggregation(["mean", "sum"], mode="logsumexp"),
    aggr.DegreeScalerAggregation(["mean", "std"], SCALERS, HISTOGRAM, train_norm=True),
]
WITHOUT = [
    aggr.MulAggregation(),
    aggr.MedianAggregation(),
    aggr.LSTMAggregation(WIDTH, 4),
    aggr.StdAggregation(semi_grad=True),
    aggr.MultiAggregation([aggr.VarAggregation(semi_grad=True), "std"]),
    DoubledSum(),
]


@pytest.mark.parametrize("module", WITH_A_RULE + WITHOUT, ids=lambda module: " ".join(str(module).split()))
def test_matches_the_module(module):
    assert has_rule(module) == (module in WITH_A_RULE)
    edge_index = sort_edge_index(edges(), sort_by_row=False) if "LSTM" in str(module) else edges()
    x = features().abs() if "PowerMean" in str(module) else features()
    check(twins("GINConv", torch.nn.Identity(), aggr=module), (x, None), edge_index)


def test_a_hook_on_the_module_runs():
    both = twins("SAGEConv", WIDTH, 3)
    for layer in both:
        layer.aggr_module.register_forward_hook(lambda module, inputs, out: out + inputs[0].sum())
    check(both, features(), edges())


def test_std_keeps_pygs_cutoff():
    @fanin.vertex_program
    def std(v, x):
        return aggregate(v, aggr.StdAggregation(), v.neighbors(x))

    x = torch.tensor([[0.0, 0.0], [0.006, 0.008]], dtype=torch.float64, requires_grad=True)
    out = std(fanin.Graph(torch.tensor([[0, 1], [0, 0]]), (2, 1)), x)
    assert_close(out, x.new_tensor([[0, 0.004]]))
    assert_close(torch.autograd.grad(out.sum(), x)[0], x.new_tensor([[0, -0.5], [0, 0.5]]))


def test_messages_with_heads():
    module = aggr.DegreeScalerAggregation(["max", "median"], SCALERS, HISTOGRAM)
    x, (source, destination) = features().view(-1, 2, 3), edges()
    out = fanin.vertex_program(lambda v: aggregate(v, module, v.neighbors(x)))(fanin.Graph(edges(), SOURCES))
    assert_close(out, module(x[source], destination, dim_size=SOURCES, dim=0))
