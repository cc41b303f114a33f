"""The gated graph layer: a GRU whose input is the sum of the neighbours' states."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor

from fanin.graph import Graph
from fanin.nn.aggregation import aggregate, weighted
from fanin.nn.inputs import Edges, read_graph, read_single, read_weights
from fanin.nn.linear import has_hooks
from fanin.nn.small import layer_program
from fanin.nn.stock import definition
from fanin.nn.views import for_each_hop
from fanin.program.tracing import Vertex


@layer_program(share=3)
def gated_step(v: Vertex, conv: pyg.GatedGraphConv, step: int, h: Tensor, weight: Tensor | None) -> Tensor:
    own = v.vertices(h[: v.graph.num_destinations] if v.graph.num_destinations < len(h) else h)
    message = weighted(v, v.neighbors(v.sources(h) @ conv.weight[step]), weight)
    return _gru(conv.rnn, aggregate(v, conv.aggr_module, message), own)


def _gru(cell: torch.nn.Module, x: Tensor, h: Tensor) -> Tensor:
    """`cell(x, h)`, written out so that the gates fuse."""
    if type(cell) is not torch.nn.GRUCell or has_hooks(cell):
        return cell(x, h)
    x_reset, x_keep, x_new = F.linear(x, cell.weight_ih, cell.bias_ih).chunk(3, dim=1)
    h_reset, h_keep, h_new = F.linear(h, cell.weight_hh, cell.bias_hh).chunk(3, dim=1)
    new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return new + (x_keep + h_keep).sigmoid() * (h - new)


@definition
class GatedGraphConv(pyg.GatedGraphConv):
    """`num_layers` steps of `h_i ← GRU(Σ_j e_ji W h_j, h_i)`, from `x` padded with zeros to
    `(vertices, out_channels)` (Li et al., 2016)."""

    def forward(self, x: Tensor, edge_index: Edges, edge_weight: Tensor | None = None) -> Tensor:
        x = read_single(self, x)
        rows, width = x.shape
        if width > self.out_channels:
            raise ValueError(
                f"x has {width} features, more than the layer's {self.out_channels} out_channels"
            )

        def read(edges: Edges, weight: Tensor | None) -> tuple[Graph, Tensor | None]:
            return read_graph(self, edges, rows, None), read_weights(self, edges, weight)

        hops = for_each_hop(edge_index, self.num_layers, edge_weight, read)
        h = x if width == self.out_channels else F.pad(x, (0, self.out_channels - width))
        for step, (graph, weight) in enumerate(hops):
            h = gated_step(graph, self, step, h, weight)
        return h
