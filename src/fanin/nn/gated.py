"""The gated graph layer: a GRU whose input is the sum of the neighbours' states."""

import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor

from fanin.compiler import vertex_program
from fanin.nn.aggregation import aggregate, weighted
from fanin.nn.inputs import Edges, read_graph, read_single, read_weights
from fanin.nn.stock import definition
from fanin.program.tracing import Vertex


@vertex_program
def gated_input(v: Vertex, conv: pyg.GatedGraphConv, step: int, h: Tensor, weight: Tensor | None) -> Tensor:
    return aggregate(v, conv.aggr_module, weighted(v, v.neighbors(v.sources(h) @ conv.weight[step]), weight))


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
        graph = read_graph(self, edge_index, rows, None)
        weight = read_weights(self, edge_index, edge_weight)
        h = x if width == self.out_channels else F.pad(x, (0, self.out_channels - width))
        for step in range(self.num_layers):
            own = h[: graph.num_destinations] if graph.num_destinations < rows else h
            h = self.rnn(gated_input(graph, self, step, h, weight), own)
        return h
