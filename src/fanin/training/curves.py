"""Draws a run's learning curves."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fanin.atomic import replacing
from fanin.training.metric_names import metric_name
from fanin.training.records import Epoch


def draw_curves(history: list[Epoch], best: Epoch, file: Path) -> None:
    figure = Figure(figsize=(9.6, 3.6))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.14, top=0.95, wspace=0.25)
    losses, metrics = figure.subplots(1, 2)
    numbers = [epoch.number for epoch in history]
    losses.plot(numbers, [epoch.training_loss for epoch in history], ".-", ms=3, label="training")
    losses.plot(numbers, [epoch.validation.loss for epoch in history], ".-", ms=3, label="validation")
    metrics.plot(numbers, [epoch.validation.metric for epoch in history], ".-C1", ms=3, label="validation")
    for axes, name in (
        (losses, "loss"),
        (metrics, metric_name(next(iter(best.validation.metrics), "metric"))),
    ):
        axes.axvline(best.number, color="gray", linestyle=":", label=f"kept: epoch {best.number}")
        axes.set(xlabel="epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    with replacing(file) as unfinished:
        figure.savefig(unfinished, format="png")
