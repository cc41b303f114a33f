"""Graph isomorphism layers: a network applied to the sum of a vertex and its neighbours."""

import torch_geometric.nn as pyg
from torch import Tensor

from fanin.nn.aggregation import aggregate, weighted
from fanin.nn.inputs import (
    Edges,
    Features,
    Size,
    neighbors,
    read_edge_features,
    read_inputs,
    read_matrix_weights,
)
from fanin.nn.small import layer_program
from fanin.nn.stock import definition
from fanin.program.tracing import Vertex


@layer_program(share=0.5)
def gin(
    v: Vertex,
    conv: pyg.GINConv,
    x_src: Tensor,
    x_dst: Tensor | None,
    own_weight: Tensor,
    weight: Tensor | None,
) -> Tensor:
    return _update(v, conv, weighted(v, neighbors(v, x_src), weight), x_dst, own_weight)


@definition
class GINConv(pyg.GINConv):
    """`nn((1 + ε) x_i + Σ_j x_j)` (Xu et al., 2019), giving one row for each destination."""

    def forward(self, x: Features, edge_index: Edges, size: Size = None) -> Tensor:
        graph, x_src, x_dst = read_inputs(self, x, edge_index, size, keep_table=True)
        return gin(graph, self, x_src, x_dst, 1 + self.eps, read_matrix_weights(self, edge_index))


@layer_program(share=0.5)
def gine(
    v: Vertex, conv: pyg.GINEConv, x_src: Tensor, x_dst: Tensor | None, own_weight: Tensor, edge_attr: Tensor
) -> Tensor:
    edge = v.edges(edge_attr) if conv.lin is None else conv.lin(v.edges(edge_attr))
    return _update(v, conv, (v.neighbors(x_src) + edge).relu(), x_dst, own_weight)


@definition
class GINEConv(pyg.GINEConv):
    """`nn((1 + ε) x_i + Σ_j relu(x_j + e_ji))` (Hu et al., 2020), giving one row for each destination."""

    def forward(
        self, x: Features, edge_index: Edges, edge_attr: Tensor | None = None, size: Size = None
    ) -> Tensor:
        graph, x_src, x_dst = read_inputs(self, x, edge_index, size)
        edge_attr = read_edge_features(edge_index, edge_attr)
        if edge_attr is None:
            raise ValueError("GINEConv needs edge_attr")
        if self.lin is None and edge_attr.shape[-1] != x_src.shape[-1]:
            raise ValueError(
                f"x has {x_src.shape[-1]} features and edge_attr has {edge_attr.shape[-1]}: "
                "set GINEConv's edge_dim to map one to the other"
            )
        return gine(graph, self, x_src, x_dst, 1 + self.eps, edge_attr)


def _update(
    v: Vertex, conv: pyg.GINConv | pyg.GINEConv, message: Tensor, x_dst: Tensor | None, own_weight: Tensor
) -> Tensor:
    total = aggregate(v, conv.aggr_module, message)
    if x_dst is not None:
        total = total + own_weight * v.vertices(x_dst)
    return conv.nn(total)
