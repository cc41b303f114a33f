"""Layers that multiply by the normalised adjacency matrix Â = D^-½ (A + I) D^-½."""

from functools import partial

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor

from fanin.graph.view import View
from fanin.nn.aggregation import is_linear
from fanin.nn.inputs import Edges, at_both_ends, read_single
from fanin.nn.linear import add_bias, is_plain, multiply, project
from fanin.nn.normalization import Adjacency, normalized, read_adjacency, smooth
from fanin.nn.small import layer_program
from fanin.nn.stock import definition
from fanin.nn.views import first_rows, for_each_hop
from fanin.program.tracing import Vertex


@layer_program()
def gcn(v: Vertex, conv: pyg.GCNConv, adjacency: Adjacency, x: Tensor, x_dst: Tensor) -> Tensor:
    if x.layout is torch.strided and _commutes(conv):
        out = conv.lin(smooth(v, conv, adjacency, x, x_dst))  # in this order the compiler may choose either
    else:
        x = project(conv.lin, x, v.sources)
        out = smooth(v, conv, adjacency, x, first_rows(x, v.graph.num_destinations))
    return add_bias(out, conv.bias)


def _commutes(conv: pyg.GCNConv | pyg.SGConv) -> bool:
    return is_linear(conv.aggr_module) and is_plain(conv.lin)


@definition
class GCNConv(pyg.GCNConv):
    """`Â X W + b` (Kipf and Welling, 2017), from `(vertices, in_channels)` to `(vertices, out_channels)`."""

    def forward(self, x: Tensor, edge_index: Edges, edge_weight: Tensor | None = None) -> Tensor:
        x = read_single(
            self, x, keep_sparse=True, keep_table=isinstance(edge_index, View) and _commutes(self)
        )
        adjacency = read_adjacency(self, x, edge_index, edge_weight)
        graph, x, x_dst = at_both_ends(adjacency.graph, x)
        return gcn(graph, self, adjacency, x, x_dst)


@layer_program()
def sgc_step(v: Vertex, conv: pyg.SGConv, adjacency: Adjacency, x: Tensor, x_dst: Tensor) -> Tensor:
    return smooth(v, conv, adjacency, x, x_dst)


@definition
class SGConv(pyg.SGConv):
    """`Â^K X W + b` (Wu et al., 2019), from `(vertices, in_channels)` to `(vertices, out_channels)`."""

    def forward(self, x: Tensor, edge_index: Edges, edge_weight: Tensor | None = None) -> Tensor:
        if self._cached_x is not None:  # type: ignore[has-type]
            return self.lin(self._cached_x.detach())  # type: ignore[has-type]
        may_project_first = not self.cached and _commutes(self)
        x = read_single(self, x, keep_sparse=may_project_first)
        adjacencies = for_each_hop(edge_index, self.K, edge_weight, partial(normalized, self, x))

        project_first = may_project_first and (
            x.layout is not torch.strided or self.out_channels < x.shape[1]
        )
        if project_first:
            x = multiply(x, self.lin.weight)
        for adjacency in adjacencies:
            graph, x, x_dst = at_both_ends(adjacency.graph, x)
            x = sgc_step(graph, self, adjacency, x, x_dst)
            if self.cached:
                self._cached_x = x
        return add_bias(x, self.lin.bias) if project_first else self.lin(x)


@layer_program()
def appnp_step(
    v: Vertex, conv: pyg.APPNP, adjacency: Adjacency, h: Tensor, h_dst: Tensor, x: Tensor
) -> Tensor:
    return (1 - conv.alpha) * smooth(v, conv, adjacency, h, h_dst) + conv.alpha * v.vertices(x)


@definition
class APPNP(pyg.APPNP):
    """K steps of `H ← (1 - α) Â H + α X` from `H = X` (Gasteiger et al., 2019). The shape is kept."""

    def forward(self, x: Tensor, edge_index: Edges, edge_weight: Tensor | None = None) -> Tensor:
        h = x = read_single(self, x)
        last, adjacency = None, None
        for given in for_each_hop(edge_index, self.K, edge_weight, partial(read_adjacency, self, x)):
            last, adjacency = given, adjacency if given is last and adjacency is not None else given
            if self.training and self.dropout > 0:
                # As in PyG, an edge that one step drops is missing from the later steps too.
                graph, weight, _, _ = adjacency.multiplied_out()
                weight = x.new_ones(graph.num_edges, 1) if weight is None else weight
                adjacency = Adjacency(graph, F.dropout(weight, self.dropout))
            graph, h, h_dst = at_both_ends(adjacency.graph, h)
            h = appnp_step(graph, self, adjacency, h, h_dst, first_rows(x, graph.num_destinations))
        return h
