"""PyG's layers as vertex programs, with the same arguments, `state_dict` and results."""

from fanin.nn.attention import GATConv, GATv2Conv, TransformerConv
from fanin.nn.edge import EdgeConv, PNAConv
from fanin.nn.gated import GatedGraphConv
from fanin.nn.gcn import APPNP, GCNConv, SGConv
from fanin.nn.ggnn import GGNN
from fanin.nn.gin import GINConv, GINEConv
from fanin.nn.neighbors import knn_graph, radius_graph
from fanin.nn.pool import global_add_pool, global_max_pool, global_mean_pool
from fanin.nn.rgcn import RGCNConv
from fanin.nn.sage import GraphConv, SAGEConv

__all__ = [
    "APPNP",
    "GGNN",
    "EdgeConv",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GatedGraphConv",
    "GraphConv",
    "PNAConv",
    "RGCNConv",
    "SAGEConv",
    "SGConv",
    "TransformerConv",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "knn_graph",
    "radius_graph",
]
