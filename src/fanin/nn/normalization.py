"""The matrix D^-½ (A + I) D^-½ of GCN, SGC and APPNP, kept as its factors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import SparseTensor

from fanin.compiler import vertex_program
from fanin.graph import Graph, edge_values
from fanin.graph.graph import DESTINATION, SOURCE
from fanin.graph.view import View
from fanin.nn.aggregation import aggregate, is_sum, weighted
from fanin.nn.estimation import at_edges, inverse_chances, whole_degrees
from fanin.nn.inputs import Edges, is_matrix, neighbors, read_graph, read_weights, written_edges
from fanin.program.tracing import Vertex


class Adjacency(NamedTuple):
    """`scale · (A + diag(loops)) · scale`, where A holds `weight` on the edges of `graph`.

    The tensors are columns. A missing weight or scale is 1.
    """

    graph: Graph
    weight: Tensor | None = None
    scale: Tensor | None = None
    loops: Tensor | int = 0

    def multiplied_out(self) -> "Adjacency":
        """The same matrix with a weight on every edge, loops included, in PyG's order."""
        graph, weight, scale, loops = self
        if scale is not None:
            weight = _scaled_weights(graph, weight, scale)
        if isinstance(loops, Tensor) or loops:
            graph = graph.with_self_loops()
            weight = torch.cat([weight, loops if scale is None else scale * loops * scale])  # type: ignore[list-item]
        return Adjacency(graph, weight)


def smooth(v: Vertex, layer: MessagePassing, adjacency: Adjacency, x: Tensor, x_dst: Tensor) -> Tensor:
    """The product of the matrix and `x`, in a program that runs on what `at_both_ends` made of its graph."""
    _, weight, scale, loops = adjacency
    if scale is None:
        total = aggregate(v, layer.aggr_module, weighted(v, neighbors(v, x), weight))
        return total + v.vertices(loops) * v.vertices(x_dst) if isinstance(loops, Tensor) else total
    own_scale = v.vertices(scale)
    total = v.sum(weighted(v, v.neighbors(scale), weight) * v.neighbors(x))
    if isinstance(loops, Tensor):
        total = total + v.vertices(loops) * own_scale * v.vertices(x)
    elif loops:
        total = total + own_scale * v.vertices(x)
    return own_scale * total


def read_adjacency(layer: MessagePassing, x: Tensor, edges: Edges, edge_weight: Tensor | None) -> Adjacency:
    """The matrix that `layer` multiplies by. With `cached`, it is that of the first call, as in PyG."""
    if not layer.normalize:
        return _as_given(layer, x, edges, edge_weight)
    cache = layer._cached_edge_index
    if isinstance(cache, _Cache):
        return cache.adjacency
    if isinstance(edges, SparseTensor) and layer._cached_adj_t is not None:
        return _as_given(layer, x, layer._cached_adj_t, None)
    adjacency = normalized(layer, x, edges, edge_weight) if cache is None else _as_given(layer, x, *cache)
    if layer.cached:
        layer._cached_edge_index = _Cache.of(layer, adjacency)
    return adjacency


def normalized(layer: MessagePassing, x: Tensor, edges: Edges, edge_weight: Tensor | None) -> Adjacency:
    """The normalised matrix of `edges`."""
    if isinstance(edges, View):
        adjacency = _estimated(layer, edges, edge_weight, x.dtype)
        return adjacency if is_sum(layer.aggr_module) else adjacency.multiplied_out()
    graph = read_graph(layer, edges, x.shape[0], None)
    if graph.num_sources != graph.num_destinations:
        raise ValueError(
            f"{type(layer).__name__} normalises by the degree at both ends of an edge, so it needs a square "
            f"graph, not one with {graph.num_sources} sources and {graph.num_destinations} destinations"
        )
    weight = edge_values(edges) if is_matrix(edges) else edge_weight
    fill = 2 if getattr(layer, "improved", False) else 1
    if weight is None and isinstance(edges, SparseTensor) and fill != 1:
        weight = torch.ones(graph.num_edges, dtype=x.dtype, device=x.device)

    if weight is None:  # PyG's loops weigh 1 here, whatever `improved` says
        adjacency = _unweighted(graph, int(layer.add_self_loops), x.dtype)
    else:
        if weight.numel() != graph.num_edges:
            raise ValueError(f"edge_weight has {weight.numel()} values for {graph.num_edges} edges")
        weight = weight.reshape(-1, 1) if weight.is_floating_point() else weight.reshape(-1, 1).to(x.dtype)
        loops: Tensor | int = 0
        if layer.add_self_loops:
            graph, weight, loops = _split_off_loops(graph, weight, fill, isinstance(edges, SparseTensor))
        adjacency = Adjacency(graph, weight, _inverse_root(_total(graph, weight) + loops), loops)
    # Only a sum lets the scale and the loops stay outside the reduction.
    return adjacency if is_sum(layer.aggr_module) else adjacency.multiplied_out()


