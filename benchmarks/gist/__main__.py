"""Measures GIST on the real graphs, and prints a table."""

from __future__ import annotations

import json
from argparse import ArgumentParser
from pathlib import Path

from benchmarks import hardware, report, results
from benchmarks.gist import accuracy, speed, wide
from benchmarks.processes import ROOT

PARTS = {"accuracy": accuracy, "speed": speed, "wide": wide}


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.gist", description=__doc__)
    commands = parser.add_subparsers(dest="part", required=True)
    for name, part in PARTS.items():
        part.add_arguments(own := commands.add_parser(name, help=part.__doc__, description=part.__doc__))
        own.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", metavar="DIR")
        own.add_argument("--output", type=Path, metavar="FILE", help="JSON; its other rows are kept")
    options = parser.parse_args(arguments)
    if not options.data.is_dir():
        parser.error(f"there is no folder {options.data}")

    part, output = PARTS[options.part], options.output
    rows = json.loads(output.read_text())["rows"] if output and output.exists() else []
    for new in part.measure(options):
        rows = [*(row for row in rows if any(row[name] != new[name] for name in part.KEY)), new]
        if output:
            results.write(
                {"suite": f"gist {options.part}", "hardware": hardware.describe(), "rows": rows}, output
            )
    print(report.plain_table(part.summary(rows)))


if __name__ == "__main__":
    main()
