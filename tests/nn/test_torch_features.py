"""An accelerated model among torch's other features, and PyG's explainers."""

import copy
import datetime
import gc
import sys

import pytest
import torch
import torch.distributed as dist
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer

import fanin
from fanin.program.tracing import events
from tests.nn.checks import SOURCES, WIDTH, check, edges, features
from tests.nn.users import Attention, EdgeNetwork, Model, check_fused, twins
from tests.nn.users import fuse_small_graphs as fuse_small_graphs
from tests.ranks import Nodes

X, E = features(), edges()


def gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("build", [Model, EdgeNetwork])
def test_autocast(build):
    model, plain = twins(build)
    exact = plain(X, E)
    expected = gradients(plain, exact.square().sum())
    with torch.autocast("cpu", torch.bfloat16):
        result, pygs = model.float()(X.float(), E), copy.deepcopy(plain).float()(X.float(), E)
    assert result.dtype == pygs.dtype
    assert_close(result.double(), exact, atol=0.03, rtol=0.03)
    for found, wanted in zip(gradients(model, result.float().square().sum()), expected, strict=True):
        assert (found - wanted).norm() <= 0.1 * wanted.norm() + 0.01


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_inference_and_then_training(mode):
    model, plain = twins(Model)
    with mode():
        x, edge_index = X.clone(), E.clone()
        for _ in range(2):
            result = model(x, edge_index)
            assert not result.requires_grad
            assert_close(result, plain(x, edge_index))
            edge_index[0, :5] = 0
    check((model, plain), X, edge_index.clone())


def test_a_step_may_change_its_arguments_in_place_under_inference_mode():
    class Changing(pyg.MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x, own=x * 2)

        def update(self, total, own):
            return own.add_(total)

    with torch.inference_mode():
        assert_close(*(layer(X, E) for layer in twins(Changing)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_dropout(reentrant):
    model, _ = twins(lambda: EdgeNetwork(torch.nn.Sequential(torch.nn.Linear(12, 6), torch.nn.Dropout())))
    stock = fanin.accelerate(pyg.GATConv(WIDTH, 2, dropout=0.5).double())

    def both(x):
        return stock(model(x, E), E)

    found = []
    for run in (both, lambda x: checkpoint(both, x, use_reentrant=reentrant)):
        torch.manual_seed(0)
        x = X.clone().requires_grad_()
        run(x).square().sum().backward()
        found.append(x.grad)
    assert_close(*found)


def test_a_checkpoint_inside_message():
    class Thrifty(EdgeNetwork):
        def message(self, x_i, x_j):
            return checkpoint(self.network, torch.cat([x_i, x_j], -1), use_reentrant=False)

    check(twins(Thrifty), X, E)


def train_on_rank():
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
    model, plain = twins(Model)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    graphs = (E, E.flip(0)[:, 5:])
    for _ in range(2):
        model.zero_grad()
        with fanin.use_backend("llvm"):
            parallel(X, graphs[dist.get_rank()]).square().sum().backward()
    expected = gradients(plain, sum(plain(X, graph).square().sum() for graph in graphs) / 2)
    assert_close(tuple(parameter.grad for parameter in model.parameters()), expected)
    # If the wrapper outlived the group, torch would join Gloo's threads while holding Python's lock,
    # which one of them may still need.
    del parallel
    gc.collect()
    dist.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_distributed_data_parallel(tmp_path):
    outcomes = Nodes(tmp_path, 2, train_on_rank, GLOO_SOCKET_IFNAME="lo").finish()
    assert [status for status, _, _ in outcomes] == [0, 0], outcomes


@pytest.mark.parametrize("as_graph", [False, True])
def test_compiling_the_surrounding_model(as_graph):
    model, plain = twins(Model)
    compiled = torch.compile(model, backend="aot_eager")
    for edge_index in (E, E[:, 4:].flip(0)):
        with events.recording() as record:
            result = compiled(X, fanin.Graph(edge_index, SOURCES) if as_graph else edge_index)
        assert [type(event) for event in record] == [events.Ran] * 2
        expected = plain(X, edge_index)
        assert_close(result, expected)
        assert_close(gradients(model, result.square().sum()), gradients(plain, expected.square().sum()))
    assert [layer.status for layer in fanin.explain(compiled, X, E).layers] == ["fused"] * 2
    torch.compiler.reset()


def explanation(model, algorithm, **masks):
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    torch.manual_seed(0)
    return Explainer(model, algorithm, "model", config, edge_mask_type="object", **masks)(
        X.float(), E, index=2
    )


def test_gnn_explainer():
    models = [model.float() for model in twins(Model)]
    found, expected = (explanation(model, GNNExplainer(5), node_mask_type="attributes") for model in models)
    assert found.edge_mask.std() > 0
    assert_close((found.edge_mask, found.node_mask), (expected.edge_mask, expected.node_mask))
    check_fused([model.double() for model in models], X, E)


def test_attention_explainer():
    found, expected = (
        explanation(model.float(), AttentionExplainer()) for model in twins(pyg.GAT, WIDTH, 4, 2)
    )
    assert_close(found.edge_mask, expected.edge_mask)


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_torch_func(transform):
    assert_close(*(transform(lambda x, layer=layer: layer(x, E))(X) for layer in twins(Attention)))
    assert_close(
        *(transform(lambda x, layer=layer: layer(x, E))(X) for layer in twins(pyg.SAGEConv, WIDTH, 2))
    )


def test_functional_call():
    model, plain = twins(Model)
    others = {name: parameter.detach().sin() for name, parameter in plain.named_parameters()}
    assert_close(*(torch.func.functional_call(one, others, (X, E)) for one in (model, plain)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("recipe", [(Attention,), (pyg.SAGEConv, WIDTH, 2)])
def test_an_export_of_a_layer_is_pygs(recipe):
    layer, plain = twins(*recipe)
    other = (X.cos(), E.flip(0))
    assert_close(torch.jit.trace(layer, (X, E))(*other), plain(*other))
    assert_close(torch.export.export(layer, (X, E)).module()(*other), plain(*other))
