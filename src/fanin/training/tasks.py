"""What the tasks on prepared data share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fanin.graph import Graph
from fanin.training.networks import dtype_of, forward_for
from fanin.training.problem import Inputs, Prepared
from fanin.training.records import Score
from fanin.training.settings import Settings


class PreparedTask(ABC):
    """A `Task` whose data lies on `home`: the training device, or the CPU if only batches go there."""

    graph: Graph
    storage: str | None = None
    steps_per_epoch = 1

    def __init__(self, data: Prepared, settings: Settings, home: torch.device | str) -> None:
        self.problem, self.settings, self.objective = data.problem, settings, data.problem.objective
        self.x, self.edge_values = placed(data.inputs, settings, home)
        self.rows = {split: rows.to(home) for split, rows in data.splits.items()}
        self.y = {split: data.y[rows].to(home) for split, rows in data.splits.items()}
        self.forward = forward_for(settings)

    @property
    def num_training_examples(self) -> int:
        return self.problem.splits["train"]

    @abstractmethod
    def losses(self, model: nn.Module) -> Iterator[Tensor]: ...

    @abstractmethod
    def outputs(self, model: nn.Module, split: str) -> Tensor:
        """The model's outputs for `rows[split]`, from every edge."""

    def example(self, model: nn.Module) -> tuple[Any, ...]:
        """The model and the arguments of a call on the whole graph."""
        return model, self.x, self.graph, *self.edge_values.values()

    def score(self, model: nn.Module, split: str) -> Score:
        return self.objective.score(self.outputs(model, split).to(self.y[split].device), self.y[split])

    def step_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Divided by the mean size of a batch: the rows of a short one must not weigh more than others."""
        total = self.objective.loss(outputs, y.to(outputs.device))
        return total / (self.num_training_examples / self.steps_per_epoch)


def placed(
    inputs: Inputs, settings: Settings, device: torch.device | str
) -> tuple[Tensor, Mapping[str, Tensor]]:
    """The features, and what the model takes on edges, on `device` and in the model's precision."""

    def place(values: Tensor) -> Tensor:
        return values.to(device, dtype_of(settings) if values.is_floating_point() else None)

    return place(inputs.x), {name: place(each) for name, each in inputs.edge_values(settings.model).items()}
