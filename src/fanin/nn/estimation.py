"""GCN's normalisation on a view: the whole graph's degrees, and weights that make up for missing edges."""

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from fanin.graph import Graph
from fanin.graph.graph import DESTINATION
from fanin.graph.view import View


def whole_degrees(
    layer: MessagePassing, view: View, weight: Tensor | None, fill: int
) -> tuple[Tensor, Tensor | int]:
    """In the whole graph: the degree of each of the view's sources, and the weight of its loop."""
    origin, name = view._hierarchy.origin, type(layer).__name__
    if not origin.degrees:
        raise ValueError(
            f"{name} normalises by the degrees in the whole graph, which a batch has neither between two "
            "types of vertex nor under time_attr, where they would count the future; set normalize=False"
        )
    key = None if weight is None else _attribute_of(view, weight)
    if weight is not None and key is None:
        raise ValueError(
            f"{name} normalises by the weighted degrees in the whole graph, so on a batch edge_weight must "
            "be an attribute of the graph's edges, unchanged and needing no gradient"
        )
    degree, loops = origin.degrees[key, fill]
    if isinstance(loops, Tensor):
        loops = loops[: view.num_destinations].to(view.device)
    return degree[: view.num_sources].to(view.device), loops


def _attribute_of(view: View, weight: Tensor) -> str | None:
    """The graph's attribute that these weights are rows of. `edge_weight` wins where several are."""
    origin = view._hierarchy.origin
    for key in sorted({key for key, _ in origin.degrees if key}, key=lambda key: (key != "edge_weight", key)):
        known = origin.edge_attributes[key].reshape(-1)[: view.num_edges]
        if not weight.requires_grad and torch.equal(known.to(weight), weight.reshape(-1)):
            return key
    return None


def inverse_chances(view: View, dtype: torch.dtype) -> Tensor:
    """For each edge, one over the number of times that uniform sampling is expected to draw it."""
    origin = view._hierarchy.origin
    if origin.scale is not None:
        return origin.scale[: view.num_edges].to(view.device, dtype)
    whole = origin.degrees[None, 0][0][: view.num_destinations].to(view.device, dtype)
    return at_edges(view, DESTINATION, whole / view._degree(DESTINATION))


def at_edges(graph: Graph, side: int, values: Tensor) -> Tensor:
    return values.index_select(0, graph._ends[side])
