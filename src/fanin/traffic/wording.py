"""An analysis as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def describe(analysis: dict[str, Any]) -> str:
    """The text of an `Analysis.as_dict()`."""
    return "\n\n".join(section(analysis) for section in (_measured, _layouts, _projections))


def _measured(analysis: dict[str, Any]) -> str:
    aggregation, dense = analysis["measured_aggregation_seconds"], analysis["measured_dense_seconds"]
    total, passes = aggregation + dense, analysis["passes"]
    lines = [
        f"Measured on this CPU: {_time(total)}, of which {_time(aggregation)} ({aggregation / total:.0%}) is "
        f"aggregation in {passes} {'pass' if passes == 1 else 'passes'} and {_time(dense)} is dense work.",
        f"Faster aggregation alone could give at most {total / dense:.2f} times the speed.",
    ]
    if analysis["unmodelled"]:
        lines.append(
            f"Work on edges that runs in torch counts as dense: {', '.join(analysis['unmodelled'])}."
        )
    return "\n".join(lines)


def _layouts(analysis: dict[str, Any]) -> str:
    uncached = max(analysis["layouts"][0]["read_bytes"], 1)
    rows = [
        (
            row["cache"],
            row["order"],
            "split" if row["split"] else "whole",
            f"{row['hit_rate']:.1%}",
            f"{row['read_bytes'] / 1e6:,.2f}",
            f"{row['read_bytes'] / uncached:.0%}",
            f"{row['imbalance']:.2f}",
        )
        for row in analysis["layouts"]
    ]
    header = ("cache", "order", "hubs", "hit rate", "MB read", "of no cache", "imbalance")
    written = analysis["layouts"][0]["written_bytes"] / 1e6
    title = (
        f"Modelled reads on {analysis['lanes']:,} UpDown lanes (each layout also writes {written:,.2f} MB):"
    )
    return _table(title, [header, *rows], words=3)


def _projections(analysis: dict[str, Any]) -> str:
    rows = [
        (
            row["machine"],
            *(_time(row[f"{part}_seconds"]) for part in ("issue", "memory", "aggregation", "dense")),
            _time(row["aggregation_seconds"] + row["dense_seconds"]),
        )
        for row in analysis["projections"]
    ]
    header = ("machine", "issue limit", "memory limit", "aggregation", "dense", "whole model")
    return _table("Projected times, not measurements:", [header, *rows], words=1)


def _table(title: str, rows: Sequence[Sequence[str]], words: int) -> str:
    """The first `words` columns are aligned to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = "".join(f"  {{:{'<' if i < words else '>'}{width}}}" for i, width in enumerate(widths))
    return "\n".join([title, *(formats.format(*row) for row in rows)])


def _time(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:,.2f} s"
