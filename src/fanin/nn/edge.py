"""Layers whose message is a network of both ends of an edge."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor

from fanin.nn.aggregation import aggregate
from fanin.nn.inputs import Edges, Features, read_edge_features, read_inputs, read_single
from fanin.nn.small import layer_program
from fanin.nn.stock import definition
from fanin.program.tracing import Vertex


@layer_program(cuts_weights=True)
def edge_conv(v: Vertex, conv: pyg.EdgeConv, x_src: Tensor, x_dst: Tensor) -> Tensor:
    x_i, x_j = v.own(x_dst), v.neighbors(x_src)
    return aggregate(v, conv.aggr_module, conv.nn(torch.cat([x_i, x_j - x_i], dim=-1)))


@definition
class EdgeConv(pyg.EdgeConv):
    """`max_j nn(x_i ‖ x_j - x_i)` (Wang et al., 2019), giving one row for each destination."""

    def forward(self, x: Features, edge_index: Edges) -> Tensor:
        graph, x_src, x_dst = read_inputs(self, x, edge_index)
        if x_dst is None:
            raise ValueError("EdgeConv needs the destinations' features")
        return edge_conv(graph, self, x_src, x_dst)


@layer_program(cuts_weights=True)
def pna(v: Vertex, conv: pyg.PNAConv, x_src: Tensor, x_dst: Tensor, edge_attr: Tensor | None) -> Tensor:
    edge = [] if edge_attr is None else [conv.edge_encoder(v.edges(edge_attr))]
    towers = []
    for pre, post, source, own in zip(
        conv.pre_nns, conv.post_nns, _tower_inputs(conv, x_src), _tower_inputs(conv, x_dst), strict=True
    ):
        message = pre(torch.cat([v.own(own), v.neighbors(source), *edge], dim=-1))
        towers.append(post(torch.cat([v.vertices(own), aggregate(v, conv.aggr_module, message)], dim=-1)))
    return conv.lin(torch.cat(towers, dim=-1) if len(towers) > 1 else towers[0])


@definition
class PNAConv(pyg.PNAConv):
    """`post(x_i ‖ ⊕_j pre(x_i ‖ x_j ‖ e_ji))` in each tower, then a linear map, where ⊕ joins every
    aggregator times every degree scaler (Corso et al., 2020). Gives `(destinations, out_channels)`."""

    def forward(self, x: Tensor, edge_index: Edges, edge_attr: Tensor | None = None) -> Tensor:
        graph, x_src, x_dst = read_inputs(self, read_single(self, x), edge_index)
        return pna(graph, self, x_src, x_dst, read_edge_features(edge_index, edge_attr))


def _tower_inputs(conv: pyg.PNAConv, x: Tensor) -> tuple[Tensor, ...]:
    return x.chunk(conv.towers, dim=1) if conv.divide_input else (x,) * conv.towers
