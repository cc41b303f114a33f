"""The one training loop. What a step and a score are is left to the task."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from fanin.training.settings import Settings


@dataclass(frozen=True)
class Score:
    """How a model does on one split."""

    loss: float
    metric: float


class Task(Protocol):
    """Data together with what is to be learned from it."""

    @property
    def num_training_examples(self) -> int: ...

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        """One epoch's training losses. The optimizer takes a step after each."""

    def score(self, model: nn.Module, split: str) -> Score:
        """The model's score on "val" or "test"."""


@dataclass(frozen=True)
class Epoch:
    """The record of one epoch; `number` counts from 1."""

    number: int
    training_loss: float
    validation: Score


@dataclass(frozen=True)
class Run:
    """A finished run. `model` is in evaluation mode and has the weights of the `best` epoch."""

    model: nn.Module
    history: list[Epoch]
    best: Epoch
    test: Score
    seconds: float
    storage: str | None = None
    """What `Graph.optimize` chose, if the run was long enough to ask it and it changed something."""


def fit(
    model: nn.Module, task: Task, settings: Settings, on_epoch: Callable[[Epoch], None] | None = None
) -> Run:
    """Train with Adam, keep the epoch with the lowest validation loss, and score that one alone on "test"."""
    optimizer = torch.optim.Adam(
        model.parameters(),
        lr=settings.learning_rate,
        weight_decay=settings.weight_penalty / task.num_training_examples,
        fused=True,
    )
    start = time.perf_counter()
    history: list[Epoch] = []
    best: Epoch | None = None
    best_weights: dict[str, Tensor] = {}
    for number in range(1, settings.epochs + 1):
        epoch = Epoch(number, _train_epoch(model, task, optimizer), _evaluate(model, task, "val"))
        if not math.isfinite(epoch.training_loss + epoch.validation.loss):
            raise FloatingPointError(f"training diverged: the loss is not finite in epoch {number}")
        if best is None or epoch.validation.loss < best.validation.loss:
            best, best_weights = epoch, {name: value.clone() for name, value in model.state_dict().items()}
        history.append(epoch)
        if on_epoch is not None:
            on_epoch(epoch)
    assert best is not None  # Settings demands an epoch.
    model.load_state_dict(best_weights)
    return Run(model, history, best, _evaluate(model, task, "test"), time.perf_counter() - start)


def _train_epoch(model: nn.Module, task: Task, optimizer: torch.optim.Optimizer) -> float:
    model.train()
    losses = []
    for loss in task.losses(model):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()


def _evaluate(model: nn.Module, task: Task, split: str) -> Score:
    model.eval()
    with torch.no_grad():
        return task.score(model, split)
