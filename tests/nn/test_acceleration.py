"""`accelerate` and `restore` change a model's speed and nothing else."""

import copy
import inspect
import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

import fanin
from tests.nn.checks import DESTINATIONS, SOURCES, WIDTH, check, edges, features, weights
from tests.nn.users import Attention, Model, Weighted, check_fused, statuses, twins
from tests.nn.users import fuse_small_graphs as fuse_small_graphs

ROOT = Path(__file__).resolve().parents[2]
X, E = features(), edges()
FEATURES = {"paper": X, "author": features(DESTINATIONS)}
RELATIONS = {
    ("paper", "cites", "paper"): E,
    ("paper", "by", "author"): edges(DESTINATIONS),
    ("author", "wrote", "paper"): edges(DESTINATIONS).flip(0),
}


def is_accelerated(model):
    with fanin.program.tracing.events.recording() as record:
        model(X, E)
    return len(record) == 2


def test_in_place_with_the_same_parameters_and_text():
    model = Model().double()
    before = [dict(model.named_parameters()), list(model.state_dict()), repr(model), list(vars(model.own))]
    assert not is_accelerated(model)
    assert fanin.accelerate(model) is model and is_accelerated(model)
    assert all(parameter is before[0][name] for name, parameter in model.named_parameters())
    assert [list(model.state_dict()), repr(model), list(vars(model.own))] == before[1:]
    assert type(model.stock) is fanin.nn.SAGEConv and isinstance(model.own, Attention)
    assert inspect.signature(model.own.forward) == inspect.signature(Attention().forward)
    assert not is_accelerated(Model().double())


def test_twice_is_once_and_restore_undoes_it():
    model = fanin.accelerate(fanin.accelerate(Model().double()))
    assert is_accelerated(model)
    assert fanin.restore(model) is model and not is_accelerated(model)
    assert (type(model.stock), type(model.own)) == (pyg.SAGEConv, Attention)
    assert b"fanin" not in pickle.dumps(model)
    assert type(fanin.restore(fanin.nn.GCNConv(1, 1))) is pyg.GCNConv


@pytest.mark.parametrize("change", [fanin.accelerate, fanin.restore])
def test_only_modules_are_taken(change):
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module, not type"):
        change(Model)


def test_training_carries_on_with_the_same_optimizer():
    def trained(midway):
        _, model = twins(Model)
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        for step in range(6):
            model = midway(model) if step == 3 else model
            optimizer.zero_grad()
            model(X, E).square().mean().backward()
            optimizer.step()
        plain = Model().double()
        plain.load_state_dict(model.state_dict())
        return plain(X, E)

    assert_close(trained(fanin.accelerate), trained(lambda model: model))


def test_module_hooks_stay():
    model, calls = Model().double(), []
    for layer in (model.stock, model.own):
        layer.register_forward_hook(lambda *_: calls.append("forward"))
        layer.register_full_backward_hook(lambda *_: calls.append("backward"))
    fanin.accelerate(model)(X.clone().requires_grad_(), E).sum().backward()
    assert calls == ["forward", "forward", "backward", "backward"]


