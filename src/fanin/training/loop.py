"""The one training loop. What a loss and a score are is left to the task, and an epoch to the trainer."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn

from fanin.training.checkpoints import Keeper, load_checkpoint
from fanin.training.devices import seeded
from fanin.training.records import Checkpoint, Epoch, Score, Tensors
from fanin.training.settings import Settings


class Task(Protocol):
    """Data together with what is to be learned from it."""

    @property
    def num_training_examples(self) -> int: ...

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        """One epoch's training losses. The optimizer takes a step after each.

        For a run to resume exactly, all chance must come from torch's generator, which each epoch seeds.
        """

    def score(self, model: nn.Module, split: str) -> Score:
        """The model's score on "val" or "test"."""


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


class Trainer:
    """Adam on a task's losses. Other ways to train, such as on several ranks, replace some methods."""

    writes = True
    """Whether this process saves the checkpoints."""

    def __init__(self, model: nn.Module, task: Task, settings: Settings) -> None:
        self.model, self.task, self.settings = model, task, settings

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        decay = self.settings.weight_penalty / self.task.num_training_examples
        return torch.optim.Adam(
            self.model.parameters(), lr=self.settings.learning_rate, weight_decay=decay, fused=True
        )

    def stops(self) -> Iterable[int]:
        """The epochs after which the model is validated and may be saved."""
        return range(1, self.settings.epochs + 1)

    def advance(self, epoch: int) -> float:
        """Trains from the last stop to this one, and returns the mean loss."""
        self.model.train()
        return self.descend(self.task.losses(self.model))

    def descend(self, losses: Iterable[Tensor]) -> float:
        """Takes a step after each loss, and returns their mean."""
        seen = []
        for loss in losses:
            self.optimizer.zero_grad()
            loss.backward()
            self.after_backward()
            self.optimizer.step()
            seen.append(loss.detach())
        return torch.stack(seen).mean().item()

    def after_backward(self) -> None:
        """The place to change the gradients."""

    def score(self, split: str) -> Score:
        self.model.eval()
        with torch.no_grad():
            return self.task.score(self.model, split)

    def load(self, folder: Path) -> Checkpoint | None:
        return load_checkpoint(folder)

    def optimizer_state(self) -> Tensors:
        return {
            f"{name}.{key}": value
            for name, parameter in self.model.named_parameters()
            for key, value in self.optimizer.state.get(parameter, {}).items()
        }

    def restore(self, checkpoint: Checkpoint) -> None:
        self.model.load_state_dict(checkpoint.weights)
        positions = {name: position for position, (name, _) in enumerate(self.model.named_parameters())}
        state: dict[int, dict[str, Tensor]] = {}
        for stored, value in checkpoint.optimizer.items():
            name, _, key = stored.rpartition(".")
            state.setdefault(positions[name], {})[key] = value.clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})


OnEpoch = Callable[[Epoch], None] | None
NewTrainer = Callable[[nn.Module, Task, Settings], Trainer]


def fit(
    model: nn.Module,
    task: Task,
    settings: Settings,
    on_epoch: OnEpoch = None,
    *,
    folder: Path | None = None,
    trainer: NewTrainer = Trainer,
) -> Run:
    """Train, keep the epoch that does best on validation, and score that one alone on "test".

    Args:
        folder: where to keep a checkpoint. If it holds one, the run goes on from there, and ends as an
            unbroken one would: the random numbers of an epoch depend only on the seed and on its number.
        trainer: a subclass of `Trainer`, or a function with its arguments.
    """
    worker, device = trainer(model, task, settings), next(model.parameters()).device
    keeper = Keeper(folder if worker.writes else None)
    history, best, best_weights, seconds = _start(worker, folder)
    start = time.perf_counter() - seconds
    try:
        for number in worker.stops():
            if history and number <= history[-1].number:
                continue
            if best and settings.patience and history[-1].number - best.number >= settings.patience:
                break
            with seeded(settings.seed, device, number):
                epoch = Epoch(number, worker.advance(number), worker.score("val"))
            if not math.isfinite(epoch.training_loss + epoch.validation.loss):
                raise FloatingPointError(f"training diverged: the loss is not finite in epoch {number}")
            history, weights = [*history, epoch], model.state_dict()
            if best is None or _badness(epoch, settings) < _badness(best, settings):
                best, best_weights = epoch, weights
            seconds = time.perf_counter() - start
            state = worker.optimizer_state()
            best_weights = keeper.keep(Checkpoint(history, best, seconds, weights, best_weights, state))
            if on_epoch is not None:
                on_epoch(epoch)
    finally:
        keeper.flush()
    assert best is not None  # Settings demands an epoch.
    model.load_state_dict(best_weights)
    return Run(model, history, best, worker.score("test"), time.perf_counter() - start)


def _start(worker: Trainer, folder: Path | None) -> tuple[list[Epoch], Epoch | None, Tensors, float]:
    if folder is None or (saved := worker.load(folder)) is None:
        return [], None, {}, 0.0
    worker.restore(saved)
    return saved.history, saved.best, saved.best_weights, saved.seconds


def _badness(epoch: Epoch, settings: Settings) -> tuple[float, float]:
    """The loss breaks ties, and decides alone where the split does not allow the metric."""
    return -epoch.validation.metrics.get(settings.keep_by, 0.0), epoch.validation.loss
