"""Small inputs on which graph libraries have gone wrong, with the right values worked out by hand."""

import pytest
import torch
from torch.testing import assert_close

import fanin
from fanin.nn import GATConv, GCNConv, SAGEConv

pytestmark = pytest.mark.fused_and_not

LAYERS = [GCNConv, SAGEConv, GATConv]


def unit(layer_class, **options):
    """One channel, weight 1, no bias."""
    layer = layer_class(1, 1, bias=False, **options)
    for parameter in layer.parameters():
        torch.nn.init.ones_(parameter)
    return layer


def column(*values):
    return torch.tensor(values, dtype=torch.float32).unsqueeze(1)


def arrows(*pairs):
    return torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).t().contiguous()


@pytest.mark.parametrize("spelling", ["edge_index", "csr", "csr with a hook"])
def test_gcn_adds_no_second_loop(spelling):
    layer, edges = unit(GCNConv), arrows((0, 1), (1, 0), (0, 0))
    if spelling != "edge_index":
        edges = torch.tensor([[1.0, 1.0], [1.0, 0.0]]).to_sparse_csr()
    if spelling == "csr with a hook":
        layer.register_propagate_forward_hook(lambda *_: None)
    assert_close(layer(column(1, 3), edges), column(2, 2))


@pytest.mark.parametrize(
    ("flow", "expected"), [("source_to_target", (1, 2.2071)), ("target_to_source", (2.6213, 3))]
)
def test_gcn_on_a_directed_edge(flow, expected):
    assert_close(unit(GCNConv, flow=flow)(column(1, 3), arrows((0, 1))), column(*expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("edit", ["in place", "numpy", "data", "inference mode"])
def test_an_edited_edge_index_is_never_stale(edit):
    layer, x = unit(GCNConv), column(1, 3, 5)
    with torch.inference_mode(edit == "inference mode"):
        edges = arrows((0, 1), (1, 0))
        assert_close(layer(x, edges), column(2, 2, 5))
        target = edges.numpy() if edit == "numpy" else edges.data if edit == "data" else edges
        target[target == 1] = 2
        assert_close(layer(x, edges), column(3, 3, 3))


def test_a_layer_reads_its_attributes_on_every_call():
    layer, x, edges = unit(GATConv, dropout=1.0), column(-1, -3), arrows((0, 1), (1, 0))
    assert_close(layer(x, edges), column(0, 0))
    layer.eval()
    for layer.negative_slope in (0.0, 1.0):
        first = torch.tensor(2 * layer.negative_slope).sigmoid().item()
        assert_close(layer(x, edges), column(2 * first - 3, 2 * first - 3))


def test_a_repeated_edge_counts_each_time():
    out = unit(SAGEConv, root_weight=False)(column(1, 4, 0), arrows((0, 2), (0, 2), (1, 2)))
    assert_close(out, column(0, 0, 2))


@pytest.mark.parametrize("layer_class", LAYERS)
def test_vertices_after_the_last_edge_are_kept(layer_class):
    assert_close(unit(layer_class)(column(1, 3, 5, 7), arrows((0, 1)))[2:], column(5, 7))


def test_sage_without_edges():
    layer, x = unit(SAGEConv), column(1, 3).requires_grad_()
    out = layer(x, arrows())
    out.sum().backward()
    assert_close(out, column(1, 3))
    assert_close(x.grad, column(1, 1))
    assert_close((layer.lin_l.weight.grad, layer.lin_r.weight.grad), (column(0), column(4)))


def test_gat_returns_attention_in_pygs_order():
    _, (edges, attention) = unit(GATConv)(
        column(1, 3), arrows((1, 1), (1, 0), (0, 1)), return_attention_weights=True
    )
    assert_close(edges, arrows((1, 0), (0, 1), (0, 0), (1, 1)))
    assert_close(attention, column(0.8808, 0.1192, 0.1192, 0.8808), atol=1e-4, rtol=0)


@pytest.mark.parametrize("layer_class", LAYERS)
@pytest.mark.parametrize("edge", [(0, 3), (3, 0), (0, -1), (-1, 0)])
def test_an_endpoint_out_of_range_is_named(layer_class, edge):
    with pytest.raises((ValueError, IndexError), match=str(sum(edge))):
        unit(layer_class)(column(1, 2, 3), arrows(edge))


@pytest.mark.parametrize("layer_class", LAYERS)
def test_too_few_feature_rows_are_named(layer_class):
    with pytest.raises(ValueError, match="2 rows"):
        unit(layer_class)(column(1, 2), fanin.Graph(arrows((0, 2)), 3))


@pytest.mark.parametrize("layer_class", LAYERS)
def test_a_graph_first_seen_in_inference_mode_can_be_trained_on(layer_class):
    layer, x, graph = unit(layer_class), column(1, 3), fanin.Graph(arrows((0, 1), (1, 1)), 2)
    with torch.inference_mode():
        expected = layer(x, graph)
    layer(x, graph).sum().backward()
    # With one channel and no bias, the result is proportional to these weights.
    weights = [p for name, p in layer.named_parameters() if name.startswith("lin")]
    if layer_class is not GATConv:
        assert_close(sum(weight.grad.sum() for weight in weights), expected.sum())
    assert all(weight.grad.isfinite().all() for weight in weights)
