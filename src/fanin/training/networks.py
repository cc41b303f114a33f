"""The model for a problem and its settings, and its outputs on a whole graph."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

import fanin  # its sampler loads Numba, and so only on first use
from fanin.graph import Graph
from fanin.graph.convert import edge_index_of
from fanin.nn.ggnn_stack import GGNNStack
from fanin.nn.models import GAT, GCN, GraphSAGE, LayerStack
from fanin.nn.readout import GIN, Readout
from fanin.training.devices import find_device, seeded
from fanin.training.problem import Problem
from fanin.training.settings import Settings

_MOST_HEADS = 4

Forward = Callable[[nn.Module, Tensor, Graph, Mapping[str, Tensor]], Tensor]
"""From (model, x, graph, `Inputs.edge_values`) to a row for each vertex, in evaluation."""


def new_model(problem: Problem, settings: Settings) -> nn.Module:
    """For links, it gives each vertex the row that `link_scores` multiplies."""
    if problem.level == "graph":
        encoder = _encoder(problem, settings, settings.hidden)
        model: nn.Module = Readout(encoder, settings.hidden, len(problem.names), settings.dropout)
    elif problem.level == "link":
        model = _encoder(problem, settings, settings.hidden * (1 + problem.directed) + 1)
    else:
        model = _encoder(problem, settings, len(problem.names))
    return model.to(dtype_of(settings))


def seeded_model(problem: Problem, settings: Settings) -> nn.Module:
    """With the initial weights of the settings' seed, on their device."""
    with seeded(settings.seed, device := find_device(settings.device)):
        return new_model(problem, settings).to(device)


def embedder(model: nn.Module) -> nn.Module:
    """The model without its last layer, on the same weights. A stack of one layer keeps it."""
    twin = copy.copy(model)
    twin._modules = dict(model._modules)
    if isinstance(twin, LayerStack):
        twin.convs = twin.convs[:-1] or twin.convs
    else:
        twin.add_module("last" if isinstance(twin, Readout) else "output_map", nn.Identity())
    return twin


def dtype_of(settings: Settings) -> torch.dtype:
    return torch.float64 if settings.float64 else torch.float32


def _encoder(problem: Problem, settings: Settings, outputs: int) -> nn.Module:
    shape = (problem.features.width, settings.hidden, settings.layers)
    if settings.model == "gin":
        if problem.level != "graph":
            raise ValueError("the model gin is for tasks with a label for each graph; choose another")
        return GIN(*shape, settings.dropout, problem.edge_features.width if problem.edge_features else 0)
    stacks: dict[str, Callable[..., nn.Module]] = {
        "gcn": GCN,
        "sage": GraphSAGE,
        "gat": partial(GAT, heads=math.gcd(settings.hidden, _MOST_HEADS)),
        "ggnn": partial(
            GGNNStack,
            directed=problem.directed and settings.sampler is None,
            num_edge_types=len(problem.edge_types) or 1,
        ),
    }
    input_dropout = settings.input_dropout
    if input_dropout is None:
        # A document survives the loss of most of its words; a few measurements do not.
        features = problem.features
        is_hardy = bool(features.embedded) or (features.is_sparse and not features.has_measurements)
        input_dropout = settings.dropout if is_hardy else 0.0
    return stacks[settings.model](*shape, outputs, settings.dropout, input_dropout=input_dropout)


def forward_for(settings: Settings) -> Forward:
    """How validation, test and `predict` get the outputs of a model that was trained with these settings."""
    if settings.streams:
        from fanin.training.gist import in_blocks

        return partial(in_blocks, settings)
    return at_once if settings.sampler is None else layer_by_layer


def at_once(model: nn.Module, x: Tensor, graph: Graph, edge_values: Mapping[str, Tensor]) -> Tensor:
    """The inputs go to the model's device, if they are not there."""
    device = next(model.parameters()).device
    return model(x.to(device), graph.to(device), *(values.to(device) for values in edge_values.values()))


def layer_by_layer(model: nn.Module, x: Tensor, graph: Graph, edge_values: Mapping[str, Tensor]) -> Tensor:
    """With all of each vertex's edges, a few vertices at a time. Inputs and outputs stay on the CPU."""
    if not isinstance(model, LayerStack):
        return at_once(model, x, graph, edge_values).cpu()
    data = Data(x=x, edge_index=edge_index_of(graph), **edge_values)
    names: dict[str, Any] = {name: name for name in edge_values}
    return fanin.sampling.infer_layerwise(model, data, **names)
