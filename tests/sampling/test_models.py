import copy
import shutil
import types

import pytest
import torch
import torch_geometric.nn as pyg

import fanin
from fanin.nn import models
from fanin.sampling import infer_layerwise, run_trimmed
from fanin.sampling.deferred import pending
from tests.sampling.examples import SEEDS, assert_same_with_gradients, one_batch, random_graph, typed_graph

PNA = {
    "aggregators": ["mean", "max"],
    "scalers": ["identity", "attenuation"],
    "deg": torch.tensor([1, 2, 4, 3]),
}
MODELS = {
    "GraphSAGE": (lambda: pyg.GraphSAGE(6, 6, 3, 6), None),
    "GraphSAGE, jk": (lambda: pyg.GraphSAGE(6, 6, 3, 2, jk="cat", norm="batch_norm", act_first=True), None),
    "GCN": (lambda: pyg.GCN(6, 6, 3, dropout=0.5), "edge_weight"),
    "GAT": (lambda: pyg.GAT(6, 6, 3, heads=2, edge_dim=3), "edge_attr"),
    "PNA": (lambda: pyg.PNA(6, 6, 3, **PNA), None),
    "Fanin's GCN": (lambda: models.GCN(6, 6, 3), None),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_stock_model_gives_the_whole_graphs_values_and_gradients(name):
    data, (build, key) = random_graph(), MODELS[name]
    plain = build().double().eval()
    model, batch = copy.deepcopy(plain), one_batch(data, [-1] * 3)
    found = run_trimmed(model, batch.to("cpu"), **({key: batch[key]} if key else {}))
    expected = plain(data.x, data.edge_index, **({key: data[key]} if key else {}))
    assert_same_with_gradients(found, expected[SEEDS], (model.parameters(), plain.parameters()))
    assert pending(batch._store._mapping, "x") is not None
    torch.testing.assert_close(model(data.x, data.edge_index, **({key: data[key]} if key else {})), expected)


def test_an_accelerated_model_trims_nothing_unasked():
    batch, plain = one_batch(random_graph(), [2, 2]), pyg.GraphSAGE(6, 6, 2, norm="batch_norm").double()
    model = fanin.accelerate(copy.deepcopy(plain))
    torch.testing.assert_close(model(batch.x, batch.edge_index), plain(batch.x, batch.edge_index))


def test_features_changed_on_the_batch_are_used():
    batch, model = one_batch(random_graph(), [2, 2]), pyg.GraphSAGE(6, 6, 2).double()
    batch.x *= 2
    torch.testing.assert_close(run_trimmed(model, batch), model(batch.x, batch.edge_index)[: len(SEEDS)])


class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList([pyg.SGConv(6, 6, 2), pyg.SAGEConv(6, 6)])

    def forward(self, x, edge_index):
        for conv in self.convs:
            x = conv(x.sin(), edge_index=edge_index)
        return x


def test_a_users_model_may_have_layers_of_several_hops():
    data, model = random_graph(), Own().double()
    expected = model(data.x, data.edge_index)
    torch.testing.assert_close(run_trimmed(model, one_batch(data, [-1] * 3)), expected[SEEDS])
    with pytest.raises(TypeError, match="no ModuleList named convs"):
        run_trimmed(model.convs[0], one_batch(data, [-1]))


class Typed(torch.nn.Module):
    def __init__(self, data):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            pyg.HeteroConv({key: pyg.SAGEConv((-1, -1), 6) for key in data.edge_types}) for _ in range(2)
        )

    def forward(self, x, edge_index):
        for conv in self.convs:
            x = conv(x, edge_index)
        return x


def rsage(data):
    return pyg.to_hetero(pyg.GraphSAGE((-1, -1), 6, 2), data.metadata())


