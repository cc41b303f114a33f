"""Layers on shards give what PyG gives in one process, or refuse."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.testing import assert_close
from torch_geometric.utils import add_self_loops, degree

import fanin
from tests.distributed.threads import on_shards
from tests.nn import catalogue, users
from tests.nn.catalogue import EDGE_ATTR, EDGE_TYPE, E, W, X
from tests.nn.checks import SOURCES, WIDTH, mlp, normal

# Rank 1 owns nothing, and rank 3 only the vertex that has no edges.
OWNERS = torch.tensor([0, 2, 0, 2, 2, 0, 0, 2, 0, 2, 3])
ONE_GRAPH = [
    name
    for name, (_, inputs) in catalogue.CASES.items()
    if all(isinstance(x, Tensor) and (x is E or len(x) != 2) for x in inputs) and any(x is E for x in inputs)
]
REFUSED = {"FastRGCNConv": "reads the edges' sources"}
# PyG itself cannot run these on a graph that has no vertices.
NEED_VERTICES = ("ChebConv", "FeaStConv")


def run(layer, inputs, weight):
    inputs = [x.clone().requires_grad_(x.is_floating_point()) if isinstance(x, Tensor) else x for x in inputs]
    out = layer(*inputs)
    leaves = [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]
    loss = (out * weight(out)).sum()
    gradients = torch.autograd.grad(loss, [*leaves, *layer.parameters()], materialize_grads=True)
    return [out.detach(), *gradients[: len(leaves)]], gradients[len(leaves) :]


def check(plain, inputs, owners=OWNERS, ranks=4):
    layers = [fanin.accelerate(copy.deepcopy(plain)) for _ in range(ranks)]
    rows, parameters = run(plain, inputs, lambda out: normal(*out.shape))

    def on_rank(shard, group):
        def own(x):
            return shard if x is E else x[shard.nodes if len(x) == SOURCES else shard.edges]

        got = run(layers[shard.rank], map(own, inputs), lambda out: own(normal(SOURCES, *out.shape[1:])))
        return got, list(map(own, rows))

    results = on_shards(fanin.Graph(E, SOURCES), owners, ranks, on_rank)
    for ((got, _), expected), layer in zip(results, layers, strict=True):
        assert_close(got, expected)
        assert_close(dict(layer.named_buffers()), dict(plain.named_buffers()))
    shares = zip(*(result[0][1] for result in results), strict=True)
    assert_close(tuple(map(sum, shares)), parameters)


@pytest.mark.parametrize("name", ONE_GRAPH)
def test_pygs_layers(name):
    if name in REFUSED:
        with pytest.raises(ValueError, match=f"{name} {REFUSED[name]}.* on a shard"):
            check(*catalogue.built(name))
    elif name in NEED_VERTICES:
        check(*catalogue.built(name), torch.arange(SOURCES) % 2, 2)
    else:
        check(*catalogue.built(name))


class Tutorial(pyg.MessagePassing):
    def __init__(self):
        super().__init__()
        self.lin = nn.Linear(WIDTH, 3)

    def forward(self, x, edge_index):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        row, col = edge_index
        into, out_of = (degree(end, x.size(0), dtype=x.dtype).pow(-0.5) for end in (col, row))
        return self.propagate(edge_index, x=self.lin(x), norm=out_of[row] * into[col])

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j

    def update(self, total, x):
        return total + x


def normed(width):
    return nn.Sequential(nn.Linear(width, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, WIDTH))


BACKWARDS = {"flow": "target_to_source"}
CASES = {
    "GCN": (lambda: pyg.GCNConv(WIDTH, 3), X, E),
    "GCN, cached": (lambda: pyg.GCNConv(WIDTH, 8, cached=True), X, E),
    "GCN, no loops": (lambda: pyg.GCNConv(WIDTH, 3, add_self_loops=False), X, E),
    "GCN, backwards": (lambda: pyg.GCNConv(WIDTH, 3, **BACKWARDS), X, E, W),
    "GINE, backwards": (lambda: pyg.GINEConv(mlp(WIDTH, 3), edge_dim=3, **BACKWARDS), X, E, EDGE_ATTR),
    "SAGE, max": (lambda: pyg.SAGEConv(WIDTH, 3, "max"), X, E),
    "GAT, wider": (lambda: pyg.GATConv(WIDTH, 8, 2), X, E),
    "RGCN, ids": (lambda: pyg.RGCNConv(SOURCES, 3, 3), torch.arange(SOURCES), E, EDGE_TYPE),
    "batch norm on vertices": (lambda: pyg.GINConv(normed(WIDTH)), X, E),
    "batch norm on edges": (lambda: pyg.EdgeConv(normed(2 * WIDTH)), X, E),
    "batch norm, traced": (lambda: users.EdgeNetwork(normed(2 * WIDTH)), X, E),
    "tutorial": (Tutorial, X, E),
    "attention": (users.Attention, X, E),
}


@pytest.mark.parametrize("name", CASES)
def test_options_and_users_layers(name):
    build, *inputs = CASES[name]
    torch.manual_seed(0)
    check(build().double(), inputs)


@pytest.mark.parametrize("backend", ["llvm", "torch"])
def test_a_traced_layer_fuses_on_each_back_end(backend):
    with fanin.use_backend(backend):
        check(users.Attention().double(), [X, E], torch.arange(SOURCES) % 2, 2)


class Flipping(users.Weighted):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index.flip(0))


def hooked():
    layer = pyg.GCNConv(WIDTH, 3)
    layer.register_message_forward_hook(lambda *_: None)
    return layer


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (users.Normalised, "reads the edges' sources in a step"),
        (Flipping, "uses flip on the sources"),
        (lambda: users.Weighted(**BACKWARDS), "needs flow='source_to_target'"),
        (lambda: pyg.GINConv(pyg.GraphNorm(WIDTH)), "GraphNorm, which sees one rank's rows only"),
        (lambda: pyg.ChebConv(WIDTH, 3, 2, None), "needs lambda_max"),
        (hooked, "has to run, since a hook"),
    ],
)
def test_what_could_be_wrong_is_refused(build, reason):
    layer = fanin.accelerate(build().double())
    with pytest.raises(ValueError, match=reason):
        on_shards(fanin.Graph(E, SOURCES), [0] * SOURCES, 1, lambda shard, _: layer(X, shard))
