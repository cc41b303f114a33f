"""What the commands share: their options for files, and a record that is filled in over several runs."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

from benchmarks import ROOT, datasets, hardware, results
from benchmarks.suite import Record

DATA = ROOT.parent / "shared" / "data"


def add_folders(parser: ArgumentParser, cache: bool = False) -> None:
    parser.add_argument("--data", type=Path, default=DATA, metavar="DIR", help="the real graphs")
    if cache:
        parser.add_argument(
            "--cache",
            type=Path,
            default=datasets.CACHE,
            metavar="DIR",
            help="for parsed graphs and compiled peers",
        )


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="JSON; the other rows that it holds are kept"
    )


def require_graphs(parser: ArgumentParser, options: Namespace, names: Iterable[str]) -> None:
    if absent := [name for name in names if not datasets.is_available(name, options.data)]:
        parser.error(f"{options.data} has no {', '.join(absent)}")


def merged(
    output: Path | None, suite: str, key: Iterable[str], new_rows: Iterable[Record], **facts: object
) -> list[Record]:
    """The rows of `output` and the new ones, which replace those with the same `key`. Saves after each."""
    rows = json.loads(output.read_text())["rows"] if output and output.exists() else []
    for new in new_rows:
        rows = [*(row for row in rows if any(row[name] != new[name] for name in key)), new]
        if output:
            results.write({"suite": suite, "hardware": hardware.describe(), **facts, "rows": rows}, output)
    return rows
