"""Layers on a batch's views, against PyG on the whole graph or on the untrimmed batch."""

import copy

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import add_self_loops

import fanin
from fanin.graph.graph import SOURCE
from fanin.nn.stock import DEFINITIONS
from fanin.nn.views import hops
from fanin.sampling import TableRows
from tests.nn import catalogue
from tests.sampling.examples import SEEDS, assert_same_with_gradients, one_batch, random_graph, star


def run(layers, h, batch, *edge_values):
    views = iter(batch.layers(sum(map(hops, layers))))
    for layer in layers:
        own = [next(views) for _ in range(hops(layer))]
        h = layer(h, own if len(own) > 1 else own[0], *edge_values).tanh()
    return h


def run_whole(layers, h, edge_index, *edge_values):
    for layer in layers:
        h = layer(h, edge_index, *edge_values).tanh()
    return h


def assert_as_on_whole_graph(build, attribute=None, **options):
    torch.manual_seed(0)
    data, plain = random_graph(), torch.nn.ModuleList([build(), build()]).double()
    layers = fanin.accelerate(copy.deepcopy(plain))
    data.x.requires_grad_()
    batch = one_batch(data, [-1] * sum(map(hops, layers)), **options)
    found = run(layers, batch.x, batch, *([batch[attribute]] if attribute else []))
    expected = run_whole(plain, data.x, data.edge_index, *([data[attribute]] if attribute else []))
    assert_same_with_gradients(found, expected[SEEDS], ([data.x, *m.parameters()] for m in (layers, plain)))


DEGREES = torch.tensor([1, 2, 4, 3])
STOCK = {
    "APPNP": (lambda: pyg.APPNP(2, 0.2), "edge_weight"),
    "EdgeConv": (lambda: pyg.EdgeConv(torch.nn.Linear(12, 6)), None),
    "GATConv": (lambda: pyg.GATConv(6, 3, 2, edge_dim=3), "edge_attr"),
    "GATv2Conv": (lambda: pyg.GATv2Conv(6, 3, 2), None),
    "GCNConv": (lambda: pyg.GCNConv(6, 6), None),
    "GINConv": (lambda: pyg.GINConv(torch.nn.Linear(6, 6)), None),
    "GINEConv": (lambda: pyg.GINEConv(torch.nn.Linear(6, 6), edge_dim=3), "edge_attr"),
    "GatedGraphConv": (lambda: pyg.GatedGraphConv(6, 2), "edge_weight"),
    "GraphConv": (lambda: pyg.GraphConv(6, 6), "edge_weight"),
    "PNAConv": (lambda: pyg.PNAConv(6, 6, ["mean", "max"], ["identity", "attenuation"], DEGREES), None),
    "RGCNConv": (lambda: pyg.RGCNConv(6, 6, 3), "edge_type"),
    "SAGEConv": (lambda: pyg.SAGEConv(6, 6), None),
    "SGConv": (lambda: pyg.SGConv(6, 6, 2), None),
    "TransformerConv": (lambda: pyg.TransformerConv(6, 3, 2, edge_dim=3), "edge_attr"),
}


@pytest.mark.parametrize("name", sorted(cls.__name__ for cls in DEFINITIONS))
def test_with_all_neighbours_a_layer_gives_the_whole_graphs_values_and_gradients(name):
    assert_as_on_whole_graph(*STOCK[name])


@pytest.mark.parametrize("attribute", [None, "edge_weight"])
@pytest.mark.parametrize("options", [{"improved": True}, {"add_self_loops": False}, {"aggr": "max"}], ids=str)
def test_gcn_has_the_whole_graphs_degrees(options, attribute):
    assert_as_on_whole_graph(lambda: pyg.GCNConv(6, 6, **options), attribute)


@pytest.mark.parametrize("options", [{"subgraph_type": "induced"}, {"disjoint": True}], ids=str)
def test_other_kinds_of_batch_give_the_whole_graphs_values(options):
    assert_as_on_whole_graph(*STOCK["GCNConv"], **options)


@pytest.mark.parametrize(
    "options", [{}, {"concat": False, "residual": True, "add_self_loops": False}], ids=str
)
@pytest.mark.parametrize("channels", [6, (6, 6)])
def test_gat_may_map_after_the_sum(channels, options):
    data, plain = random_graph(300, 4000), pyg.GATConv(channels, 32, 2, **options).double()
    layer = fanin.accelerate(copy.deepcopy(plain))
    data.x.requires_grad_()
    batch = one_batch(data, [-1])
    found, expected = layer(batch.x, *batch.layers(1)), plain(data.x, data.edge_index)[SEEDS]
    assert_same_with_gradients(found, expected, ([data.x, *m.parameters()] for m in (layer, plain)))