def _estimated(layer: MessagePassing, view: View, weight: Tensor | None, dtype: torch.dtype) -> Adjacency:
    """Rows of the whole graph's matrix, with the sampled edges weighted so that a sum is unbiased."""
    is_improved = weight is not None and getattr(layer, "improved", False)
    fill = (2 if is_improved else 1) if layer.add_self_loops else 0
    wide = torch.promote_types(dtype, torch.float32)
    degree, loops = whole_degrees(layer, view, weight, fill)
    scale = degree.to(wide).rsqrt() if fill and weight is None else _inverse_root(degree.to(wide))
    own_scale = scale[: view.num_destinations]
    weights = at_edges(view, SOURCE, scale) * at_edges(view, DESTINATION, own_scale)
    if is_sum(layer.aggr_module):
        weights *= inverse_chances(view, wide)
    weights = (weights if weight is None else weights * weight.reshape(-1)).to(dtype).unsqueeze(1)
    if not fill:
        return Adjacency(view, weights)
    if (others := view.non_loop_edges) is not None:
        weights = weights.index_select(0, others)
    return Adjacency(view.without_self_loops(), weights, None, (own_scale**2 * loops).to(dtype).unsqueeze(1))


def _as_given(layer: MessagePassing, x: Tensor, edges: Edges, edge_weight: Tensor | None) -> Adjacency:
    return Adjacency(read_graph(layer, edges, x.shape[0], None), read_weights(layer, edges, edge_weight))


def _unweighted(graph: Graph, loops: int, dtype: torch.dtype) -> Adjacency:
    graph = graph.without_self_loops() if loops else graph

    def scale() -> Tensor:
        degree = (graph.in_degree + loops).to(torch.promote_types(dtype, torch.float32)).unsqueeze(1)
        return graph._constant((degree.rsqrt() if loops else _inverse_root(degree)).to(dtype))

    return Adjacency(graph, None, graph.derived(("inverse root degree", loops, dtype), scale), loops)


def _split_off_loops(graph: Graph, weight: Tensor, fill: int, replace: bool) -> tuple[Graph, Tensor, Tensor]:
    """The other edges, their weights, and each vertex's loop weight: its own, or else `fill`."""
    loops = weight.new_full((graph.num_destinations, 1), fill)
    others = graph.non_loop_edges
    if others is None:
        return graph, weight, loops
    if not replace:
        edges, vertices = graph.derived("loop edges and their vertices", lambda: _find_loops(graph))
        loops = loops.index_put((vertices,), weight[edges])
    return graph.without_self_loops(), weight.index_select(0, others), loops


def _find_loops(graph: Graph) -> tuple[Tensor, Tensor]:
    sources, destinations = graph.edge_index
    edges = (sources == destinations).nonzero().squeeze(1)
    return edges, sources[edges]


def _inverse_root(degree: Tensor) -> Tensor:
    isolated = degree == 0
    return degree.masked_fill(isolated, 1).rsqrt().masked_fill(isolated, 0)


@vertex_program
def _total(v: Vertex, weight: Tensor) -> Tensor:
    return v.sum(v.edges(weight))


@vertex_program
def _scaled_weights(v: Vertex, weight: Tensor | None, scale: Tensor) -> Tensor:
    return weighted(v, v.neighbors(scale) * v.own(scale), weight)


class _Cache(tuple):
    """The `(edge_index, edge_weight)` that PyG caches, which also remembers the factors.

    PyG can go on from it, and a copy or a pickle is the plain pair.
    """

    adjacency: Adjacency

    @classmethod
    def of(cls, layer: MessagePassing, adjacency: Adjacency) -> "_Cache":
        graph, weight, _, _ = adjacency.multiplied_out()
        assert weight is not None
        cache = cls((written_edges(layer, graph), weight.squeeze(1)))
        cache.adjacency = adjacency
        return cache

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)
