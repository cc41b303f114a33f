"""Results as Markdown, aligned so that it also reads well in a terminal."""

from __future__ import annotations

from statistics import geometric_mean

from benchmarks.results import fastest_peer, finished, speedup, working_bytes
from benchmarks.suite import FANIN, Record, Suite

_LEGEND = {
    "memory": "does not fit under the memory cap",
    "timeout": "did not finish in time",
    "outpaced": "not run, having lost to the fastest peer in a smaller, similar case",
    "missing": "not installed under --peers",
    "wrong": "disagreed with the reference, so was not timed",
    "failed": "raised an error or crashed",
}


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}".rstrip(".")


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.{2 if ratio < 10 else 1}f}×"


def over(contender: str, row: Record) -> str:
    return times(speedup(row, contender))


def megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f}"


def timing(result: Record | None) -> str:
    if result is None or result["status"] != "ok":
        return result["status"] if result else ""
    spread = f"+{result['median_seconds'] / result['seconds'] - 1:.0%}" if result["runs"] > 1 else "once"
    return f"{milliseconds(result['seconds'])} {spread}"


def _name(row: Record) -> str:
    return f"{row['graph']}, width {row['width']}"


def progress(row: Record, contender: str) -> str:
    result = row["results"][contender]
    detail = result.get("reason") or f"{megabytes(working_bytes(result))} MB"
    return f"{row['group']}, {_name(row)}: {contender} {timing(result)} ({detail})"


def table(records: list[dict[str, str]]) -> str:
    names = [name for name in records[0] if any(record[name] for record in records)]
    lines = [names, *([record[name] for name in names] for record in records)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * (width - 1) + ":" for width in widths])
    return "\n".join(f"| {' | '.join(map(str.rjust, line, widths))} |" for line in lines)


def plain_table(rows: list[Record]) -> str:
    """For measurements that have no peers."""

    def cell(value: object) -> str:
        return f"{value:.2f}" if isinstance(value, float) else str(value)

    return table([{name: cell(value) for name, value in row.items()} for row in rows])


def _cells(row: Record, suite: Suite, show_mode: bool) -> dict[str, str]:
    ratio, done = speedup(row), finished(row)
    ours, theirs = done.get(FANIN), done.get(fastest_peer(row) or "")
    return {
        "Case": row["group"],
        "Mode": row["mode"] if show_mode else "",
        "Type": row["dtype"] if len(suite.dtypes) > 1 else "",
        "Interface": row.get("interface", ""),
        "Graph": row["graph"],
        "Width": str(row["width"]),
        **{name: timing(row["results"].get(name)) for name in suite.contenders},
        "Speed-up": times(ratio),
        "Limit": milliseconds(row["limit_seconds"]) if "limit_seconds" in row else "",
        "Fanin MB": megabytes(working_bytes(ours)) if ours else "",
        "Peer MB": megabytes(working_bytes(theirs)) if theirs else "",
        **{name: cell(row) if ours else "" for name, cell in suite.columns.items()},
    }


def _summary(group: str, rows: list[Record]) -> dict[str, str]:
    compared = [(ratio, _name(row)) for row in rows if (ratio := speedup(row))]
    return {
        "Case": group,
        "Compared": f"{len(compared)} of {len(rows)}",
        "Geometric mean": f"{geometric_mean(ratio for ratio, _ in compared):.2f}×" if compared else "",
        "Worst": "{:.2f}× ({})".format(*min(compared)) if compared else "",
    }


def _conditions(results: Record) -> str:
    machine, settings, rows = results["hardware"], results["settings"], results["rows"]
    versions = "; ".join(
        f"{name}: " + ", ".join(f"{library} {version}" for library, version in libraries.items() if version)
        for name, libraries in results["versions"].items()
    )
    allocator = [key.replace("_", " ") for key in ("huge_pages", "keep_heap") if settings[key]]
    kinds = "; ".join(dict.fromkeys(row[key] for key in ("dtype", "mode") for row in rows))
    return (
        f"{machine['processor']} ({machine['vectors']}, {machine['cores']} cores, "
        f"{machine['memory_bytes'] / 1e9:.0f} GB), {settings['threads']} threads: "
        f"{machine['bytes_per_second'] / 1e9:.0f} GB/s, {machine['flops_per_second'] / 1e9:.0f} GFLOP/s.\n"
        f"{kinds}. Fanin's input: {settings['graph_as']}. "
        f"Allocator: {' and '.join(allocator) or 'default'}.\n{versions}."
    )


def markdown(results: Record, suite: Suite) -> str:
    if not results["rows"]:
        return "No case was run."
    groups: dict[str, list[Record]] = {}
    several_modes = len({row["mode"] for row in results["rows"]}) > 1
    for row in results["rows"]:
        groups.setdefault(row["group"] + (f", {row['mode']}" if several_modes else ""), []).append(row)
    rows = [row for group in groups.values() for row in group]
    statuses = {result["status"] for row in rows for result in row["results"].values()}
    notes = [
        "Times are the best run in ms, + the distance to the median. The speed-up is over the fastest peer.",
        "MB is the peak beyond imports, inputs included; Peer MB is the fastest peer's.",
        *(f"{status}: {meaning}." for status, meaning in _LEGEND.items() if status in statuses),
    ]
    parts = [
        table([_cells(row, suite, several_modes) for row in rows]),
        table([_summary(*group) for group in groups.items()]) if any(map(speedup, rows)) else "",
        "\n".join(notes),
        _conditions(results),
    ]
    return "\n\n".join(filter(None, parts))
