"""Small stacks of every kind that GIST splits, and a graph for them."""

import torch
import torch_geometric.nn as pyg

from fanin.nn import models
from tests.reference import random_edges

NODES, FEATURES, CLASSES = 30, 7, 3
EDGES = random_edges(NODES, NODES, 120)
STACKS = {
    "gcn": lambda hidden, depth: models.GCN(FEATURES, hidden, depth, CLASSES, 0.2),
    "sage": lambda hidden, depth: models.GraphSAGE(FEATURES, hidden, depth, CLASSES, 0.2),
    "gat": lambda hidden, depth: models.GAT(FEATURES, 2 * hidden, depth, CLASSES, 0.2, heads=2),
    "pyg gcn": lambda hidden, depth: pyg.GCN(FEATURES, hidden, depth, CLASSES, act="elu", bias=False),
    "pyg sage": lambda hidden, depth: pyg.GraphSAGE(FEATURES, hidden, depth, root_weight=False, aggr="sum"),
    "pyg gat": lambda hidden, depth: pyg.GAT(FEATURES, 3 * hidden, depth, CLASSES, heads=3, residual=True),
}


def stack(kind, hidden=11, depth=3, dtype=torch.float64):
    """With no parameter left at zero."""
    torch.manual_seed(0)
    model = STACKS[kind](hidden, depth).to(dtype)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return model.eval()


def features(dtype=torch.float64):
    return torch.randn(NODES, FEATURES, dtype=dtype, generator=torch.Generator().manual_seed(1)).relu()


def weights_of(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}
