"""Optimising a run's graph, and numbering its nodes to match, when the run is long enough to repay that."""

import dataclasses

import torch

from fanin.graph import Graph
from fanin.graph.table import take_rows
from fanin.nn.dropout import row_ids
from fanin.training.problem import Prepared, Problem
from fanin.training.settings import Settings

# Rough seconds. They are not measured, since the choice changes how sums round, and a seed must repeat.
_TO_START, _TO_OPTIMIZE_AN_EDGE = 2.0, 150e-9
_SAVED_ON_A_VALUE = {"cpu": 7e-12, "cuda": 0.2e-12}
# Forward, backward and validation.
_PASSES_PER_EPOCH = 3


def is_worth_optimizing(problem: Problem, settings: Settings, device: torch.device) -> bool:
    values = problem.edges * settings.hidden * settings.layers * _PASSES_PER_EPOCH * settings.epochs
    return values * _SAVED_ON_A_VALUE.get(device.type, 0) > _TO_START + _TO_OPTIMIZE_AN_EDGE * problem.edges


def optimized(graph: Graph, data: Prepared) -> tuple[Graph, Prepared, str | None]:
    """Both with the nodes in the graph's order, and what was chosen. Each split keeps its sequence."""
    result = graph.optimize()
    summary = result._layout.summary(result.num_edges) if result._layout else None
    relabeled, old_ids = result.relabeled()
    if relabeled is result:
        return result, data, summary
    old = old_ids.cpu()
    row_ids(relabeled, old)
    new = old.argsort()
    x, edge_index = take_rows(data.inputs.x, old), new[data.inputs.edge_index]
    inputs = dataclasses.replace(data.inputs, x=x, edge_index=edge_index)
    splits = {split: new[nodes] for split, nodes in data.splits.items()}
    return relabeled, dataclasses.replace(data, inputs=inputs, y=data.y[old], splits=splits), summary