@pytest.mark.parametrize("subgraph_type", ["directional", "bidirectional", "induced"])
@pytest.mark.parametrize("depth", [1, 2, 4])
def test_any_number_of_layers_gives_what_the_untrimmed_batch_does(subgraph_type, depth):
    plain = torch.nn.ModuleList(pyg.SAGEConv(6, 6) for _ in range(depth)).double()
    layers = fanin.accelerate(copy.deepcopy(plain))
    batch = one_batch(random_graph(edges=300), [3, 2], subgraph_type=subgraph_type)
    x = batch.x.requires_grad_()
    found, expected = run(layers, x, batch), run_whole(plain, x, batch.edge_index)[: len(SEEDS)]
    assert_same_with_gradients(found, expected, ([x, *m.parameters()] for m in (layers, plain)))


def test_second_derivatives_pass_through_the_destinations_rows():
    batch, layer = one_batch(random_graph(), [2]), fanin.nn.SAGEConv(6, 6).double()
    assert torch.autograd.gradgradcheck(lambda x: run([layer], x, batch), batch.x.requires_grad_())


@pytest.mark.parametrize("access", [torch.Tensor.detach, torch.Tensor.numpy])
def test_gcn_follows_edge_weights_that_change_between_batches(access):
    data, layer = random_graph(), fanin.nn.GCNConv(6, 2).double()
    loader = fanin.NeighborLoader(data, [-1], SEEDS, batch_size=5)
    for _ in range(2):
        (batch,) = loader
        expected = layer(data.x, data.edge_index, data.edge_weight)[SEEDS]
        torch.testing.assert_close(layer(batch.x, *batch.layers(1), batch.edge_weight), expected)
        access(data.edge_weight)[::2] += 1


def test_gcn_on_a_bidirectional_batch_never_scales_edges_down():
    layer, batch = (
        fanin.nn.GCNConv(1, 1, bias=False),
        one_batch(star(1), [1], [0, 1], subgraph_type="bidirectional"),
    )
    torch.nn.init.ones_(layer.lin.weight)
    found = layer(torch.tensor([[2.0], [0]]), *batch.layers(1))
    torch.testing.assert_close(found, torch.tensor([[1], [2**0.5]]))


def test_gcn_on_a_path_is_as_on_the_whole_graph():
    data = Data(torch.tensor([[1.0], [2], [3], [4]]), torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]]))
    layer, batch = fanin.nn.GCNConv(1, 1, bias=False), one_batch(data, [-1, -1], [0])
    torch.nn.init.ones_(layer.lin.weight)
    first, second = batch.layers(2)
    assert layer(layer(batch.x, first), second).item() == pytest.approx(1.5053, abs=1e-4)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_gcn_is_unbiased_under_uniform_sampling(replace, weighted):
    data, plain, repeats = random_graph(12, 70), pyg.GCNConv(6, 2).double(), 4000
    layer = fanin.accelerate(copy.deepcopy(plain))
    batch = one_batch(data, [2], torch.arange(12).repeat(repeats), replace=replace, disjoint=True)
    found = layer(batch.x, *batch.layers(1), batch.edge_weight if weighted else None).view(repeats, 12, 2)
    expected = plain(data.x, data.edge_index, data.edge_weight if weighted else None)
    assert found.std(0).max() > 0.1
    assert ((found.mean(0) - expected).abs() <= 4 * found.std(0) / repeats**0.5 + 1e-9).all()


