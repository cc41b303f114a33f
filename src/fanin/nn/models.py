"""Stacks of layers for node-level tasks. Their `state_dict`s load into PyG's models of the same names."""

import itertools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fanin.graph import Graph, as_graph
from fanin.graph.view import View
from fanin.nn import GATConv, GCNConv, SAGEConv
from fanin.nn.pooled import pooled
from fanin.nn.views import gathered


class LayerStack(nn.Module, ABC):
    """`num_layers` layers with a ReLU and dropout between each two.

    `x` may be dense or a sparse CSR tensor. `input_dropout` acts on it before the first layer.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        *,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, got {num_layers}")
        for name, rate in (("dropout", dropout), ("input_dropout", input_dropout)):
            if not 0 <= rate < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, got {rate}")
        self.dropout = dropout
        self.input_dropout = input_dropout
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels or hidden_channels]
        self.convs = nn.ModuleList(
            self._layer(inputs, outputs, is_output=out_channels is not None and depth == num_layers)
            for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths), start=1)
        )

    @abstractmethod
    def _layer(self, in_channels: int, out_channels: int, is_output: bool) -> nn.Module: ...

    def forward(self, x: Tensor, graph: Graph | Tensor | list[Any]) -> Tensor:
        """(nodes, in_channels) to (nodes, out_channels), over a `Graph` or an `edge_index`.

        Over a batch's `layers`, it gives a row for each seed.
        """
        if not isinstance(graph, list):
            graph = [graph if isinstance(graph, View) else as_graph(graph, x.shape[0])] * len(self.convs)
        for depth, (conv, edges) in enumerate(zip(self.convs, graph, strict=True)):
            if depth:
                x = pooled(torch.relu, x)
            if self.training and (rate := self.dropout if depth else self.input_dropout):
                x = drop(gathered(x), rate)
            x = conv(x, edges)
        return x


class GCN(LayerStack):
    """A stack of `GCNConv` layers."""

    def _layer(self, in_channels: int, out_channels: int, is_output: bool) -> nn.Module:
        return GCNConv(in_channels, out_channels)


class GraphSAGE(LayerStack):
    """A stack of `SAGEConv` layers."""

    def _layer(self, in_channels: int, out_channels: int, is_output: bool) -> nn.Module:
        return SAGEConv(in_channels, out_channels)


class GAT(LayerStack):
    """A stack of `GATConv` layers, with `dropout` on the attention weights too.

    The heads share out a hidden layer's width. In the output layer they are averaged.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        *,
        input_dropout: float = 0.0,
        heads: int = 1,
    ) -> None:
        if heads < 1 or hidden_channels % heads:
            raise ValueError(f"heads ({heads}) must divide hidden_channels ({hidden_channels})")
        self.heads = heads
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, dropout, input_dropout=input_dropout
        )

    def _layer(self, in_channels: int, out_channels: int, is_output: bool) -> nn.Module:
        width = out_channels if is_output else out_channels // self.heads
        return GATConv(in_channels, width, heads=self.heads, concat=not is_output, dropout=self.dropout)


def drop(x: Tensor, rate: float) -> Tensor:
    """Dropout, of a dense tensor or of a CSR tensor's stored values. `torch.manual_seed` repeats it."""
    if rate == 0:
        return x
    if x.layout == torch.sparse_csr:
        values = drop(x.values(), rate)
        return torch.sparse_csr_tensor(
            x.crow_indices(), x.col_indices(), values, x.shape, check_invariants=False
        )
    if x.device.type != "cpu":
        return nn.functional.dropout(x, rate)
    # Torch's CPU dropout draws one number at a time, which would cost more than the layers do.
    # Sixteen raw bits for each element are an order of magnitude quicker.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = generator.random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
    threshold = int(rate * 2**16)
    scale = np.multiply(bits >= threshold, np.float32(2**16 / (2**16 - threshold)))
    return x * torch.from_numpy(scale).view(x.shape).to(x.dtype)
