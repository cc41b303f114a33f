"""Choosing the settings that the user left open, from what the problem is like."""

from dataclasses import replace
from typing import Any

import psutil
import torch

from fanin.training.devices import find_device
from fanin.training.problem import Problem
from fanin.training.settings import SAMPLERS, Settings

_FANOUT = 10
_USABLE_SHARE = 0.6
# Measured at the peak of a step: rows of the hidden width for each layer, and bytes for each edge.
_ROWS_IN_A_LAYER, _BYTES_OF_AN_EDGE = 5, 64


def choose_settings(problem: Problem, *, whole_graph: bool = False, **given: Any) -> Settings:
    """`given` holds fields of `Settings`, which win. `whole_graph` rules out minibatches."""
    if given.get("fanout"):
        given.setdefault("layers", len(given["fanout"]))
    recipe = _recipe(problem)
    if "epochs" in given:
        recipe.pop("patience", None)
    if problem.weight_scale is not None:
        recipe["model"] = "gcn"
    settings = Settings(**recipe | given)
    if whole_graph or problem.level == "graph" or any(name in given for name in SAMPLERS):
        return settings
    if memory_needed(problem, settings) <= memory_usable(find_device(settings.device)):
        return settings
    return replace(settings, fanout=(_FANOUT,) * settings.layers)


def _recipe(problem: Problem) -> dict[str, Any]:
    if problem.level == "graph":
        return {"model": "gin", "layers": 3, "batch_size": 64, "learning_rate": 0.002, "dropout": 0.2}
    return {}


def memory_needed(problem: Problem, settings: Settings) -> int:
    """Roughly, the bytes that training on the whole graph takes."""
    features, size = problem.features, 8 if settings.float64 else 4
    row = settings.hidden // (settings.gist or 1) * settings.layers * _ROWS_IN_A_LAYER + 3 * len(
        problem.names
    )
    row += 0 if features.is_sparse else features.width
    return problem.nodes * row * size + problem.edges * _BYTES_OF_AN_EDGE


def memory_usable(device: torch.device) -> int:
    """A share of all the memory, not of what is free now, so that a command always decides alike."""
    if device.type == "cuda":
        return int(_USABLE_SHARE * torch.cuda.get_device_properties(device).total_memory)
    return int(_USABLE_SHARE * psutil.virtual_memory().total)
