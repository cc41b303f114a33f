"""Lays a graph with typed edges out so that every relation's matrix product is part of one `bmm`."""

from typing import NamedTuple

import torch
from torch import Tensor

from fanin.graph import Graph


class RelationPlan(NamedTuple):
    """A slot for each (relation, destination) pair that has an edge.

    The slots form equal blocks, each of one relation; spare slots have no edges.
    """

    into_slots: Graph
    """The original edges, each ending at its pair's slot."""
    out_of_slots: Graph
    """An edge from each slot in use to its destination."""
    block_relations: Tensor
    block_size: int


def relation_plan(
    graph: Graph, edge_type: Tensor, num_relations: int, ids: Tensor | None = None, num_ids: int = 0
) -> RelationPlan:
    """The plan for `graph`, remembered while `edge_type` and `ids` keep their contents.

    With `ids`, one for each source, an edge starts at row `relation * num_ids + id` of a table instead.
    """
    contents = (edge_type,) if ids is None else (edge_type, ids)
    memory: list = graph.derived(("relation plan", num_relations, num_ids), list)
    for known, plan in memory:
        if all(map(torch.equal, known, contents)):
            return plan
    with torch.inference_mode(False):  # the plan may serve training later
        plan = _build(graph, edge_type, num_relations, ids, num_ids)
        memory[:] = [([tensor.clone() for tensor in contents], plan)]
    return plan


def _build(
    graph: Graph, edge_type: Tensor, num_relations: int, ids: Tensor | None, num_ids: int
) -> RelationPlan:
    if edge_type.shape != (graph.num_edges,):
        raise ValueError(f"edge_type has shape {tuple(edge_type.shape)} for {graph.num_edges} edges")
    edge_type = _checked("edge_type", edge_type, num_relations)
    sources, destinations = graph.edge_index
    num_sources, stride = graph.num_sources, max(graph.num_destinations, 1)
    if ids is not None:
        sources = edge_type * num_ids + _checked("x", ids, num_ids)[sources]
        num_sources = num_relations * num_ids

    pairs, edge_pairs = torch.unique(edge_type * stride + destinations, return_inverse=True)
    relations, counts = torch.unique_consecutive(pairs // stride, return_counts=True)
    # Smaller blocks need more copies of the weights, larger ones more padding. These pad by about a quarter.
    block_size = max(len(pairs) // max(2 * len(relations), 1), 1)
    blocks = (counts + block_size - 1) // block_size
    padding = blocks * block_size - counts
    slots = torch.arange(len(pairs), device=pairs.device)
    slots += (padding.cumsum(0) - padding).repeat_interleave(counts)

    block_relations = relations.repeat_interleave(blocks)
    num_slots = len(block_relations) * block_size
    return RelationPlan(
        Graph(torch.stack([sources, slots[edge_pairs]]), (num_sources, num_slots)),
        Graph(torch.stack([slots, pairs % stride]), (num_slots, graph.num_destinations)),
        block_relations,
        block_size,
    )


def _checked(name: str, values: Tensor, limit: int) -> Tensor:
    integers = values.long()
    wrong = (integers != values) | (integers < 0) | (integers >= limit)
    if wrong.any():
        raise ValueError(f"{name} holds {values[wrong][0].item()}, not an integer from 0 to {limit - 1}")
    return integers
