"""The sweep's results files as the tables of the performance page."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable
from statistics import geometric_mean

from benchmarks.report import milliseconds, table, times
from benchmarks.results import fastest_peer, finished, over_pyg, speedup
from benchmarks.suite import FANIN, FORWARD, Record

# A case should lead the fastest peer by so much, or else be so near its limit.
_LEAD, _NEAR_LIMIT = 1.3, 1.25
_SIZES = {
    0: "Under 100 edges",
    100: "100 to 10,000",
    10_000: "10,000 to 100,000",
    100_000: "100,000 to 10 million",
    10_000_000: "Over 10 million",
}


def _epochs(row: Record) -> list[Record]:
    """A command that timed its own epochs gives a second row."""
    results = finished(row)
    if not any("epoch_seconds" in result for result in results.values()):
        return []
    each = {name: result | {"seconds": result["epoch_seconds"]} for name, result in results.items()}
    limit = row["limit_seconds"] / max(result["epochs"] for result in results.values())
    return [row | {"interface": f"{row['interface']}, an epoch", "results": each, "limit_seconds": limit}]


def _size(row: Record) -> str:
    return list(_SIZES.values())[bisect(list(_SIZES), row["edges"]) - 1]


def _setting(row: Record) -> str:
    return f"{row['dtype']}, {row['threads']} thread{'s' * (row['threads'] > 1)}"


def _over_limit(row: Record) -> float | None:
    ours = finished(row).get(FANIN)
    return ours and ours["seconds"] / row["limit_seconds"]


def _mean_and_worst(ratios: list[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    return f"{times(geometric_mean(known))}; {times(min(known))}" if known else ""


def _by(title: str, key: Callable[[Record], str], rows: list[Record]) -> str:
    groups: dict[str, list[Record]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return table(
        [
            {
                title: name,
                "Cases": str(len(group)),
                "Over the fastest peer": _mean_and_worst([speedup(row) for row in group]),
                "Over PyG": _mean_and_worst([over_pyg(row) for row in group]),
            }
            for name, group in groups.items()
        ]
    )


def _is_behind_pyg(row: Record) -> bool:
    return (over_pyg(row) or 1) < 1


def _lacks_a_lead(row: Record) -> bool:
    return (speedup(row) or _LEAD) < _LEAD and (_over_limit(row) or 0) > _NEAR_LIMIT


def _line(row: Record) -> dict[str, str]:
    ours, peer = row["results"].get(FANIN, {"status": "not run"}), fastest_peer(row)
    return {
        "Case": f"{row['group']} on {row['graph']}, width {row['width']}",
        "Interface": row["interface"],
        "Setting": f"{'inference' if row['mode'] == FORWARD else 'training'}, {_setting(row)}",
        "Fanin": milliseconds(ours["seconds"]) if ours["status"] == "ok" else ours["status"],
        "Limit": milliseconds(row["limit_seconds"]),
        "Over the fastest peer": f"{times(speedup(row))} ({peer})" if speedup(row) else "",
        "Over PyG": times(over_pyg(row)),
        "No time from": ", ".join(
            f"{name} ({result['status']})"
            for name, result in row["results"].items()
            if result["status"] != "ok"
        ),
    }


def _listed(title: str, rows: list[Record]) -> str:
    return f"{title}: {len(rows)}.\n\n{table([_line(row) for row in rows])}" if rows else f"{title}: none."


def markdown(files: list[Record]) -> str:
    if others := {file["suite"] for file in files} - {"sweep"}:
        raise SystemExit(f"The summary is of the sweep's results, not those of {', '.join(sorted(others))}")
    rows = [row | {"threads": file["settings"]["threads"]} for file in files for row in file["rows"]]
    if not rows or not all(row.get("interface") for row in rows):
        raise SystemExit("The summary needs results whose rows name their interfaces: run the sweep again")
    rows += [epoch for row in rows for epoch in _epochs(row)]
    rows.sort(key=lambda row: row["interface"].lower())
    behind = sorted(filter(_is_behind_pyg, rows), key=lambda row: over_pyg(row) or 0)
    close = [row for row in rows if _lacks_a_lead(row) and not _is_behind_pyg(row)]
    parts = [
        "A cell is the geometric mean, and the worst case.",
        _by("Sweep", lambda row: "All", rows),
        _by("Interface", lambda row: row["interface"], rows),
        _by("Graph", _size, sorted(rows, key=lambda row: row["edges"])),
        _by("Setting", _setting, sorted(rows, key=_setting)),
        _listed("Cases slower than PyG, with times in ms", behind),
        _listed(
            f"Other cases under {_LEAD}× the fastest peer and over {_NEAR_LIMIT - 1:.0%} above the limit",
            sorted(close, key=lambda row: speedup(row) or 0),
        ),
        _listed("Cases with no ratio over PyG", [row for row in rows if not over_pyg(row)]),
    ]
    return "\n\n".join(parts)
