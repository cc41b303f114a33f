"""Measures GIST on the real graphs, and prints a table."""

from __future__ import annotations

from argparse import ArgumentParser

from benchmarks import report, scripts
from benchmarks.gist import accuracy, speed, wide

PARTS = {"accuracy": accuracy, "speed": speed, "wide": wide}


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.gist", description=__doc__)
    commands = parser.add_subparsers(dest="part", required=True)
    for name, part in PARTS.items():
        part.add_arguments(own := commands.add_parser(name, help=part.__doc__, description=part.__doc__))
        scripts.add_folders(own)
        scripts.add_output(own)
    options = parser.parse_args(arguments)
    if not options.data.is_dir():
        parser.error(f"there is no folder {options.data}")

    part = PARTS[options.part]
    rows = scripts.merged(options.output, f"gist {options.part}", part.KEY, part.measure(options))
    print(report.plain_table(part.summary(rows)))


if __name__ == "__main__":
    main()