@pytest.mark.parametrize("build", [rsage, Typed])
def test_a_heterogeneous_model_gives_the_whole_graphs_values_and_gradients(build):
    data = typed_graph()
    plain = build(data).double()
    expected = plain(data.x_dict, data.edge_index_dict)["paper"]
    model = copy.deepcopy(plain)
    found = run_trimmed(model, one_batch(data, [-1, -1], ("paper", SEEDS)))
    assert_same_with_gradients(found["paper"], expected[SEEDS], (model.parameters(), plain.parameters()))
    assert found["author"].shape == (0, 6)


@pytest.mark.parametrize("is_typed", [False, True])
def test_large_activations_and_sums_give_the_same(is_typed, monkeypatch):
    data = typed_graph() if is_typed else random_graph()
    model = (rsage(data) if is_typed else pyg.GraphSAGE(6, 6, 2)).double()
    batch, results = one_batch(data, [3, 3], ("paper", SEEDS) if is_typed else SEEDS), []
    for smallest in (1, 1 << 22):
        monkeypatch.setattr("fanin.nn.pooled._SMALLEST_FAULTING", smallest)
        results.append(run_trimmed(model, batch)["paper"] if is_typed else run_trimmed(model, batch))
    assert_same_with_gradients(*results, (model.parameters(), model.parameters()))
    assert not any("forward" in vars(module) or module._forward_pre_hooks for module in model.modules())


def test_empty_types_keep_their_shapes():
    data = typed_graph()
    data["venue"].x = data["venue"].x[:0]
    for key in ("hosts", "rev_hosts", "cites"):
        data[key].edge_index = data[key].edge_index[:, :0]
    model, batch = Typed(data).double(), one_batch(data, [-1, -1], ("paper", SEEDS))
    expected = model(data.x_dict, data.edge_index_dict)["paper"][SEEDS]
    assert batch["venue"].x.shape == (0, 3)
    assert batch["cites"].edge_index.shape == (2, 0)
    found = run_trimmed(model, batch)
    torch.testing.assert_close(found["paper"], expected)
    assert found["venue"].shape == (0, 6)


@pytest.mark.parametrize("name", MODELS)
def test_inference_by_layers_is_exact(name):
    data, (build, key) = random_graph(), MODELS[name]
    model = build().double()
    expected = model.eval()(data.x, data.edge_index, **({key: data[key]} if key else {}))
    found = infer_layerwise(model.train(), data, max_edges=60, **({key: key} if key else {}))
    torch.testing.assert_close(found, expected)
    assert all(module.training for module in model.modules()) and not found.requires_grad


def test_inference_keeps_to_its_budget_and_can_spill_to_files(tmp_path):
    data, layer, seen = random_graph(), fanin.nn.SAGEConv(6, 6).double(), []

    def step(x, graph):
        seen.append((graph.num_destinations, graph.num_edges))
        return layer(x.sin(), graph)

    found = infer_layerwise([step, hop := pyg.APPNP(2, 0.1)], data, max_edges=6, directory=tmp_path)
    torch.testing.assert_close(found, hop(layer(data.x.sin(), data.edge_index), data.edge_index))
    assert all(rows + edges <= 6 or rows == 1 for rows, edges in seen)
    assert [sum(column) for column in zip(*seen, strict=True)] == [data.num_nodes, data.num_edges]
    assert not list(tmp_path.iterdir())


def test_inference_says_when_the_disk_has_no_room(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=0))
    with pytest.raises(OSError, match="GiB are needed in"):
        infer_layerwise([pyg.APPNP(1, 0.1)], random_graph(), directory=tmp_path)


def test_inference_on_a_heterogeneous_graph_is_exact():
    data = typed_graph()
    model = Typed(data).double()
    expected = model(data.x_dict, data.edge_index_dict)
    torch.testing.assert_close(infer_layerwise(model.convs, data, max_edges=80), expected)


def test_inference_refuses_what_it_cannot_split():
    with pytest.raises(ValueError, match="statistics over all vertices"):
        infer_layerwise(pyg.GCN(6, 6, 2, norm="graph_norm").double(), random_graph())
    with pytest.raises(TypeError, match="list of functions"):
        infer_layerwise(Own(), random_graph())
