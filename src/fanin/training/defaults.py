"""Choosing the settings that the user left open, from what the problem is like."""

from dataclasses import replace
from typing import Any

import torch

from fanin.machine import total_memory
from fanin.training.devices import find_device
from fanin.training.problem import Problem
from fanin.training.settings import Settings
from fanin.training.signals import LEAST_AGREEMENT

_FANOUT, _SAMPLED_PATIENCE = 10, 10
_FEWEST_STEPS, _FEW_LABELS = 10, 500
_USABLE_SHARE = 0.6
# At the peak of a step.
_ROWS_IN_A_LAYER, _COPIES_OF_A_WEIGHT = 3, 8
_BYTES_OF_AN_EDGE, _BYTES_OF_A_LINK = 100, 150


def choose_settings(problem: Problem, *, whole_graph: bool = False, **given: Any) -> Settings:
    """`given` holds fields of `Settings`, which win. `whole_graph` rules out minibatches."""
    if given.get("fanout"):
        given.setdefault("layers", len(given["fanout"]))
    settings = Settings(**_recipe(problem, given.get("model")) | given)
    is_open = not (whole_graph or problem.level == "graph" or settings.sampler)
    if is_open and memory_needed(problem, settings) > memory_usable(find_device(settings.device)):
        patience = given.get("patience", _SAMPLED_PATIENCE)
        settings = replace(settings, fanout=(_FANOUT,) * settings.layers, patience=patience)
    if "epochs" in given:  # those that were asked for are all run
        return replace(settings, patience=given.get("patience"))
    # GIST's sub-models share out the epochs, and each needs as many steps as a whole model does.
    times = settings.gist or 1
    patience = given.get("patience", settings.patience and settings.patience * times)
    return replace(settings, epochs=settings.epochs * times, patience=patience)


def _recipe(problem: Problem, model: str | None) -> dict[str, Any]:
    """What differs from the defaults of `Settings`. Each value was chosen by validation scores."""
    recipe: dict[str, Any] = {}
    if problem.level == "graph":
        batch_size = min(max(problem.splits["train"] // _FEWEST_STEPS, 2), 64)
        recipe |= {"model": "gin", "layers": 3, "batch_size": batch_size, "learning_rate": 0.001}
        # Dropout shifts a maximum over the vertices, so that evaluation would see other values than training.
        recipe |= {"dropout": 0.0, "epochs": 100, "patience": 30, "keep_by": "roc_auc"}
    elif problem.level == "link":
        recipe |= {"dropout": 0.5, "epochs": 300, "patience": 50, "keep_by": "roc_auc"}
    elif _is_about_itself(problem):
        recipe |= {"model": "sage", "dropout": 0.2 if problem.features.has_measurements else 0.5}
        recipe |= {"epochs": 300, "patience": 50}
    elif model == "sage" and problem.splits["train"] < _FEW_LABELS:
        recipe["weight_penalty"] = 1.5  # its second matrix can learn a few nodes by heart
    if problem.features.embedded:
        recipe["weight_penalty"] = 0.05
    if problem.weight_scale is not None:
        recipe["model"] = "gcn"
    return recipe


def _is_about_itself(problem: Problem) -> bool:
    """Whether a node's own features are likely to say what its neighbours' do not. GCN would blend them."""
    features = problem.features
    if problem.labelled_types or (features.columns and not features.embedded):
        return True
    if features.matrix_width and problem.kind != "classes":
        return True
    return problem.agreement is not None and problem.agreement < LEAST_AGREEMENT


def memory_needed(problem: Problem, settings: Settings) -> int:
    """Roughly, the bytes that training on the whole graph takes."""
    features, size = problem.features, 8 if settings.float64 else 4
    width = settings.hidden // (settings.gist or 1)
    outputs = width if problem.level == "link" else len(problem.names)
    dense_inputs = 0 if features.is_sparse else features.width
    row = (width * settings.layers + outputs) * _ROWS_IN_A_LAYER + dense_inputs
    edge = _BYTES_OF_A_LINK if problem.level == "link" else _BYTES_OF_AN_EDGE
    return (problem.nodes * row + features.width * width * _COPIES_OF_A_WEIGHT) * size + problem.edges * edge


def memory_usable(device: torch.device) -> int:
    """A share of all the memory, not of what is free now, so that a command always decides alike."""
    if device.type == "cuda":
        return int(_USABLE_SHARE * torch.cuda.get_device_properties(device).total_memory)
    return int(_USABLE_SHARE * total_memory())
