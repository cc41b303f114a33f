"""For each kind of label: the loss, the metrics, and what a model's outputs predict."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from fanin.training.records import Score

_LARGEST_LOG = 20
_FEW_CLASSES = 16


@dataclass(frozen=True)
class Objective(ABC):
    """`names` has a name for each of the model's outputs."""

    names: list[str]

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The sum over the rows, so that batches and ranks can each divide it by the right count."""

    @abstractmethod
    def metrics(self, outputs: Tensor, y: Tensor) -> dict[str, float | None]:
        """The usual one first. Another is None if these labels leave it undefined."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> dict[str, Any]:
        """The columns of a table."""

    def score(self, outputs: Tensor, y: Tensor) -> Score:
        found = self.metrics(outputs.cpu(), y.cpu())
        metrics = {name: value for name, value in found.items() if value is not None}
        return Score(self.loss(outputs, y).item() / len(y), next(iter(metrics.values())), metrics)


class Classes(Objective):
    """One class for each row: cross-entropy."""

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if outputs.is_cpu and outputs.shape[1] <= _FEW_CLASSES:
            # Torch vectorises along the last axis, so this is several times as fast.
            outputs, y = outputs.T[None], y[None]
        return F.cross_entropy(outputs, y, reduction="sum")

    def metrics(self, outputs: Tensor, y: Tensor) -> dict[str, float | None]:
        is_binary = len(self.names) == 2
        return {
            "accuracy": int((outputs.argmax(dim=1) == y).sum()) / len(y),
            "roc_auc": roc_auc(outputs[:, 1] - outputs[:, 0], y == 1) if is_binary else None,
        }

    def predictions(self, outputs: Tensor) -> dict[str, Any]:
        chances = outputs.softmax(dim=1)
        labels = np.array(self.names, object)[outputs.argmax(dim=1).numpy()]
        each = {f"score_{name}": column for name, column in zip(self.names, chances.T.numpy(), strict=True)}
        return {"label": labels, "score": chances.amax(dim=1).numpy()} | each


class Labels(Objective):
    """Any number of labels for each row, with NaN where one is not known: binary cross-entropy."""

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        known, y = (~y.isnan()).to(outputs.dtype), y.nan_to_num().to(outputs.dtype)
        return F.binary_cross_entropy_with_logits(outputs, y, known, reduction="sum")

    def metrics(self, outputs: Tensor, y: Tensor) -> dict[str, float | None]:
        known, true = ~y.isnan(), y == 1
        said = (outputs > 0) & known
        columns = zip(outputs.T, true.T, known.T, strict=True)
        areas = [
            area for x, is_true, rows in columns if (area := roc_auc(x[rows], is_true[rows])) is not None
        ]
        total = int(said.sum() + true.sum())
        return {
            "f1": 2 * int((said & true).sum()) / total if total else 1.0,
            "roc_auc": sum(areas) / len(areas) if areas else None,
        }

    def predictions(self, outputs: Tensor) -> dict[str, Any]:
        columns = {}
        for name, column in zip(self.names, outputs.T, strict=True):
            columns[f"label_{name}"] = (column > 0).numpy().astype(np.int8)
            columns[f"score_{name}"] = column.sigmoid().numpy()
        return columns


class Links(Labels):
    """Whether a pair is linked. Every split has pairs of both kinds."""

    def metrics(self, outputs: Tensor, y: Tensor) -> dict[str, float | None]:
        scores, linked = outputs[:, 0], y[:, 0] == 1
        return {"roc_auc": roc_auc(scores, linked), "average_precision": average_precision(scores, linked)}

    def predictions(self, outputs: Tensor) -> dict[str, Any]:
        return {"score": outputs[:, 0].double().sigmoid().numpy()}


@dataclass(frozen=True)
class Values(Objective):
    """Real numbers, with NaN where one is not known: the squared error, in standard deviations."""

    mean: list[float]
    deviation: list[float]

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        standard = ((y - y.new_tensor(self.mean)) / y.new_tensor(self.deviation)).to(outputs.dtype)
        return ((outputs - standard.nan_to_num()) * ~y.isnan()).square().sum()

    def metrics(self, outputs: Tensor, y: Tensor) -> dict[str, float | None]:
        errors = self._values(outputs) - y
        spread = (y - y.nanmean(dim=0)).square().nansum(dim=0)
        explained = (1 - errors.square().nansum(dim=0) / spread)[spread > 0]
        return {
            "rmse": errors.square().nanmean().sqrt().item(),
            "mae": errors.abs().nanmean().item(),
            "r2": explained.mean().item() if len(explained) else None,
        }

    def predictions(self, outputs: Tensor) -> dict[str, Any]:
        names = ["prediction"] if len(self.names) == 1 else [f"prediction_{name}" for name in self.names]
        return dict(zip(names, self._values(outputs).T.numpy(), strict=True))

    def _values(self, outputs: Tensor) -> Tensor:
        outputs = outputs.double()
        return outputs * outputs.new_tensor(self.deviation) + outputs.new_tensor(self.mean)


class Amounts(Values):
    """Counts or sums with a long tail, whose few largest would rule a squared error: the Poisson deviance.

    An output is the logarithm of a multiple of the mean, so no prediction is negative.
    """

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        times = (y / y.new_tensor(self.mean)).nan_to_num().clamp(min=0).to(outputs.dtype)
        logs = outputs.clamp(max=_LARGEST_LOG)
        return 2 * ((times.xlogy(times) - times * logs - times + logs.exp()) * ~y.isnan()).sum()

    def _values(self, outputs: Tensor) -> Tensor:
        outputs = outputs.double().clamp(max=_LARGEST_LOG)
        return outputs.exp() * outputs.new_tensor(self.mean)


def roc_auc(scores: Tensor, is_positive: Tensor) -> float | None:
    """The chance that a positive outranks a negative, a tie counting half. None unless both occur."""
    positives, negatives = (np.sort(scores[rows].numpy()) for rows in (is_positive, ~is_positive))
    if not len(positives) or not len(negatives):
        return None
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))


def average_precision(scores: Tensor, is_positive: Tensor) -> float:
    """The mean, over the positives, of the share of positives among all that score at least as high."""
    positives, everything = np.sort(scores[is_positive].numpy()), np.sort(scores.numpy())
    hits, said = (len(among) - among.searchsorted(positives, "left") for among in (positives, everything))
    return float((hits / said).mean())
