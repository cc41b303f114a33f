"""The results as Markdown."""

from __future__ import annotations

from statistics import geometric_mean

from benchmarks.report import megabytes, table, timing
from benchmarks.results import finished
from benchmarks.suite import Record


def _ratio(row: Record, key: str, name: str) -> float | None:
    """A contender's time or memory over that of the first: Fanin, or its default schedule."""
    done, first = finished(row), next(iter(row["results"]))
    return done[name][key] / done[first][key] if {name, first} <= done.keys() and done[first][key] else None


def _cells(row: Record) -> dict[str, str]:
    def cell(name: str) -> str:
        peak = row["results"][name].get("peak_bytes")
        return timing(row["results"][name]) + (f", {megabytes(peak)} MB" if peak else "")

    return {"Case": row["group"], "Graph": row["graph"], "Width": str(row["width"])} | {
        name: cell(name) for name in row["results"]
    }


def _summary(rows: list[Record], name: str) -> dict[str, str]:
    times, peaks = ([r for row in rows if (r := _ratio(row, key, name))] for key in ("seconds", "peak_bytes"))
    return {
        "Case": rows[0]["group"],
        "Contender": name,
        "Compared": f"{len(times)} of {len(rows)}",
        "Time, geometric mean": f"{geometric_mean(times):.2f}×" if times else "",
        "Time, least": f"{min(times):.2f}×" if times else "",
        "Memory, least": f"{min(peaks):.1f}×" if peaks else "",
    }


def markdown(results: Record) -> str:
    parts = []
    if tests := results.get("tests"):
        counts = ", ".join(f"{count} {what}" for what, count in tests["counts"].items())
        parts.append(f"Tests {'pass' if tests['ok'] else 'FAIL'}: {counts}.")
    for part in dict.fromkeys(row["part"] for row in results["rows"]):
        rows = [row for row in results["rows"] if row["part"] == part]
        first, *others = rows[0]["results"]
        groups = [[row for row in rows if row["group"] == group] for group in {r["group"]: 0 for r in rows}]
        parts += [f"## {part}", table([_cells(row) for row in rows]), f"As multiples of {first}:"]
        parts.append(table([_summary(group, name) for group in groups for name in others]))
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    parts.append(
        "Times are the best sample in ms, + the distance to the median. late: not run, for lack of time.\n"
        f"{results['hardware']['device']}; {versions}; {results['seconds']:.0f} s in all."
    )
    return "\n\n".join(parts)
