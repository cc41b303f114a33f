"""Reads the arguments of a PyG layer as a graph and the tensors on its vertices and edges."""

from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import SparseTensor

from fanin.graph import Graph, as_graph, edge_values
from fanin.graph.table import TableRows
from fanin.nn.aggregation import is_plain_reduction
from fanin.nn.stock import Unsupported
from fanin.nn.views import with_first_rows
from fanin.program.tracing import Vertex

Edges: TypeAlias = Graph | Tensor | SparseTensor
Features: TypeAlias = Tensor | tuple[Tensor, Tensor | None]
Size: TypeAlias = tuple[int | None, int | None] | None


def is_matrix(edges: Edges) -> bool:
    """Whether the edges are given as a sparse `adj_t`."""
    if isinstance(edges, Tensor):
        return edges.layout is not torch.strided
    return isinstance(edges, SparseTensor)


def read_inputs(
    layer: MessagePassing,
    x: Features,
    edges: Edges,
    size: Size = None,
    *,
    keep_sparse: bool = False,
    keep_table: bool = False,
) -> tuple[Graph, Tensor, Tensor | None]:
    """The graph along which messages flow, the sources' features and the destinations'.

    Sparse features are made dense unless `keep_sparse` is set. With one `x` and a `Graph` that has fewer
    destinations than sources, the destinations are the first rows of `x`. With `keep_table`, the sources'
    features may be `TableRows`, which only `neighbors` can read.
    """
    x_dst: Tensor | None
    if is_single := isinstance(x, Tensor | TableRows):
        x_src = x_dst = _features(layer, x, keep_sparse, keep_table)
    else:
        x_src = _features(layer, x[0], keep_sparse, keep_table)
        x_dst = None if x[1] is None else _features(layer, x[1], keep_sparse)
    graph = read_graph(layer, edges, x_src.shape[0], None if x_dst is None else x_dst.shape[0], size)
    if is_single:
        return at_both_ends(graph, x_src, graph is edges)
    return x_src.reading(graph) if isinstance(x_src, TableRows) else graph, x_src, x_dst


def at_both_ends(graph: Graph, x: Any, may_cut: bool = True) -> tuple[Graph, Tensor, Tensor]:
    """The graph on which to read `x`, and `x` at its sources and at its destinations."""
    if isinstance(x, TableRows):
        return x.reading(graph), x, x[: graph.num_destinations].gather()  # type: ignore[return-value]
    if may_cut and graph.num_destinations < graph.num_sources:
        return graph, *with_first_rows(x, graph.num_destinations)
    return graph, x, x


def neighbors(v: Vertex, x: Tensor | TableRows) -> Tensor:
    """`v.neighbors(x)`. Rows of a table must go straight into a reduction, at most weighted by the edges:
    any other work on them would move to the vertices, and so be done for the whole table."""
    return v.neighbors(x.table).to(x.dtype) if isinstance(x, TableRows) else v.neighbors(x)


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


def written_edges(layer: MessagePassing, graph: Graph) -> Tensor:
    """The `edge_index` that `read_graph` would read as this graph."""
    return graph.edge_index if layer.flow == "source_to_target" else graph.edge_index.flip(0)


def read_single(
    layer: MessagePassing, x: Features, *, keep_sparse: bool = False, keep_table: bool = False
) -> Tensor:
    """The features of a layer that takes no pair of them."""
    if not isinstance(x, Tensor | TableRows):
        raise Unsupported("the layer takes no pair of feature matrices")
    return _features(layer, x, keep_sparse, keep_table)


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


def _features(layer: MessagePassing, x: Any, keep_sparse: bool, keep_table: bool = False) -> Tensor:
    if isinstance(x, TableRows):
        if keep_table and x.is_readable and is_plain_reduction(layer.aggr_module):
            return x  # type: ignore[return-value]
        x = x.gather()
    if x.dim() != 2 or layer.node_dim not in (0, -2):
        raise Unsupported("the features are not a matrix with one row for each vertex")
    if not x.is_floating_point():
        raise Unsupported(f"the features are {x.dtype}")
    return x if keep_sparse or x.layout is torch.strided else x.to_dense()
