"""Optimising a run's graph, and numbering its nodes to match, when the run is long enough to repay that."""

import dataclasses

import numpy as np
import torch

from fanin.graph import Graph
from fanin.io import NodeData
from fanin.training.settings import Settings

# Rough seconds. They are fixed, not measured, since the choice changes dropout's masks and a seed must repeat.
_TO_START, _TO_OPTIMIZE_AN_EDGE = 2.0, 150e-9
_SAVED_ON_A_VALUE = {"cpu": 7e-12, "cuda": 0.2e-12}
# Forward, backward and validation.
_PASSES_PER_EPOCH = 3


def is_worth_optimizing(num_edges: int, settings: Settings, device: torch.device) -> bool:
    values = num_edges * settings.hidden * settings.layers * _PASSES_PER_EPOCH * settings.epochs
    return values * _SAVED_ON_A_VALUE.get(device.type, 0) > _TO_START + _TO_OPTIMIZE_AN_EDGE * num_edges


def optimized(graph: Graph, data: NodeData) -> tuple[Graph, NodeData]:
    """Both with the nodes in the graph's order. Each split still lists the same nodes in the same sequence."""
    result = graph.optimize()
    relabeled, old_ids = result.relabeled()
    if relabeled is result:
        return result, data
    old = old_ids.cpu().numpy()
    new = np.argsort(old)
    splits = {split: new[nodes] for split, nodes in data.splits.items()}
    return relabeled, dataclasses.replace(
        data, edge_index=new[data.edge_index], x=data.x[old], y=data.y[old], splits=splits
    )
