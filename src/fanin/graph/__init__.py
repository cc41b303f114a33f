"""Immutable graphs, and how other descriptions of edges become one."""

from fanin.graph.convert import as_graph
from fanin.graph.graph import Graph
from fanin.graph.inputs import edge_values

__all__ = ["Graph", "as_graph", "edge_values"]
