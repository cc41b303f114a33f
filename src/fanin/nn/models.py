"""Stacks of layers for node-level tasks. Their `state_dict`s load into PyG's models of the same names."""

import itertools
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from fanin.graph import Graph, as_graph
from fanin.graph.view import View
from fanin.nn import GATConv, GCNConv, SAGEConv
from fanin.nn.dropout import drop, row_ids
from fanin.nn.pooled import pooled
from fanin.nn.views import gathered


def check_stack(num_layers: int, dropout: float, input_dropout: float) -> None:
    if num_layers < 1:
        raise ValueError(f"num_layers must be at least 1, got {num_layers}")
    for name, rate in (("dropout", dropout), ("input_dropout", input_dropout)):
        if not 0 <= rate < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, got {rate}")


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
        check_stack(num_layers, dropout, input_dropout)
        self.dropout = dropout
        self.input_dropout = input_dropout
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), out_channels or hidden_channels]
        self.convs = nn.ModuleList(
            self._layer(inputs, outputs, is_output=out_channels is not None and depth == num_layers)
            for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths), start=1)
        )

    @abstractmethod
    def _layer(self, in_channels: int, out_channels: int, is_output: bool) -> nn.Module: ...

    def forward(
        self, x: Tensor, graph: Graph | Tensor | list[Any], edge_weight: Tensor | None = None
    ) -> Tensor:
        """(nodes, in_channels) to (nodes, out_channels), over a `Graph` or an `edge_index`.

        Over a batch's `layers`, it gives a row for each seed. Only `GCN` takes `edge_weight`.
        """
        if edge_weight is not None and not isinstance(self, GCN):
            raise ValueError(f"{type(self).__name__} takes no edge weights")
        weights = () if edge_weight is None else (edge_weight,)
        ids = row_ids(graph)
        if not isinstance(graph, list):
            graph = [graph if isinstance(graph, View) else as_graph(graph, x.shape[0])] * len(self.convs)
        for depth, (conv, edges) in enumerate(zip(self.convs, graph, strict=True)):
            if depth:
                x = pooled(torch.relu, x)
            if self.training and (rate := self.dropout if depth else self.input_dropout):
                x = drop(gathered(x), rate, ids)
            x = conv(x, edges, *weights)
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
