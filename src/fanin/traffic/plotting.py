"""Draws how UpDown's projected speed grows with its lanes."""

from __future__ import annotations

import os
from typing import Any

from fanin.traffic.analysis import Analysis
from fanin.traffic.machines import UPDOWN

# Markers of three sizes, since the curves often coincide.
_CURVES = {
    "unsplit_seconds": ("whole hubs", "o-", 11),
    "split_seconds": ("split hubs", "s-", 7),
    "limited_seconds": ("split hubs, within the bandwidth", "^-", 4),
}


def plot_scaling(analysis: Analysis, file: str | os.PathLike[str] | None = None) -> Any:
    """A Matplotlib figure, also saved to `file` in the format that its suffix names."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axes, rows = figure.subplots(), analysis.scaling
    lanes, base = [row.lanes for row in rows], rows[0].split_seconds
    axes.loglog(lanes, [count / lanes[0] for count in lanes], "--", color="gray", label="linear")
    for field, (label, style, size) in _CURVES.items():
        axes.loglog(lanes, [base / getattr(row, field) for row in rows], style, ms=size, label=label)
    axes.axvline(UPDOWN.lanes, color="gray", linestyle=":", label=f"the design: {UPDOWN.lanes:,} lanes")
    axes.set_xticks(lanes, [f"{count:,}" for count in lanes])
    axes.set_xticks([], minor=True)
    axes.set(
        title="Aggregation on UpDown with no cache: projected, not measured",
        xlabel="Lanes",
        ylabel=f"Speed-up over {lanes[0]} lanes",
    )
    axes.legend()
    if file is not None:
        figure.savefig(file)
    return figure
