"""The layers inside PyG's containers, and with sizes that are found on the first call."""

import pytest
import torch
import torch_geometric.nn as pyg

import fanin.nn
from tests.nn.checks import DESTINATIONS, WIDTH, check, edges, features, twins, weights

FEATURES = {"paper": features(), "author": features(DESTINATIONS, 5)}
EDGES = {
    ("paper", "cites", "paper"): edges(),
    ("paper", "by", "author"): edges(DESTINATIONS),
    ("author", "wrote", "paper"): edges(DESTINATIONS).flip(0),
}


def check_model(build, *args):
    """Build a model from Fanin's layers and from PyG's, let each find its sizes, and compare them."""
    ours, theirs = build(fanin.nn).double(), build(pyg).double()
    ours(*args), theirs(*args)
    ours.load_state_dict(theirs.state_dict())
    assert any(type(module).__module__.startswith("fanin") for module in ours.modules())
    check((ours, theirs), *args)


class Encoder(torch.nn.Module):
    def __init__(self, nn):
        super().__init__()
        self.sage = nn.SAGEConv((-1, -1), 8)
        self.gat = nn.GATConv((-1, -1), 4, heads=2, add_self_loops=False)
        self.transformer = nn.TransformerConv(-1, 3)

    def forward(self, x, edge_index):
        x = self.sage(x, edge_index).relu()
        return self.transformer(self.gat(x, edge_index).tanh(), edge_index)


def test_to_hetero():
    check_model(lambda nn: pyg.to_hetero(Encoder(nn), (list(FEATURES), list(EDGES))), FEATURES, EDGES)


def test_hetero_conv():
    def build(nn):
        layers = [
            nn.GCNConv(-1, 4),
            nn.GraphConv((-1, -1), 4),
            nn.GATv2Conv((-1, -1), 4, add_self_loops=False),
        ]
        return pyg.HeteroConv(dict(zip(EDGES, layers, strict=True)))

    check_model(build, FEATURES, EDGES)


def test_sequential():
    def build(nn):
        layers = [
            (nn.GCNConv(WIDTH, 8), "x, edge_index, weight -> x"),
            torch.nn.ReLU(inplace=True),
            (nn.SAGEConv(8, 3), "x, edge_index -> x"),
        ]
        return pyg.Sequential("x, edge_index, weight", layers)

    check_model(build, features(), edges(), weights())


def test_inside_a_compiled_function():
    def run(nn, layer, x):
        return nn.global_max_pool(layer(x.sin(), edges()).tanh(), torch.arange(len(x)) % 3)

    ours, theirs = twins("GCNConv", WIDTH, 4)
    out = torch.compile(run, backend="eager")(fanin.nn, ours, features())
    torch.testing.assert_close(out, run(pyg, theirs, features()))


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GATv2Conv", "GraphConv", "SGConv"])
@pytest.mark.parametrize("sparse", [False, True])
def test_lazy_sizes(name, sparse):
    ours, theirs = getattr(fanin.nn, name)(-1, 4).double(), getattr(pyg, name)(WIDTH, 4).double()
    out = ours(features().to_sparse_csr() if sparse else features(), edges())
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(out, theirs(features(), edges()))
