"""From prepared data and settings to a trained model."""

import dataclasses
from pathlib import Path

import torch

from fanin.training.devices import find_device
from fanin.training.graphs import GraphTask
from fanin.training.links import LinkTask, SampledLinkTask
from fanin.training.loop import NewTrainer, OnEpoch, Run, Trainer, fit
from fanin.training.networks import seeded_model
from fanin.training.nodes import NodeTask, SampledNodeTask
from fanin.training.problem import Prepared
from fanin.training.settings import Settings
from fanin.training.storage import is_worth_optimizing
from fanin.training.tasks import PreparedTask


def new_task(data: Prepared, settings: Settings, device: torch.device) -> PreparedTask:
    if data.problem.level == "graph":
        return GraphTask(data, settings)
    if data.problem.level == "link":
        return (SampledLinkTask if settings.sampler else LinkTask)(data, settings, device)
    if settings.sampler:
        return SampledNodeTask(data, settings, device)
    return NodeTask(data, settings, device, is_worth_optimizing(data.problem, settings, device))


def train(
    data: Prepared,
    settings: Settings,
    on_epoch: OnEpoch = None,
    *,
    folder: Path | None = None,
    trainer: NewTrainer = Trainer,
) -> Run:
    """`fit` a new model. The seed fixes the result, and torch's own generator is left as it was."""
    if settings.gist is not None:
        from fanin.training.gist import train_with_gist

        return train_with_gist(data, settings, on_epoch, folder)
    task = new_task(data, settings, find_device(settings.device))
    run = fit(seeded_model(data.problem, settings), task, settings, on_epoch, folder=folder, trainer=trainer)
    return dataclasses.replace(run, storage=task.storage)
