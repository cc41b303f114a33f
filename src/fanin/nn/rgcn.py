"""The relational layer: one weight matrix for each type of edge."""

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import SparseTensor

from fanin.compiler import vertex_program
from fanin.graph import Graph, edge_values
from fanin.graph.shard import Shard
from fanin.nn.aggregation import aggregate, is_zero_without_edges
from fanin.nn.inputs import Edges, is_matrix, read_graph, read_inputs
from fanin.nn.linear import add_bias
from fanin.nn.relations import RelationPlan, relation_plan
from fanin.nn.stock import Unsupported, definition
from fanin.nn.views import gathered
from fanin.program.tracing import Vertex


@vertex_program
def within_relations(v: Vertex, conv: pyg.RGCNConv, x: Tensor) -> Tensor:
    return aggregate(v, conv.aggr_module, v.neighbors(x))


@vertex_program
def across_relations(v: Vertex, conv: pyg.RGCNConv, slots: Tensor, x_dst: Tensor) -> Tensor:
    out = v.sum(v.neighbors(slots))
    if conv.root is not None:
        out = out + (
            v.vertices(x_dst) @ conv.root if x_dst.is_floating_point() else v.vertices(conv.root[x_dst])
        )
    return add_bias(out, conv.bias)


@definition
class RGCNConv(pyg.RGCNConv):
    """`W₀ x_i + Σ_r W_r mean_{j ∈ N_r(i)} x_j + b` (Schlichtkrull et al., 2018), giving
    `(destinations, out_channels)`. An `x` of integers, or None for all vertices, picks rows of each `W`."""

    def forward(
        self,
        x: Tensor | tuple[Tensor | None, Tensor] | None,
        edge_index: Edges,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        if not is_zero_without_edges(self.aggr_module):
            raise Unsupported(f"{self.aggr_module} also counts the relations in which a vertex has no edge")
        if isinstance(edge_index, SparseTensor) or (edge_type is None and is_matrix(edge_index)):
            edge_type = edge_values(edge_index)
        if edge_type is None:
            raise ValueError("RGCNConv needs edge_type")
        graph, x_src, x_dst = _read_features_or_ids(self, gathered(x), edge_index)
        if isinstance(graph, Shard):
            x_src = graph.with_halo(x_src)
            graph = graph.local

        weight = self.weight if self.num_bases is None else torch.tensordot(self.comp, self.weight, dims=1)
        if x_src.is_floating_point():
            plan = relation_plan(graph, edge_type, self.num_relations)
            slots = _multiply_by_relation(within_relations(plan.into_slots, self, x_src), weight, plan)
        else:
            plan = relation_plan(graph, edge_type, self.num_relations, x_src, self.in_channels_l)
            slots = within_relations(plan.into_slots, self, weight.flatten(0, 1))
        return across_relations(plan.out_of_slots, self, slots, x_dst)


def _multiply_by_relation(slots: Tensor, weight: Tensor, plan: RelationPlan) -> Tensor:
    weight = weight.index_select(0, plan.block_relations)
    slots = slots.unflatten(0, (len(weight), plan.block_size))
    if weight.dim() == 3:
        return torch.bmm(slots, weight).flatten(0, 1)
    diagonal = torch.einsum("bsdi,bdio->bsdo", slots.unflatten(2, weight.shape[1:3]), weight)
    return diagonal.flatten(2).flatten(0, 1)


def _read_features_or_ids(
    conv: pyg.RGCNConv, x: Tensor | tuple[Tensor | None, Tensor] | None, edges: Edges
) -> tuple[Graph, Tensor, Tensor]:
    x_src = x[0] if isinstance(x, tuple) else x
    if x_src is None and isinstance(edges, Shard):
        x_src = edges.nodes
    elif x_src is None:
        x_src = torch.arange(conv.in_channels_l, device=conv.weight.device)
    x_dst = x[1] if isinstance(x, tuple) else x_src
    if x_src.is_floating_point():
        graph, x_src, features = read_inputs(conv, (x_src, x_dst) if isinstance(x, tuple) else x_src, edges)
        if features is None:
            raise ValueError("RGCNConv needs the destinations' features")
        return graph, x_src, features
    if x_dst.is_floating_point() or x_src.dim() != 1 or conv.num_blocks is not None:
        raise Unsupported("vertex ids need to be vectors, at both ends, and the weights whole matrices")
    graph = read_graph(conv, edges, len(x_src), len(x_dst))
    if len(x_src) != graph.num_sources:
        raise ValueError(f"x has {len(x_src)} ids for {graph.num_sources} vertices")
    return graph, x_src, x_dst if isinstance(x, tuple) else x_dst[: graph.num_destinations]
