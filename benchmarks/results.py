"""The results file: the settings and hardware of a run, and a row for each case."""

from __future__ import annotations

import json
from dataclasses import fields
from pathlib import Path

from benchmarks.suite import FANIN, Case, Record


def case_of(row: Record) -> Case:
    return Case(**{field.name: row[field.name] for field in fields(Case) if field.name in row})


def finished(row: Record) -> dict[str, Record]:
    return {name: result for name, result in row["results"].items() if result["status"] == "ok"}


def fastest_peer(row: Record) -> str | None:
    peers = {name: result["seconds"] for name, result in finished(row).items() if not name.startswith(FANIN)}
    return min(peers, key=peers.__getitem__, default=None)


def speedup(row: Record, peer: str | None = None) -> float | None:
    """A peer's time over Fanin's: by default, the fastest peer's."""
    peer, results = peer or fastest_peer(row) or "", finished(row)
    return results[peer]["seconds"] / results[FANIN]["seconds"] if {peer, FANIN} <= results.keys() else None


def over_pyg(row: Record) -> float | None:
    """PyG cannot sample without its extensions, so there it stands at its best."""
    return speedup(row, "pyg") or speedup(row, "pyg-trimmed")


def working_bytes(result: Record) -> int:
    """The process's peak, less what its imports take: inputs, graph formats and temporaries."""
    return result["peak_bytes"] - result["imported_bytes"]


def read(file: Path) -> Record:
    try:
        results = json.loads(file.read_text())
    except (OSError, ValueError) as problem:
        raise SystemExit(f"Cannot read results from {file}: {problem}") from None
    if not (isinstance(results, dict) and {"suite", "settings", "hardware", "rows"} <= results.keys()):
        raise SystemExit(f"{file} was not written by `python -m benchmarks SUITE --output`")
    return results


def write(results: Record, file: Path) -> None:
    shortened = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.5g}"))
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_name(file.name + ".part")
    unfinished.write_text(json.dumps(shortened, indent=1) + "\n")
    unfinished.replace(file)
