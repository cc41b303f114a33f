"""Layers that add a linear map of the neighbours' aggregate to one of the vertex itself."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch.nn import Module

from fanin.nn.aggregation import aggregate, is_linear, weighted
from fanin.nn.inputs import Edges, Features, Size, neighbors, read_inputs, read_matrix_weights, read_weights
from fanin.nn.linear import add_bias, is_plain, multiply, project
from fanin.nn.small import layer_program
from fanin.nn.stock import definition
from fanin.program.tracing import Vertex


@layer_program()
def sage(v: Vertex, conv: pyg.SAGEConv, x_src: Tensor, x_dst: Tensor | None, weight: Tensor | None) -> Tensor:
    if conv.project:
        x_src = project(conv.lin, x_src, v.sources).relu()
    out = _mapped_aggregate(v, conv.lin_l, conv.aggr_module, x_src, weight)
    if conv.root_weight and x_dst is not None:
        out = out + project(conv.lin_r, x_dst, v.vertices)
    return out


@definition
class SAGEConv(pyg.SAGEConv):
    """`W₁ x_i + W₂ mean_j x_j + b` (Hamilton et al., 2017), giving `(destinations, out_channels)`."""

    def forward(self, x: Features, edge_index: Edges, size: Size = None) -> Tensor:
        graph, x_src, x_dst = read_inputs(
            self, x, edge_index, size, keep_sparse=True, keep_table=not self.project
        )
        out = sage(graph, self, x_src, x_dst, read_matrix_weights(self, edge_index))
        return F.normalize(out, dim=-1) if self.normalize else out


@layer_program()
def graph_conv(
    v: Vertex, conv: pyg.GraphConv, x_src: Tensor, x_dst: Tensor | None, weight: Tensor | None
) -> Tensor:
    out = _mapped_aggregate(v, conv.lin_rel, conv.aggr_module, x_src, weight)
    return out if x_dst is None else out + project(conv.lin_root, x_dst, v.vertices)


@definition
class GraphConv(pyg.GraphConv):
    """`W₁ x_i + W₂ Σ_j e_ji x_j + b` (Morris et al., 2019), giving `(destinations, out_channels)`."""

    def forward(
        self, x: Features, edge_index: Edges, edge_weight: Tensor | None = None, size: Size = None
    ) -> Tensor:
        graph, x_src, x_dst = read_inputs(self, x, edge_index, size, keep_sparse=True, keep_table=True)
        return graph_conv(graph, self, x_src, x_dst, read_weights(self, edge_index, edge_weight))


def _mapped_aggregate(
    v: Vertex, lin: Module, aggr: pyg.Aggregation, x: Tensor, weight: Tensor | None
) -> Tensor:
    """`lin` of the aggregate of the neighbours' `x`."""
    if x.layout is not torch.strided:
        if is_linear(aggr) and is_plain(lin):  # mapping first is the same, and keeps x sparse
            return add_bias(
                aggregate(v, aggr, weighted(v, v.neighbors(multiply(x, lin.weight)), weight)), lin.bias
            )
        x = x.to_dense()
    return lin(aggregate(v, aggr, weighted(v, neighbors(v, x), weight)))
