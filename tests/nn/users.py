"""Layers as people write them, and the comparison of an accelerated model with its plain self."""

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.utils import degree, softmax

import fanin
from tests.nn.checks import WIDTH, check, mlp


class Attention(pyg.MessagePassing):
    def __init__(self, width=WIDTH, **options):
        super().__init__(**options)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.scale = 0.5

    def forward(self, x, edge_index):
        source, own = x if isinstance(x, tuple) else (x, x)
        return self.propagate(edge_index, x=(source, own), k=(self.key(source), self.query(own)))

    def message(self, x_j, k_i, k_j, index, ptr, size_i):
        score = (k_i * k_j).sum(-1, keepdim=True) * self.scale
        return softmax(score, index, ptr, size_i) * x_j


class Weighted(pyg.MessagePassing):
    def forward(self, x, edge_index, edge_weight=None, size=None):
        return self.propagate(edge_index, x=x, edge_weight=edge_weight, size=size)

    def message(self, x_j, edge_weight):
        return x_j.tanh() if edge_weight is None else x_j.tanh() * edge_weight.view(-1, 1)


class Normalised(pyg.MessagePassing):
    """Reads the `edge_index` inside `message`, as PyG's early tutorials did."""

    def forward(self, x, edge_index):
        return self.propagate(edge_index, size=(len(x), len(x)), x=x)

    def message(self, x_j, edge_index, size):
        row, col = edge_index
        scale = (degree(col, size[0], dtype=x_j.dtype) + 1).pow(-0.5)
        return (scale[row] * scale[col]).view(-1, 1) * x_j

    def update(self, total, x):
        return total.relu_() + x


class EdgeNetwork(pyg.MessagePassing):
    def __init__(self, network=None, aggr="mean"):
        super().__init__(aggr)
        self.network = mlp(2 * WIDTH, 8, WIDTH) if network is None else network

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return self.network(torch.cat([x_i, x_j], -1))


class Model(nn.Module):
    """One stock layer and one that is traced."""

    def __init__(self):
        super().__init__()
        self.stock, self.own = pyg.SAGEConv(WIDTH, WIDTH), Attention()

    def forward(self, x, edge_index):
        return self.own(self.stock(x, edge_index).tanh(), edge_index)


@pytest.fixture(autouse=True)
def fuse_small_graphs():
    """Imported by the tests of traced layers, whose graphs would otherwise be left to PyG."""
    with fanin.use_backend("llvm"):
        yield


def twins(build, *args, **options):
    """An accelerated model and a plain one with the same parameters, in float64."""
    torch.manual_seed(0)
    plain = build(*args, **options).double()
    return fanin.accelerate(copy.deepcopy(plain)), plain


def statuses(model, *args, **kwargs):
    return {layer.status for layer in fanin.explain(model, *args, **kwargs).layers}


def check_fused(models, *args, **kwargs):
    check(models, *args, **kwargs)
    kwargs.pop("reference_args", None)
    assert statuses(models[0], *args, **kwargs) == {"fused"}, fanin.explain(models[0], *args, **kwargs)
