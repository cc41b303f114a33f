"""Layers as users write their own. Fanin has no definition of them, and traces them."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import softmax


class Attention(pyg.MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.propagate(edge_index, x=x, q=self.query(x), k=self.key(x))

    def message(self, x_j: Tensor, q_i: Tensor, k_j: Tensor, index: Tensor, size_i: int) -> Tensor:
        return softmax((q_i * k_j).sum(-1, keepdim=True) / q_i.shape[-1] ** 0.5, index, None, size_i) * x_j


class EdgeNetwork(pyg.MessagePassing):
    def __init__(self, width: int) -> None:
        super().__init__("mean")
        self.network = nn.Sequential(
            nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.propagate(edge_index, x=x)

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return self.network(torch.cat([x_i, x_j], -1))
