"""Layers that weigh each neighbour by a softmax of scores. Each gives one row for each destination."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.utils.loop import compute_loop_attr

from fanin.graph import Graph
from fanin.graph.shard import Shard
from fanin.nn.aggregation import aggregate, is_linear
from fanin.nn.inputs import Edges, Features, Size, is_matrix, read_edge_features, read_inputs, written_edges
from fanin.nn.linear import add_bias, is_plain, project
from fanin.nn.stock import PYG_RELEASE, Unsupported, definition
from fanin.program.tracing import Vertex
from fanin.replay import pure_program

GAT: TypeAlias = pyg.GATConv | pyg.GATv2Conv
# The result, and on request the attention.
Mixed: TypeAlias = Tensor | tuple[Tensor, Tensor]
Attended: TypeAlias = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]

# An addition along an edge takes about as long as this many in a matrix product.
_EDGE_COST = 8


@pure_program
def gat(
    v: Vertex, conv: pyg.GATConv, x_src: Tensor, x_dst: Tensor | None, edge_attr: Tensor | None, reveal: bool
) -> Mixed:
    lin_src, lin_dst = (conv.lin_src, conv.lin_dst) if conv.lin is None else (conv.lin, conv.lin)
    if _maps_after_summing(v.graph, conv, x_src, x_dst):
        return _gat_mapped_last(v, conv, x_src, x_dst, edge_attr, reveal)
    source = _heads(conv, project(lin_src, x_src, v.sources))
    score = v.neighbors((source * conv.att_src).sum(-1))
    if x_dst is not None:
        is_shared = x_dst is x_src and lin_dst is lin_src
        own = source if is_shared else _heads(conv, project(lin_dst, x_dst, v.vertices))
        score = score + v.own((own * conv.att_dst).sum(-1))
    return _attend(
        v,
        conv,
        _gat_score(v, conv, score, edge_attr),
        partial(_mix, v, conv, value=v.neighbors(source)),
        x_dst,
        reveal,
    )


def _gat_score(v: Vertex, conv: pyg.GATConv, score: Tensor, edge_attr: Tensor | None) -> Tensor:
    if edge_attr is not None:
        score = score + (_heads(conv, conv.lin_edge(v.edges(edge_attr))) * conv.att_edge).sum(-1)
    return F.leaky_relu(score, conv.negative_slope)


def _maps_after_summing(graph: Graph, conv: pyg.GATConv, x_src: Tensor, x_dst: Tensor | None) -> bool:
    """Whether the products saved on the sources outweigh summing the input once for each head."""
    saved = (graph.num_sources - graph.num_destinations) * conv.out_channels
    return (
        saved > _EDGE_COST * graph.num_edges
        and is_linear(conv.aggr_module)
        and all(lin is None or is_plain(lin) for lin in (conv.lin, conv.lin_src, conv.lin_dst))
        and all(x is None or x.layout is torch.strided for x in (x_src, x_dst))
    )


def _gat_mapped_last(
    v: Vertex, conv: pyg.GATConv, x_src: Tensor, x_dst: Tensor | None, edge_attr: Tensor | None, reveal: bool
) -> Mixed:
    """`W Σ_j α_ij x_j`, with `a·W` as one vector for each head, so that no source is mapped."""
    lins = (conv.lin_src, conv.lin_dst) if conv.lin is None else (conv.lin, conv.lin)
    by_source, by_own = (lin.weight.view(conv.heads, conv.out_channels, -1) for lin in lins)
    score = v.neighbors(v.sources(x_src) @ (conv.att_src[0, :, :, None] * by_source).sum(1).T)
    if x_dst is not None:
        score = score + v.own(v.vertices(x_dst) @ (conv.att_dst[0, :, :, None] * by_own).sum(1).T)

    def mix(attention: Tensor) -> Tensor:
        totals = aggregate(v, conv.aggr_module, attention.unsqueeze(-1) * v.neighbors(x_src).unsqueeze(1))
        if not conv.concat:
            return totals.flatten(1) @ (by_source.transpose(1, 2).flatten(0, 1) / conv.heads)
        return torch.cat([F.linear(totals[:, head], by_source[head]) for head in range(conv.heads)], dim=1)

    return _attend(v, conv, _gat_score(v, conv, score, edge_attr), mix, x_dst, reveal)


@definition
class GATConv(pyg.GATConv):
    """`Σ_j α_ij W x_j + b`, with `α = softmax_j leaky_relu(a_s·W x_j + a_t·W x_i + a_e·W_e e_ji)` for
    each head (Veličković et al., 2018)."""

    def forward(
        self,
        x: Features,
        edge_index: Edges,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        reveal = _reveals(return_attention_weights, edge_index, even_if_false=PYG_RELEASE == "2.7")
        graph, x_src, x_dst = read_inputs(self, x, edge_index, size, keep_sparse=True)
        edge_attr = None if self.lin_edge is None else read_edge_features(edge_index, edge_attr)
        graph, edge_attr = _add_loops(self, graph, edge_attr)
        return _with_edges(self, graph, gat(graph, self, x_src, x_dst, edge_attr, reveal))


@pure_program
def gatv2(
    v: Vertex, conv: pyg.GATv2Conv, x_src: Tensor, x_dst: Tensor, edge_attr: Tensor | None, reveal: bool
) -> Mixed:
    source = _heads(conv, project(conv.lin_l, x_src, v.sources))
    is_shared = x_dst is x_src and conv.share_weights
    own = source if is_shared else _heads(conv, project(conv.lin_r, x_dst, v.vertices))
    hidden = v.own(own) + v.neighbors(source)
    if edge_attr is not None:
        hidden = hidden + _heads(conv, conv.lin_edge(v.edges(edge_attr)))
    score = (F.leaky_relu(hidden, conv.negative_slope) * conv.att).sum(-1)
    return _attend(v, conv, score, partial(_mix, v, conv, value=v.neighbors(source)), x_dst, reveal)


@definition
class GATv2Conv(pyg.GATv2Conv):
    """`Σ_j α_ij W_s x_j + b`, with `α = softmax_j a·leaky_relu(W_s x_j + W_t x_i + W_e e_ji)` for each
    head (Brody et al., 2022)."""

    def forward(
        self,
        x: Features,
        edge_index: Edges,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        reveal = _reveals(return_attention_weights, edge_index, even_if_false=PYG_RELEASE == "2.7")
        graph, x_src, x_dst = read_inputs(self, x, edge_index, keep_sparse=True)
        edge_attr = read_edge_features(edge_index, edge_attr)
        if x_dst is None:
            raise ValueError("GATv2Conv needs the destinations' features")
        if edge_attr is not None and self.lin_edge is None:
            raise ValueError("GATv2Conv was given edge_attr but has no edge_dim")
        graph, edge_attr = _add_loops(self, graph, edge_attr)
        return _with_edges(self, graph, gatv2(graph, self, x_src, x_dst, edge_attr, reveal))


@pure_program
def transformer(
    v: Vertex, conv: pyg.TransformerConv, x_src: Tensor, x_dst: Tensor, edge_attr: Tensor | None, reveal: bool
) -> Mixed:
    query = v.own(_heads(conv, project(conv.lin_query, x_dst, v.vertices)))
    key = v.neighbors(_heads(conv, project(conv.lin_key, x_src, v.sources)))
    value = v.neighbors(_heads(conv, project(conv.lin_value, x_src, v.sources)))
    if edge_attr is not None:
        edge = _heads(conv, conv.lin_edge(v.edges(edge_attr)))
        key, value = key + edge, value + edge
    attention = v.softmax((query * key).sum(-1) / math.sqrt(conv.out_channels))
    out = _mix(v, conv, F.dropout(attention, conv.dropout, conv.training), value)
    if conv.root_weight:
        skip = project(conv.lin_skip, x_dst, v.vertices)
        if conv.lin_beta is None:
            out = out + skip
        else:
            beta = conv.lin_beta(torch.cat([out, skip, out - skip], dim=-1)).sigmoid()
            out = beta * skip + (1 - beta) * out
    return (out, attention) if reveal else out


@definition
class TransformerConv(pyg.TransformerConv):
    """`W₁ x_i + Σ_j α_ij (W₂ x_j + W₅ e_ji)`, with `α = softmax_j W₃ x_i·(W₄ x_j + W₅ e_ji) / √d` for
    each head (Shi et al., 2021)."""

    def forward(
        self,
        x: Features,
        edge_index: Edges,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Attended:
        reveal = _reveals(return_attention_weights, edge_index, even_if_false=True)
        graph, x_src, x_dst = read_inputs(self, x, edge_index, keep_sparse=True)
        edge_attr = read_edge_features(edge_index, edge_attr)
        if x_dst is None:
            raise ValueError("TransformerConv needs the destinations' features")
        if edge_attr is None and self.lin_edge is not None:
            raise ValueError("TransformerConv has an edge_dim but was given no edge_attr")
        if edge_attr is not None and self.lin_edge is None:
            raise Unsupported("edge_attr is given without edge_dim")
        return _with_edges(self, graph, transformer(graph, self, x_src, x_dst, edge_attr, reveal))


def _attend(
    v: Vertex, conv: GAT, score: Tensor, mix: Callable[[Tensor], Tensor], x_dst: Tensor | None, reveal: bool
) -> Mixed:
    """What GAT and GATv2 do with their scores."""
    attention = F.dropout(v.softmax(score), conv.dropout, conv.training)
    out = mix(attention)
    if conv.res is not None and x_dst is not None:
        out = out + project(conv.res, x_dst, v.vertices)
    out = add_bias(out, conv.bias)
    return (out, attention) if reveal else out


def _mix(v: Vertex, conv: GAT | pyg.TransformerConv, attention: Tensor, value: Tensor) -> Tensor:
    out = aggregate(v, conv.aggr_module, attention.unsqueeze(-1) * value)
    return out.view(-1, conv.heads * conv.out_channels) if conv.concat else out.mean(dim=1)


def _heads(conv: GAT | pyg.TransformerConv, x: Tensor) -> Tensor:
    return x.view(-1, conv.heads, conv.out_channels)


def _add_loops(conv: GAT, graph: Graph, edge_attr: Tensor | None) -> tuple[Graph, Tensor | None]:
    """Replace the graph's loops by one for each vertex, whose features follow `fill_value`."""
    if edge_attr is not None and edge_attr.shape[0] != graph.num_edges:
        raise ValueError(f"edge_attr has {edge_attr.shape[0]} rows for {graph.num_edges} edges")
    if conv.add_self_loops:
        if edge_attr is not None:
            if isinstance(graph, Shard) and conv.flow != "source_to_target":
                raise Unsupported("the loops' features come from edges that other ranks hold")
            if (others := graph.non_loop_edges) is not None:
                edge_attr = edge_attr.index_select(0, others)
            edge_index = written_edges(conv, graph.without_self_loops())
            loop_attr = compute_loop_attr(
                edge_index, edge_attr, graph.num_destinations, False, conv.fill_value
            )
            edge_attr = torch.cat([edge_attr, loop_attr[: graph.num_sources]])
        graph = graph.with_self_loops()
    return graph, edge_attr.unsqueeze(1) if edge_attr is not None and edge_attr.dim() == 1 else edge_attr


def _with_edges(conv: pyg.MessagePassing, graph: Graph, mixed: Mixed) -> Attended:
    return (mixed[0], (written_edges(conv, graph), mixed[1])) if isinstance(mixed, tuple) else mixed


def _reveals(flag: bool | None, edges: Edges, *, even_if_false: bool) -> bool:
    """Whether to return the attention. Some of PyG's layers do so for any bool."""
    reveal = isinstance(flag, bool) if even_if_false else bool(flag)
    if reveal and is_matrix(edges):
        raise Unsupported("the attention is to be returned as a sparse matrix")
    return reveal
