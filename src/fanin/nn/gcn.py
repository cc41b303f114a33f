"""Layers that multiply by the normalised adjacency matrix Â = D^-½ (A + I) D^-½."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor

from fanin.compiler import vertex_program
from fanin.nn.aggregation import is_linear
from fanin.nn.inputs import Edges, read_single
from fanin.nn.linear import add_bias, is_plain, multiply, project
from fanin.nn.normalization import Adjacency, normalized, read_adjacency, smooth
from fanin.nn.stock import definition
from fanin.program.tracing import Vertex


@vertex_program
def gcn(v: Vertex, conv: pyg.GCNConv, adjacency: Adjacency, x: Tensor) -> Tensor:
    if x.layout is torch.strided and is_linear(conv.aggr_module) and is_plain(conv.lin):
        out = conv.lin(smooth(v, conv, adjacency, x))  # in this order the compiler may choose either
    else:
        out = smooth(v, conv, adjacency, project(conv.lin, x, v.sources))
    return add_bias(out, conv.bias)


@definition
class GCNConv(pyg.GCNConv):
    """`Â X W + b` (Kipf and Welling, 2017), from `(vertices, in_channels)` to `(vertices, out_channels)`."""

    def forward(self, x: Tensor, edge_index: Edges, edge_weight: Tensor | None = None) -> Tensor:
        x = read_single(self, x, keep_sparse=True)
        adjacency = read_adjacency(self, x, edge_index, edge_weight)
        return gcn(adjacency.graph, self, adjacency, x)


@vertex_program
def sgc_step(v: Vertex, conv: pyg.SGConv, adjacency: Adjacency, x: Tensor) -> Tensor:
    return smooth(v, conv, adjacency, x)


@definition
class SGConv(pyg.SGConv):
    """`Â^K X W + b` (Wu et al., 2019), from `(vertices, in_channels)` to `(vertices, out_channels)`."""

    def forward(self, x: Tensor, edge_index: Edges, edge_weight: Tensor | None = None) -> Tensor:
        if self._cached_x is not None:  # type: ignore[has-type]
            return self.lin(self._cached_x.detach())  # type: ignore[has-type]
        may_project_first = not self.cached and is_linear(self.aggr_module) and is_plain(self.lin)
        x = read_single(self, x, keep_sparse=may_project_first)
        adjacency = normalized(self, x, edge_index, edge_weight)

        project_first = may_project_first and (
            x.layout is not torch.strided or self.out_channels < x.shape[1]
        )
        if project_first:
            x = multiply(x, self.lin.weight)
        for _ in range(self.K):
            x = sgc_step(adjacency.graph, self, adjacency, x)
            if self.cached:
                self._cached_x = x
        return add_bias(x, self.lin.bias) if project_first else self.lin(x)


@vertex_program
def appnp_step(v: Vertex, conv: pyg.APPNP, adjacency: Adjacency, h: Tensor, x: Tensor) -> Tensor:
    return (1 - conv.alpha) * smooth(v, conv, adjacency, h) + conv.alpha * v.vertices(x)


@definition
class APPNP(pyg.APPNP):
    """K steps of `H ← (1 - α) Â H + α X` from `H = X` (Gasteiger et al., 2019). The shape is kept."""

    def forward(self, x: Tensor, edge_index: Edges, edge_weight: Tensor | None = None) -> Tensor:
        h = x = read_single(self, x)
        adjacency = read_adjacency(self, x, edge_index, edge_weight)
        for _ in range(self.K):
            if self.training and self.dropout > 0:
                # As in PyG, an edge that one step drops is missing from the later steps too.
                graph, weight, _, _ = adjacency.multiplied_out()
                weight = x.new_ones(graph.num_edges, 1) if weight is None else weight
                adjacency = Adjacency(graph, F.dropout(weight, self.dropout))
            h = appnp_step(adjacency.graph, self, adjacency, h, x)
        return h