@pytest.mark.parametrize("name", ["SAGEConv", "GCNConv", "GINConv", "GraphConv", "GATConv"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_first_layer_reads_a_mapped_table(name, dtype, tmp_path):
    data, (build, attribute) = random_graph(), STOCK[name]
    np.save(tmp_path / "x.npy", data.x.numpy().astype(dtype))
    data.x = np.load(tmp_path / "x.npy", mmap_mode="r")
    batch, layer = one_batch(data, [3]), fanin.accelerate(build())
    rows, edge_values = batch.table_rows("x", torch.float32), [batch[attribute].float()] if attribute else []
    assert isinstance(rows, TableRows)
    found, expected = (run([layer], x, batch, *edge_values) for x in (rows, batch.x.float()))
    assert_same_with_gradients(found, expected, [list(layer.parameters())] * 2)


@pytest.mark.parametrize("name", ["SAGEConv", "GCNConv", "GINConv", "GraphConv"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_reading_a_table_costs_nothing_for_each_of_its_rows(name, dtype):
    """An array with an entry for each row of this table would take gigabytes."""
    table = torch.ones(1, 6, dtype=dtype).expand(2**31 - 1, 6)
    batch, layer, sizes = one_batch(star(500), [-1], [0]), fanin.accelerate(STOCK[name][0]()), []
    empty = fanin.native.memory.empty

    def spy(shape, kind):
        sizes.append(np.prod(shape))
        assert sizes[-1] < 501 * 6
        return empty(shape, kind)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fanin.native.memory, "empty", spy)
        found = run([layer], TableRows(table, batch.n_id * 1000, torch.float32), batch)
        found.sum().backward()
    assert sizes
    torch.testing.assert_close(found, run([layer], torch.ones(501, 6), batch))


@pytest.mark.parametrize("name", ["SAGEConv", "GCNConv"])
def test_only_a_layer_whose_input_needs_a_gradient_builds_a_transpose(name):
    batch, layer = one_batch(random_graph(), [3, 3], [7, 0]), fanin.accelerate(STOCK[name][0]()).double()
    first, second = batch.layers(2)
    layer(layer(batch.x, first), second).sum().backward()
    built = [
        any(("rows", SOURCE) in g._derived for g in (v, v.without_self_loops())) for v in (first, second)
    ]
    assert built == [False, True]


@pytest.mark.parametrize("layer", [fanin.nn.SAGEConv, fanin.nn.GCNConv])
def test_sparse_features_stay_sparse(layer):
    data, layer = random_graph(), layer(6, 4).double()
    data.x = data.x.relu()
    sparse = one_batch(data.clone().update({"x": data.x.to_sparse_csr()}), [3])
    assert sparse.x.layout is torch.sparse_csr
    torch.testing.assert_close(run([layer], sparse.x, sparse), run([layer], data.x[sparse.n_id], sparse))


@pytest.mark.parametrize(
    ("layer", "weights", "options", "message"),
    [
        (fanin.nn.SGConv(6, 6, 2), None, {}, "spans 2 hops"),
        (fanin.nn.APPNP(3, 0.1), None, {}, "spans 3 hops"),
        (fanin.nn.GatedGraphConv(6, 2), None, {}, "spans 2 hops"),
        (fanin.nn.GCNConv(6, 6, cached=True), None, {}, "cached=True"),
        (fanin.nn.SAGEConv(6, 6, flow="target_to_source"), None, {}, "source_to_target"),
        (fanin.nn.GCNConv(6, 6, decomposed_layers=2), None, {}, "decomposed_layers"),
        (fanin.nn.GCNConv(6, 6), lambda weight: 2 * weight, {}, "attribute of the graph's edges"),
        (fanin.nn.GCNConv(6, 6), None, {"time_attr": "y"}, "count the future"),
        (fanin.nn.GraphConv(6, 6), lambda weight: weight[1:], {}, "fits neither"),
    ],
)
def test_what_could_be_wrong_on_a_view_is_refused(layer, weights, options, message):
    batch = one_batch(random_graph(), [3], **options)
    with pytest.raises(ValueError, match=message):
        layer.double()(batch.x, *batch.layers(1), *([weights(batch.edge_weight)] if weights else []))


def test_the_graphs_features_are_not_taken_for_the_batchs():
    data = random_graph()
    with pytest.raises(ValueError, match="60 rows"):
        fanin.nn.SAGEConv(6, 6).double()(data.x, *one_batch(data, [3]).layers(1))


class Custom(pyg.MessagePassing):
    def __init__(self, hops=1, loops=False):
        super().__init__("mean")
        self.hops, self.loops, self.lin = hops, loops, torch.nn.Linear(6, 6)

    def forward(self, x, edge_index):
        edge_index = add_self_loops(edge_index)[0] if self.loops else edge_index
        for _ in range(self.hops):
            x = self.lin(x) + self.propagate(edge_index, x=x)
        return x

    def message(self, x_i, x_j):
        return (x_j - x_i).sin()


def test_a_custom_layer_of_one_hop_is_right():
    assert_as_on_whole_graph(Custom)


@pytest.mark.parametrize(("layer", "reason"), [(Custom(2), "more than once"), (Custom(1, True), "outside")])
@pytest.mark.parametrize("depth", [1, 3])
def test_a_custom_layer_that_could_be_wrong_refuses(layer, reason, depth):
    batch = one_batch(random_graph(), [3])
    with pytest.raises(ValueError, match=reason):
        fanin.accelerate(layer).double()(batch.x, batch.layers(depth)[0])


OTHERS = [
    name
    for name, (_, inputs) in catalogue.CASES.items()
    if name not in (*STOCK, "SignedConv") and any(value is catalogue.E for value in inputs)
]


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_pyg_layer_is_right_or_refuses(name):
    plain, inputs = catalogue.built(name)
    data, seeds = Data(edge_index=catalogue.E, num_nodes=len(catalogue.X)), torch.tensor([2, 0])
    batch = one_batch(data, [-1], seeds)
    ids = {data.num_nodes: batch.n_id, data.num_edges: batch.e_id}
    own = [batch.layers(1)[0] if x is catalogue.E else x[ids[len(x)]] if len(x) in ids else x for x in inputs]
    layer = fanin.accelerate(copy.deepcopy(plain)).eval()
    try:
        with fanin.use_backend("torch"):
            found = layer(*own)
    except ValueError as refusal:
        assert "could be wrong" in str(refusal)
    else:
        torch.testing.assert_close(found, plain.eval()(*inputs)[seeds])
