"""A graph and two ways to run a model, for the tests of the link, cluster, LADIES and ego samplers."""

import copy

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

import fanin

LAYERS = [GCNConv, SAGEConv, GATConv]


def untidy_graph(nodes=60, edges=400, seed=0):
    """Directed, with hubs, repeated edges, loops and isolated vertices. No vertex has two loops."""
    random = torch.Generator().manual_seed(seed)
    ends = (torch.rand(2, edges, generator=random) ** 2 * (nodes - 2)).long()
    ends = torch.cat([ends[:, ends[0] != ends[1]], torch.arange(0, nodes - 2, 3).expand(2, -1)], 1)
    return Data(
        x=torch.randn(nodes, 3, generator=random, dtype=torch.float64),
        edge_index=ends,
        edge_weight=torch.rand(ends.shape[1], generator=random, dtype=torch.float64) + 0.1,
    )


def stack(layer, depth=2):
    torch.manual_seed(0)
    return torch.nn.ModuleList(layer(3, 3) for _ in range(depth)).double()


def in_pyg(convs, x, edge_index, *edge_values):
    for conv in convs:
        x = conv(x, edge_index, *edge_values).tanh()
    return x


def on_views(convs, batch, *edge_values):
    x = batch.x
    for conv, view in zip(fanin.accelerate(copy.deepcopy(convs)), batch.layers(len(convs)), strict=True):
        x = conv(x, view, *edge_values).tanh()
    return x


def assert_is_part_of(batch, data):
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.equal(batch.x, data.x[batch.n_id])


def induced_edges(data, vertices):
    return torch.isin(data.edge_index, vertices).all(0).nonzero().flatten().tolist()