def saved_and_loaded(model):
    torch.save(model, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, saved_and_loaded, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_copies_are_accelerated_and_independent(duplicate):
    model, plain = twins(Model)
    model(X, E)
    other = duplicate(model)
    torch.nn.init.zeros_(model.own.key.weight)
    assert is_accelerated(other)
    check((other, plain), X, E)


def test_a_new_layer_of_the_same_type_works():
    layer = type(fanin.accelerate(Weighted()))("max")
    check_fused((layer, Weighted("max")), X, E)


FRESH_PROCESS = """
import sys, torch, torch_geometric as pyg
def state():
    owners = [m for name, m in sys.modules.items() if name.startswith("torch_geometric") and name in names]
    owners += [pyg.nn.MessagePassing, pyg.nn.GCNConv, pyg.nn.Aggregation, torch.Tensor, torch.nn.Module]
    return [{key: id(value) for key, value in vars(owner).items() if key[:2] != "__"} for owner in owners]
names = set(sys.modules)
before = state()
import fanin
fanin.accelerate, fanin.explain, fanin.nn.GCNConv
assert state() == before, "importing Fanin changed PyG"
model, x, edge_index, expected = torch.load(sys.argv[1], weights_only=False)
with fanin.program.tracing.events.recording() as record:
    torch.testing.assert_close(model(x, edge_index), expected)
assert len(record) == 2, record
"""


def test_a_fresh_process_finds_pyg_unchanged_and_loads_a_saved_model(tmp_path):
    model, plain = twins(Model)
    torch.save((model, X, E, plain(X, E).detach()), tmp_path / "model.pt")
    command = [sys.executable, "-c", FRESH_PROCESS, tmp_path / "model.pt"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("layer", [pyg.GCNConv, pyg.LEConv])
def test_torchscript_needs_restore(layer):
    model, plain = twins(layer, WIDTH, 3)
    with pytest.raises(RuntimeError, match=r"fanin\.restore"):
        torch.jit.script(model)
    assert_close(torch.jit.script(fanin.restore(model))(X, E), plain(X, E))


def test_explain_mode_outlives_accelerate_and_restore():
    layer, plain = Weighted(), Weighted()
    for model in (layer, plain):
        model.explain, model._edge_mask = True, weights()
    check_fused((fanin.accelerate(layer), plain), X, E)
    assert torch.equal(fanin.restore(layer)(X, E), plain(X, E))
    assert b"fanin" not in pickle.dumps(layer)


@pytest.mark.parametrize(
    "build",
    [
        lambda: pyg.GCN(WIDTH, 8, 2, 3, norm="batch_norm", jk="cat"),
        lambda: pyg.GraphSAGE(WIDTH, 8, 2, aggr="max"),
        lambda: pyg.GIN(WIDTH, 8, 2),
        lambda: pyg.GAT(WIDTH, 8, 2, v2=True, heads=2),
        lambda: pyg.PNA(WIDTH, 8, 2, aggregators=["mean", "min"], scalers=["linear"], deg=torch.ones(4)),
        lambda: pyg.EdgeCNN(WIDTH, 8, 2),
        lambda: pyg.DeepGCNLayer(pyg.GENConv(WIDTH, WIDTH), torch.nn.LayerNorm(WIDTH), torch.nn.ReLU(True)),
        lambda: pyg.Sequential(
            "x, e",
            [(pyg.GCNConv(WIDTH, WIDTH), "x, e -> x"), torch.nn.ReLU(True), (Attention(), "x, e -> x")],
        ),
    ],
    ids=["GCN", "GraphSAGE", "GIN", "GAT", "PNA", "EdgeCNN", "DeepGCN", "Sequential"],
)
def test_pygs_models(build):
    check_fused(twins(build), X, E)
    check(twins(build), X, fanin.Graph(E, SOURCES), reference_args=(X, E))


@pytest.mark.parametrize(
    "build",
    [
        lambda: pyg.DirGNNConv(pyg.LEConv(WIDTH, 3)),
        lambda: pyg.GPSConv(WIDTH, pyg.ResGatedGraphConv(WIDTH, WIDTH)),
        lambda: pyg.AntiSymmetricConv(WIDTH),
    ],
    ids=["DirGNN", "GPS", "AntiSymmetric"],
)
def test_layers_that_wrap_layers(build):
    check_fused(twins(build), X, E)


def test_lazy_sizes_are_found_after_accelerating():
    plain = pyg.GeneralConv(-1, 3).double()
    layer = fanin.accelerate(copy.deepcopy(plain))
    layer(X, E), plain(X, E)
    layer.load_state_dict(plain.state_dict())
    check_fused((layer, plain), X, E)


@pytest.mark.parametrize("accelerate_first", [False, True])
def test_to_hetero(accelerate_first):
    metadata = (list(FEATURES), list(RELATIONS))
    plain = pyg.to_hetero(Model(), metadata).double()
    if accelerate_first:
        model = pyg.to_hetero(fanin.accelerate(Model()), metadata).double()
    else:
        model = fanin.accelerate(pyg.to_hetero(Model(), metadata)).double()
    model.load_state_dict(plain.state_dict())
    with fanin.program.tracing.events.recording() as record:
        model(FEATURES, RELATIONS)
    assert len(record) == 6
    check_fused((model, plain), FEATURES, RELATIONS)


def test_to_hetero_with_bases():
    class Encoder(Model):
        def __init__(self):
            super().__init__()
            self.own = pyg.LEConv(WIDTH, 3)

    models = twins(lambda: pyg.to_hetero_with_bases(Encoder(), (list(FEATURES), list(RELATIONS)), 2))
    assert_close(*(model(FEATURES, RELATIONS) for model in models))


def test_hetero_layers_take_graphs_and_empty_relations():
    def build():
        layers = [pyg.GCNConv(WIDTH, WIDTH), Attention(), pyg.GATConv(WIDTH, WIDTH, add_self_loops=False)]
        return pyg.HeteroConv(dict(zip(RELATIONS, layers, strict=True)))

    graphs = {
        key: fanin.Graph(value, (len(FEATURES[key[0]]), len(FEATURES[key[2]])))
        for key, value in RELATIONS.items()
    }
    for model in (build, lambda: pyg.HANConv(WIDTH, 4, (list(FEATURES), list(RELATIONS)))):
        check_fused(twins(model), FEATURES, graphs, reference_args=(FEATURES, RELATIONS))
    without_authors = {key: value if key[1] == "cites" else value[:, :0] for key, value in RELATIONS.items()}
    assert_close(*(model({"paper": X, "author": X[:0]}, without_authors) for model in twins(build)))


def test_a_heterogeneous_model_on_acm(shared_data):
    folder = shared_data / "hetero-acm"
    papers = torch.from_numpy(scipy.sparse.load_npz(folder / "p_feat.npz").toarray()).double()
    x, relations = {"paper": papers}, {}
    for kind, file in (("author", "pa.txt"), ("subject", "ps.txt")):
        edge_index = torch.from_numpy(np.loadtxt(folder / file, dtype=np.int64).T)
        relations["paper", "to", kind], relations[kind, "to", "paper"] = edge_index, edge_index.flip(0)
        x[kind] = features(int(edge_index[1].max()) + 1)

    class Encoder(Model):
        def __init__(self):
            super().__init__()
            self.stock = pyg.SAGEConv((-1, -1), WIDTH)

    plain = pyg.to_hetero(Encoder(), (list(x), list(relations))).double()
    plain(x, relations)
    model = fanin.accelerate(copy.deepcopy(plain))
    check((model, plain), x, relations)
    assert statuses(model, x, relations) == {"fused"}
