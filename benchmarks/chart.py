"""Draws the README's chart from a results file: each case's speed-up, and each layer's geometric mean."""

from __future__ import annotations

from argparse import ArgumentParser
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks import results
from benchmarks.suite import Record


def draw(record: Record) -> Figure:
    ratios: dict[str, list[float]] = {}
    for row in record["rows"]:
        if ratio := results.speedup(row):
            ratios.setdefault(row["group"], []).append(ratio)
    figure = Figure((7, 2.9), layout="constrained")
    axes = figure.subplots()
    means = [geometric_mean(each) for each in ratios.values()]
    axes.barh(list(ratios), [mean - 1 for mean in means], left=1, color="#9ecae1", label="geometric mean")
    for line, each in enumerate(ratios.values()):
        axes.plot(each, [line] * len(each), ".", color="#08519c", label="one graph" if not line else None)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 200) if tick <= 1.5 * max(map(max, ratios.values()))]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_yticks(
        range(len(ratios)), [f"{name}  {mean:.1f}×" for name, mean in zip(ratios, means, strict=True)]
    )
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up of a training step over the fastest peer, on two CPU cores")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    return figure


if __name__ == "__main__":
    parser = ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("image", type=Path)
    options = parser.parse_args()
    draw(results.read(options.results)).savefig(options.image, dpi=110, metadata={"Software": None})
