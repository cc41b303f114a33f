import pytest
import torch
import torch_geometric.nn as pyg

from tests.nn.checks import (
    DESTINATIONS,
    EDGES,
    WIDTH,
    check,
    edges,
    features,
    matrix,
    mlp,
    no_edges,
    normal,
    pair,
    twins,
)

pytestmark = pytest.mark.fused_and_not

NETWORKS = {
    "linear": torch.nn.Linear(2 * WIDTH, 3),
    "mlp": mlp(2 * WIDTH, 8, 3),
    "batch norm": pyg.MLP([2 * WIDTH, 8, 3]),
}
PNA = {
    "aggregators": ["mean", "min", "max", "std"],
    "scalers": ["identity", "amplification", "attenuation"],
    "deg": torch.tensor([1, 3, 4, 2, 1]),
}


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("options", [{}, {"aggr": "mean"}, {"flow": "target_to_source"}], ids=str)
def test_edge_conv(network, options):
    both = twins("EdgeConv", NETWORKS[network], **options)
    check(both, features(), edges())
    if "flow" not in options:
        check(both, pair(), edges(DESTINATIONS))
        check(both, features(), matrix())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"towers": 2},
        {"towers": 2, "divide_input": True, "edge_dim": 3},
        {"pre_layers": 2, "post_layers": 2, "act": "tanh", "edge_dim": 3},
        {"aggregators": ["sum", "var"], "scalers": ["linear", "inverse_linear"], "train_norm": True},
        {"aggregators": ["median"], "scalers": ["amplification"], "flow": "target_to_source"},
    ],
    ids=str,
)
def test_pna(options):
    both = twins("PNAConv", WIDTH, 4, **{**PNA, **options})
    check(both, features(), edges(), normal(EDGES, 3) if "edge_dim" in options else None)


def test_pna_on_a_sparse_matrix():
    check(twins("PNAConv", WIDTH, 4, **PNA), features(), matrix())


def test_without_edges():
    check(twins("EdgeConv", NETWORKS["mlp"]), features(), no_edges())
    check(twins("PNAConv", WIDTH, 4, **PNA), features(), no_edges())
