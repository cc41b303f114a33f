"""What every definition shares: it stands wherever PyG's layer does, and hands PyG what it cannot serve."""

import copy
import inspect
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

import fanin
import fanin.nn
from fanin.nn import stock
from fanin.program.tracing import events
from tests.nn.checks import (
    DESTINATIONS,
    EDGES,
    SOURCES,
    WIDTH,
    check,
    edges,
    features,
    matrix,
    mlp,
    normal,
    pair,
    twins,
    weights,
)

pytestmark = pytest.mark.fused_and_not

ARGUMENTS = {
    "APPNP": (2, 0.1),
    "EdgeConv": (mlp(2 * WIDTH, 4),),
    "GATConv": (WIDTH, 4),
    "GATv2Conv": (WIDTH, 4),
    "GCNConv": (WIDTH, 4),
    "GINConv": (mlp(WIDTH, 4),),
    "GINEConv": (mlp(WIDTH, 4),),
    "GatedGraphConv": (WIDTH, 1),
    "GraphConv": (WIDTH, 4),
    "PNAConv": (WIDTH, 4, ["mean", "max"], ["identity", "linear"], torch.tensor([1, 2, 3])),
    "RGCNConv": (WIDTH, 4, 3),
    "SAGEConv": (WIDTH, 4),
    "SGConv": (WIDTH, 4),
    "TransformerConv": (WIDTH, 4),
}
EDGE_INPUTS = {"GINEConv": (normal(EDGES, WIDTH),), "RGCNConv": (torch.arange(EDGES) % 3,)}
BIPARTITE = sorted(ARGUMENTS.keys() - {"APPNP", "GCNConv", "GatedGraphConv", "PNAConv", "SGConv"})
names = pytest.mark.parametrize("name", ARGUMENTS)


def build(name, **options):
    return twins(name, *ARGUMENTS[name], **options)


def inputs(name, x=None, edge_index=None):
    return (
        features() if x is None else x,
        edges() if edge_index is None else edge_index,
        *EDGE_INPUTS.get(name, ()),
    )


def test_every_definition_is_exported_and_tested_here():
    assert {getattr(pyg, name): getattr(fanin.nn, name) for name in ARGUMENTS} == stock.DEFINITIONS


@names
def test_the_arguments_are_pygs(name):
    def arguments(package):
        parameters = inspect.signature(getattr(package, name).forward).parameters
        return [(parameter.name, parameter.default) for parameter in parameters.values()]

    assert arguments(fanin.nn) == arguments(pyg)


@names
def test_nothing_is_left_to_gather_and_scatter(name):
    with fanin.use_backend("llvm"), events.recording() as record:
        build(name)[0](*inputs(name))
    assert record
    assert [event for event in record if getattr(event, "backend", None) != "llvm"] == []


@names
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
def test_lower_precision(name, precision):
    ours, theirs = build(name)
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    args = [arg.to(dtype) if arg.is_floating_point() else arg for arg in inputs(name)]
    with torch.autocast("cpu", enabled=precision == "autocast"):
        out = ours.to(dtype)(args[0].requires_grad_(), *args[1:])
    out.sum().backward()
    expected = theirs(*inputs(name))
    assert (out - expected).norm() < (1e-5 if precision == "float32" else 2e-2) * expected.norm()
    assert args[0].grad.isfinite().all()
    assert precision == "autocast" or out.dtype == dtype


@names
@pytest.mark.parametrize("has_values", [False, True])
def test_a_sparse_tensor_of_torch_sparse(name, has_values, monkeypatch):
    monkeypatch.setattr("torch_geometric.typing.WITH_SOFTMAX", False)  # pyg-lib's has no float64
    adj_t = pytest.importorskip("torch_sparse").SparseTensor.from_dense(matrix().to_dense(), has_values)
    options = {"improved": True} if name == "GCNConv" else {}
    if name == "GINEConv":
        adj_t = adj_t.set_value(normal(adj_t.nnz(), WIDTH), layout="coo")
    if name == "RGCNConv":
        adj_t = adj_t.set_value(torch.arange(adj_t.nnz()) % 3, layout="coo")
    check(build(name, **options), features(), adj_t)


@names
def test_a_stock_layer_becomes_a_definition_and_back_by_its_class(name):
    ours, theirs = build(name)
    swapped = copy.deepcopy(theirs)
    swapped.__class__, ours.__class__ = type(ours), type(theirs)
    check((swapped, ours), *inputs(name))


@names
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies(name, duplicate):
    ours, theirs = build(name)
    ours(*inputs(name))
    assert type(duplicate(ours)) is type(ours)
    check((duplicate(ours), theirs), *inputs(name))


