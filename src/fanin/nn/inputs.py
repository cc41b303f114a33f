"""Reads the arguments of a PyG layer as a graph and the tensors on its vertices and edges."""

from typing import TypeAlias

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import SparseTensor

from fanin.graph import Graph, as_graph, edge_values
from fanin.nn.stock import Unsupported

Edges: TypeAlias = Graph | Tensor | SparseTensor
Features: TypeAlias = Tensor | tuple[Tensor, Tensor | None]
Size: TypeAlias = tuple[int | None, int | None] | None


def is_matrix(edges: Edges) -> bool:
    """Whether the edges are given as a sparse `adj_t`."""
    if isinstance(edges, Tensor):
        return edges.layout is not torch.strided
    return isinstance(edges, SparseTensor)


def read_inputs(
    layer: MessagePassing, x: Features, edges: Edges, size: Size = None, *, keep_sparse: bool = False
) -> tuple[Graph, Tensor, Tensor | None]:
    """The graph along which messages flow, the sources' features and the destinations'.

    Sparse features are made dense unless `keep_sparse` is set. With one `x` and a `Graph` that has fewer
    destinations than sources, the destinations are the first rows of `x`.
    """
    x_dst: Tensor | None
    if isinstance(x, Tensor):
        x_src = x_dst = _features(layer, x, keep_sparse)
    else:
        x_src = _features(layer, x[0], keep_sparse)
        x_dst = None if x[1] is None else _features(layer, x[1], keep_sparse)
    graph = read_graph(layer, edges, x_src.shape[0], None if x_dst is None else x_dst.shape[0], size)
    if graph is edges and graph.num_destinations < graph.num_sources and isinstance(x, Tensor):
        x_dst = _first_rows(x_src, graph.num_destinations)
    return graph, x_src, x_dst


def read_graph(
    layer: MessagePassing, edges: Edges, sources: int, destinations: int | None, size: Size = None
) -> Graph:
    """The graph along which messages flow, given the number of feature rows at each end."""
    if isinstance(edges, Graph):
        graph = edges
    elif is_matrix(edges):
        if layer.flow != "source_to_target":
            raise Unsupported("a sparse matrix has only one direction of flow")
        if isinstance(edges, Tensor) and edges.dim() > 2:
            raise Unsupported("the sparse matrix holds a vector for each edge")
        return as_graph(edges)
    else:
        if isinstance(edges, EdgeIndex):
            size = edges.sparse_size()
        if size is not None:
            destinations = size[1] if destinations is None else destinations
            for rows, expected in zip((sources, destinations), size, strict=True):
                if expected not in (None, rows):
                    raise ValueError(f"the features have {rows} rows, but the graph's size is {tuple(size)}")
        graph = as_graph(edges, sources if destinations in (None, sources) else (sources, destinations))
    if layer.flow == "source_to_target":
        return graph
    if graph.num_sources != graph.num_destinations:
        raise Unsupported("the flow is target_to_source on a bipartite graph")
    return graph.reversed()


def read_single(layer: MessagePassing, x: Features, *, keep_sparse: bool = False) -> Tensor:
    """The features of a layer that takes no pair of them."""
    if not isinstance(x, Tensor):
        raise Unsupported("the layer takes no pair of feature matrices")
    return _features(layer, x, keep_sparse)


def read_weights(layer: MessagePassing, edges: Edges, edge_weight: Tensor | None) -> Tensor | None:
    """The column of edge weights of a layer that takes `edge_weight`.

    The values of a sparse matrix stand in for it, and overrule it where PyG multiplies by the matrix.
    """
    if is_matrix(edges) and (layer.fuse or edge_weight is None):
        edge_weight = edge_values(edges)
    return None if edge_weight is None else edge_weight.reshape(-1, 1)


def read_matrix_weights(layer: MessagePassing, edges: Edges) -> Tensor | None:
    """The weights of a layer that takes none: PyG still multiplies by the values of a torch sparse matrix."""
    if isinstance(edges, Tensor) and edges.layout is not torch.strided and layer.fuse:
        return read_weights(layer, edges, None)
    return None


def read_edge_features(edges: Edges, edge_attr: Tensor | None) -> Tensor | None:
    """`edge_attr`, or else the values of a `SparseTensor` that holds a vector for each edge."""
    if edge_attr is None and isinstance(edges, SparseTensor):
        values = edge_values(edges)
        return values if values is not None and values.dim() > 1 else None
    return edge_attr


def _features(layer: MessagePassing, x: Tensor, keep_sparse: bool) -> Tensor:
    if x.dim() != 2 or layer.node_dim not in (0, -2):
        raise Unsupported("the features are not a matrix with one row for each vertex")
    if not x.is_floating_point():
        raise Unsupported(f"the features are {x.dtype}")
    return x if keep_sparse or x.layout is torch.strided else x.to_dense()


def _first_rows(x: Tensor, rows: int) -> Tensor:
    return x[:rows] if x.layout is torch.strided else x.to_sparse_coo().narrow_copy(0, 0, rows)
