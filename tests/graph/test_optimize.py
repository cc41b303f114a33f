"""What `optimize` chooses, and that its result is a graph like any other."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg

import fanin
from tests.communities import awkward_edges, near_cliques
from tests.reference import random_edges


@pytest.fixture(scope="module")
def dense():
    return fanin.Graph(near_cliques(120, 40), 4800).optimize()


@pytest.fixture(scope="module")
def scattered():
    """Sparse communities of 50 whose ids are shuffled, too many for a cache."""
    return fanin.Graph(near_cliques(1500, 50, keep=0.2), 75_000)


def sums(graph, x):
    source, destination = graph.edge_index
    return x.new_zeros(graph.num_destinations, *x.shape[1:]).index_add_(0, destination, x[source])


def assert_sums_right(graph):
    x = torch.arange(graph.num_sources).double()
    assert torch.equal(fanin.aggregate(graph, x), sums(graph, x))


@pytest.mark.parametrize(
    "graph",
    [
        fanin.Graph(random_edges(3000, 3000, 30_000)),
        fanin.Graph(torch.stack([torch.arange(5000), torch.arange(1, 5001)])),
        fanin.Graph(torch.empty(2, 0, dtype=torch.int64), 5),
        fanin.Graph(torch.empty(2, 0, dtype=torch.int64), 0),
    ],
    ids=["random", "path", "no edges", "no vertices"],
)
def test_a_graph_with_nothing_to_gain_is_left_alone(graph):
    assert graph.optimize() is graph
    assert graph.relabeled()[0] is graph
    assert graph.relabeled()[1].tolist() == list(range(graph.num_nodes))


@pytest.mark.parametrize("sizes", [0, 4, (0, 3), (3, 0)], ids=str)
@pytest.mark.parametrize("compression", ["sums", "tree"])
def test_an_empty_graph_may_be_forced(sizes, compression):
    graph = fanin.Graph(torch.empty(2, 0, dtype=torch.int64), sizes)
    assert_sums_right(
        pickle.loads(pickle.dumps(graph.optimize(order="communities", compression=compression)))
    )


def test_dense_groups_are_found_and_compressed(dense):
    assert "order=communities, compression=sums" in repr(dense)
    assert torch.equal(dense.edge_index, near_cliques(120, 40))
    assert dense.optimize() is dense
    assert repr(dense.optimize(order="ids", compression="none")) == repr(fanin.Graph(dense.edge_index))


def test_the_choice_repeats(dense):
    again = fanin.Graph(dense.edge_index).optimize()
    assert torch.equal(again.relabeled()[1], dense.relabeled()[1])
    assert all(map(torch.equal, again._layout.blocks[1].arrays, dense._layout.blocks[1].arrays))


@pytest.mark.parametrize("order", ["auto", "metis"])
def test_an_order_brings_neighbours_together(scattered, order):
    if order == "metis":
        pytest.importorskip("pymetis")
    graph = scattered.optimize(order=order)
    assert f"order={order.replace('auto', 'communities')}, compression=none" in repr(graph)
    assert_sums_right(graph)
    source, destination = graph.relabeled()[0].edge_index
    assert ((source - destination).abs() < 1024).float().mean() > 0.95


@pytest.mark.parametrize("compression", ["sums", "tree", "none"])
def test_relabeled(compression):
    graph = fanin.Graph(awkward_edges(), 70).optimize(order="communities", compression=compression)
    relabeled, old_ids = graph.relabeled()
    assert torch.equal(old_ids[relabeled.edge_index], graph.edge_index)
    x = torch.arange(1.0, 71)
    assert torch.equal(fanin.aggregate(relabeled, x[old_ids]), sums(graph, x)[old_ids])
    old_ids.zero_()
    assert_sums_right(graph)


@pytest.mark.parametrize(
    "derive",
    [
        fanin.Graph.reversed,
        fanin.Graph.with_self_loops,
        fanin.Graph.without_self_loops,
        copy.copy,
        lambda graph: pickle.loads(pickle.dumps(graph)),
    ],
)
def test_derived_graphs_stay_optimised(dense, derive):
    graph = derive(dense)
    assert "order=communities, compression=sums" in repr(graph)
    assert torch.equal(graph.edge_index, derive(fanin.Graph(dense.edge_index)).edge_index)
    assert_sums_right(graph)


def test_a_graph_optimised_for_inference_can_train():
    with torch.inference_mode():
        graph = fanin.Graph(awkward_edges(), 70).optimize(order="communities", compression="sums")
    x = torch.ones(70, requires_grad=True)
    fanin.aggregate(graph, x).sum().backward()
    assert torch.equal(x.grad, graph.out_degree.float())


@pytest.mark.parametrize(
    "arguments", [{"order": "best"}, {"compression": True}, {"alpha": -1}, {"alpha": 0.5}], ids=str
)
def test_bad_options_are_named(dense, arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
        dense.optimize(**arguments)


LAYERS = {
    "GCN": lambda: pyg.GCNConv(8, 8),
    "SAGE": lambda: pyg.SAGEConv(8, 8),
    "GIN": lambda: pyg.GINConv(torch.nn.Linear(8, 8)),
    "GGNN": lambda: pyg.GatedGraphConv(8, 2),
    "SGC": lambda: pyg.SGConv(8, 8, K=2),
    "GAT": lambda: pyg.GATConv(8, 4, heads=2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_agree_with_pyg_and_explain_says_what_ran(dense, name):
    torch.manual_seed(0)
    layer, x = LAYERS[name]().double(), torch.randn(4800, 8, dtype=torch.float64, requires_grad=True)

    def results(graph):
        out = layer(x, graph)
        return out, *torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])

    expected = results(dense.edge_index)
    fanin.accelerate(layer)
    torch.testing.assert_close(results(dense), expected)

    report, plain = (fanin.explain(layer, x, graph) for graph in (dense, fanin.Graph(dense.edge_index)))
    assert "graph      order=communities, compression=sums" in repr(report)
    assert plain.layers[0].storage == []
    assert ("plain rows are read" in repr(report)) == (name == "GAT")
    assert (report.bytes_moved < plain.bytes_moved) == (name != "GAT")
