import pytest
import torch
from torch.testing import assert_close

from tests.nn.checks import (
    DESTINATIONS,
    EDGES,
    SOURCES,
    WIDTH,
    check,
    edges,
    features,
    matrix,
    no_edges,
    normal,
    pair,
    twins,
)

pytestmark = pytest.mark.fused_and_not

NAMES = ["GATConv", "GATv2Conv", "TransformerConv"]
COMMON = [{}, {"heads": 3}, {"heads": 2, "concat": False, "bias": False}, {"heads": 2, "aggr": "max"}]
GAT = [{"add_self_loops": False, "negative_slope": 0.05}, {"heads": 2, "residual": True}]
LAYERS = [
    *((name, options) for name in NAMES for options in COMMON),
    *((name, options) for name in NAMES[:2] for options in GAT),
    ("GATv2Conv", {"heads": 2, "share_weights": True}),
    ("TransformerConv", {"heads": 2, "beta": True}),
    ("TransformerConv", {"heads": 2, "root_weight": False}),
]
layers = pytest.mark.parametrize(("name", "options"), LAYERS, ids=str)
names = pytest.mark.parametrize("name", NAMES)
flows = pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])


@layers
@flows
def test_matches_pyg(name, options, flow):
    both = twins(name, WIDTH, 4, flow=flow, **options)
    for flag in (None, True, False):
        check(both, features(), edges(), return_attention_weights=flag)


@names
def test_without_edges(name):
    check(twins(name, WIDTH, 4, heads=2), features(), no_edges(), return_attention_weights=True)


@layers
def test_bipartite(name, options):
    width = WIDTH if options.get("share_weights") else 5
    both = twins(name, (WIDTH, width), 4, **options)
    check(both, pair(width), edges(DESTINATIONS), return_attention_weights=True)


@names
def test_more_destinations_than_sources(name):
    both = twins(name, WIDTH, 4, edge_dim=3)
    edge_index = edges(DESTINATIONS).flip(0) % DESTINATIONS
    check(both, pair()[::-1], edge_index, normal(EDGES, 3), return_attention_weights=True)


@pytest.mark.parametrize("size", [None, (SOURCES, DESTINATIONS)])
@pytest.mark.parametrize("in_channels", [WIDTH, (WIDTH, WIDTH)])
def test_gat_without_destination_features(size, in_channels):
    check(twins("GATConv", in_channels, 4, residual=True), (features(), None), edges(DESTINATIONS), size=size)


@names
@flows
def test_edge_features(name, flow):
    both = twins(name, WIDTH, 4, heads=2, edge_dim=3, flow=flow)
    check(both, features(), edges(), normal(EDGES, 3), return_attention_weights=True)


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("fill_value", ["add", "max", 0.5, normal(1)], ids=str)
def test_fill_value(name, fill_value):
    both = twins(name, WIDTH, 4, heads=2, edge_dim=1, fill_value=fill_value)
    check(both, features(), edges(), normal(EDGES, 1))
    check(both, pair(), edges(DESTINATIONS), normal(EDGES, 1))


@pytest.mark.parametrize("name", NAMES[:2])
def test_edge_features_may_be_a_vector(name):
    check(twins(name, WIDTH, 4, edge_dim=1), features(), edges(), normal(EDGES))


def test_gat_ignores_edge_features_without_edge_dim():
    check(twins("GATConv", WIDTH, 4), features(), edges(), normal(EDGES, 3))


@names
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo], ids=str)
def test_sparse_matrix(name, layout):
    both = twins(name, WIDTH, 4, heads=2)
    check(both, features(), matrix(layout))
    check(both, pair(), matrix(layout, DESTINATIONS))


@names
def test_a_sparse_matrix_of_edge_features_is_left_to_pyg(name):
    adj_t = matrix(torch.sparse_coo)
    adj_t = torch.sparse_coo_tensor(
        adj_t.indices(), normal(adj_t._nnz(), 3), (SOURCES, SOURCES, 3)
    ).coalesce()
    check(twins(name, WIDTH, 4, heads=2, edge_dim=3), features(), adj_t, handed_over=True)


@names
def test_attention_on_a_sparse_matrix_is_left_to_pyg(name):
    both = twins(name, WIDTH, 4)
    check(both, features(), matrix(torch.sparse_coo), return_attention_weights=True, handed_over=True)


@layers
def test_sparse_features(name, options):
    x = features().relu()
    check(twins(name, WIDTH, 4, **options), x.to_sparse_csr(), edges(), reference_args=(x, edges()))


@pytest.mark.parametrize("name", NAMES[:2])
def test_dropout_drops_the_returned_attention(name):
    layer, _ = twins(name, WIDTH, 4, heads=8, dropout=0.25, bias=False)
    x = features().requires_grad_()
    out, (edge_index, attention) = layer(x, edges(), return_attention_weights=True)
    _, (_, full) = layer.eval()(x, edges(), return_attention_weights=True)

    kept = attention != 0
    assert 0.6 < kept.double().mean() < 0.9
    values = (layer.lin if name == "GATConv" else layer.lin_l)(x).view(-1, 8, 4)
    messages = (full * kept / 0.75).unsqueeze(-1) * values[edge_index[0]]
    expected = torch.zeros_like(values).index_add(0, edge_index[1], messages).flatten(1)
    assert_close(out, expected)
    assert_close(torch.autograd.grad(out.square().sum(), x), torch.autograd.grad(expected.square().sum(), x))


def test_transformer_returns_the_attention_before_dropout():
    both = twins("TransformerConv", WIDTH, 4, heads=2, dropout=1.0)
    check(both, features(), edges(), return_attention_weights=True)
    check([layer.eval() for layer in both], features(), edges())
