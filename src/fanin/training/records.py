"""What is noted about a run as it goes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Score:
    """How a model does on one split."""

    loss: float
    metric: float
    """The task's usual metric."""
    metrics: dict[str, float] = field(default_factory=dict)
    """By name, that metric first, then the others that the split allows."""


@dataclass(frozen=True)
class Epoch:
    """The record of one epoch; `number` counts from 1."""

    number: int
    training_loss: float
    validation: Score

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Epoch":
        return Epoch(int(stored["number"]), stored["training_loss"], Score(**stored["validation"]))


@dataclass(frozen=True)
class Checkpoint:
    """All that a run needs to go on after the last epoch of `history`."""

    history: list[Epoch]
    best: Epoch
    seconds: float
    weights: Tensors
    best_weights: Tensors
    optimizer: Tensors