@names
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize(
    "spell",
    [lambda e: fanin.Graph(e, SOURCES), EdgeIndex, torch.Tensor.int],
    ids=["Graph", "EdgeIndex", "int32"],
)
def test_other_spellings_of_the_edges(name, flow, spell):
    check(build(name, flow=flow), *inputs(name, None, spell(edges())), reference_args=inputs(name))


@pytest.mark.parametrize("name", BIPARTITE)
@pytest.mark.parametrize("handed_over", [False, True])
def test_the_destinations_of_a_narrowing_graph_are_its_first_sources(name, handed_over):
    ours, theirs = build(name)
    if handed_over:
        ours.register_message_forward_hook(lambda *_: None)
    x, edge_index = features(), edges(DESTINATIONS)
    out = ours(*inputs(name, x, fanin.Graph(edge_index, (SOURCES, DESTINATIONS))))
    assert_close(out, theirs(*inputs(name, (x, x[:DESTINATIONS]), edge_index)))


@pytest.mark.parametrize("name", ["GatedGraphConv", "PNAConv", "SAGEConv", "GATConv"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_narrowing_graph_gives_the_first_rows(name, sparse):
    ours, theirs = build(name)
    x, edge_index = features(), edges(DESTINATIONS)
    out = ours(x.to_sparse_csr() if sparse else x, fanin.Graph(edge_index, (SOURCES, DESTINATIONS)))
    assert_close(out, theirs(x, edge_index)[:DESTINATIONS])


@pytest.mark.parametrize("name", sorted(ARGUMENTS.keys() - {"RGCNConv"}))  # PyG cannot mask RGCN's edges
def test_edge_masks_apply(name):
    both = build(name)
    unmasked = both[0](*inputs(name))
    for layer in both:
        set_masks(layer, normal(EDGES), edges())
    check(
        both,
        *inputs(name, None, fanin.Graph(edges(), SOURCES)),
        reference_args=inputs(name),
        handed_over=True,
    )
    assert not torch.allclose(both[0](*inputs(name)), unmasked)
    for layer in both:
        clear_masks(layer)
    check(both, *inputs(name))


@names
@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
def test_hooks_run(name, step):
    both = build(name)
    handles = [getattr(layer, f"register_{step}_forward_hook")(lambda *args: 2 * args[2]) for layer in both]
    check(both, *inputs(name), handed_over=True)
    for handle in handles:
        handle.remove()
    check(both, *inputs(name))


def test_a_handed_over_graph_keeps_its_size():
    both, x = build("SAGEConv"), (features(), None)
    both[0].register_message_forward_hook(lambda *_: None)
    out = both[0](x, fanin.Graph(edges(DESTINATIONS), (SOURCES, DESTINATIONS)))
    assert_close(out, both[1](x, edges(DESTINATIONS), size=(SOURCES, DESTINATIONS)))


@pytest.mark.parametrize(
    ("name", "options", "x", "edge_index"),
    [
        ("GCNConv", {"decomposed_layers": 2}, features(), edges()),
        ("GCNConv", {}, normal(2, SOURCES, WIDTH), edges()),
        ("SAGEConv", {"node_dim": 0}, normal(SOURCES, 2, WIDTH), edges()),
        ("APPNP", {"node_dim": -1, "normalize": False}, normal(3, SOURCES), edges()),
        ("SAGEConv", {"flow": "target_to_source", "root_weight": False}, pair(), edges(DESTINATIONS)),
    ],
)
def test_calls_that_go_to_pyg(name, options, x, edge_index):
    check(build(name, **options), x, edge_index, handed_over=True)


def test_an_untested_pyg_release_runs_its_own_layer(monkeypatch):
    monkeypatch.setattr(stock, "PYG_RELEASE", "2.99")
    check(build("GCNConv"), features(), edges(), weights(), handed_over=True)


class Squared(fanin.nn.SAGEConv):
    def message(self, x_j):
        return x_j.square()


class Shifted(fanin.nn.SAGEConv):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) + 1


def test_an_overridden_step_is_used():
    ours, theirs = Squared(WIDTH, 4).double(), pyg.SAGEConv(WIDTH, 4).double()
    theirs.load_state_dict(ours.state_dict())
    theirs.message = lambda x_j: x_j.square()
    check((ours, theirs), features(), edges(), handed_over=True)
    ours.__class__, ours.message = fanin.nn.SAGEConv, theirs.message
    check((ours, theirs), features(), edges(), handed_over=True)


def test_a_subclass_that_keeps_the_steps_keeps_the_definition():
    ours, theirs = Shifted(WIDTH, 4).double(), pyg.SAGEConv(WIDTH, 4).double()
    theirs.load_state_dict(ours.state_dict())
    theirs.register_forward_hook(lambda module, args, out: out + 1)
    check((ours, theirs), features(), edges())
