"""The command line."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch

from benchmarks import checking, datasets, report, results, runner, scripts, summary
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Suite
from benchmarks.suites import SUITES


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _one_of(names: Iterable[str]) -> Callable[[str], str]:
    known = {name.lower(): name for name in names}

    def choose(text: str) -> str:
        if text.lower() not in known:
            raise ArgumentTypeError(f"{text!r} is not one of: {', '.join(known.values())}")
        return known[text.lower()]

    return choose


def _add_options(parser: ArgumentParser, suite: Suite) -> None:
    graphs, groups = datasets.NAMES, [*suite.groups, *suite.other_groups]

    add = parser.add_argument_group("what to run").add_argument
    add("--graphs", nargs="+", type=_one_of(graphs), metavar="NAME", help=", ".join(graphs))
    add("--widths", nargs="+", type=_positive, default=suite.widths, metavar="N", help="default: %(default)s")
    add("--cases", "--layers", "--reductions", nargs="+", type=_one_of(groups), default=suite.groups,
        metavar="NAME", help="; ".join(groups))  # fmt: skip
    add("--only", nargs="+", type=_one_of(suite.contenders), metavar="NAME", help=", ".join(suite.contenders))
    add("--dtype", nargs="+", choices=checking.TOLERANCE, default=suite.dtypes, help="default: %(default)s")
    parser.set_defaults(modes=suite.modes)
    add("--backward", dest="modes", action="store_const", const=[BACKWARD], help="forward and backward")
    add("--forward", dest="modes", action="store_const", const=[FORWARD], help="forward alone")
    if suite.selection:
        ways = list(dict.fromkeys(case.interface for case in suite.selection(1)))
        add("--interfaces", nargs="+", type=_one_of(ways), default=ways, metavar="NAME", help="; ".join(ways))
    add("--graph-as", choices=["Graph", "edge_index", "optimized"], default="Graph", help="Fanin's input")

    add = parser.add_argument_group("how to run it").add_argument
    add("--threads", type=_positive, default=len(os.sched_getaffinity(0)), help="default: %(default)s")
    add("--huge-pages", action="store_true", help="have every contender's allocator ask for huge pages")
    add("--keep-heap", action="store_true", help="have it keep freed memory, which ends page faults")
    add("--seconds", type=float, help=f"time spent repeating each measurement (default: {suite.seconds})")
    add("--exhaustive", action="store_true", help="run outpaced peers too")
    add("--timeout", type=_positive, default=120, metavar="SECONDS", help="for a case (default: %(default)s)")
    add("--memory", type=_positive, default=14, metavar="GB", help="for a contender (default: %(default)s)")

    files = parser.add_argument_group("files")
    add = files.add_argument
    add("--peers", type=Path, metavar="DIR", help="holds the environments dgl and pyg: see the README")
    scripts.add_folders(files, cache=True)
    add("--output", type=Path, metavar="FILE", help="write the results as JSON, after each measurement")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="keep what --output already holds and run the rest")
    add("--against", type=Path, metavar="FILE", help="run Fanin alone, against the peers' times in FILE")


def _parser() -> ArgumentParser:
    parser = ArgumentParser("python -m benchmarks", description="Runs Fanin beside its peers.")
    commands = parser.add_subparsers(dest="suite", required=True)
    for name, suite in SUITES.items():
        _add_options(commands.add_parser(name, help=suite.summary, description=suite.summary), suite)
    commands.add_parser("table", help="Print a results file as Markdown.").add_argument("file", type=Path)
    summarise = commands.add_parser("summary", help="Print the sweep's results files as one summary.")
    summarise.add_argument("files", nargs="+", type=Path)
    return parser


def _graphs(suite: Suite, options: Namespace) -> list[str]:
    wanted = list(dict.fromkeys(options.graphs or suite.graphs))
    absent = [name for name in wanted if not datasets.is_available(name, options.data)]
    if not absent:
        return wanted
    message = f"{options.data} has no {', '.join(datasets.FILES[name][0] for name in absent)}"
    if options.graphs:
        raise SystemExit(message)
    present = [name for name in wanted if name not in absent]
    graphs = present if any(name in datasets.FILES for name in present) else list(suite.generated_graphs)
    print(f"{message}; running on {', '.join(graphs)}", file=sys.stderr)
    return graphs


def _cases(suite: Suite, options: Namespace) -> list[Case]:
    """Those on one graph are together."""
    grid = product(
        _graphs(suite, options), options.cases, sorted(options.widths), options.dtype, options.modes
    )
    cases = dict.fromkeys(Case(group, graph, *rest) for graph, group, *rest in grid)
    if not suite.selection:
        return list(filter(suite.includes, cases))
    chosen = [case for case in suite.selection(options.threads) if case.interface in options.interfaces]
    return [case for case in chosen if replace(case, interface="") in cases]


def main(arguments: list[str] | None = None) -> int:
    """Returns 1 if Fanin did not finish a case or any contender's answer was wrong."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.suite == "table":
        stored = results.read(options.file)
        print(report.markdown(stored, SUITES[stored["suite"]]))
        return 0
    if options.suite == "summary":
        print(summary.markdown([results.read(file) for file in options.files]))
        return 0
    if options.resume and not options.output:
        parser.error("--resume needs --output")
    if options.against and options.output and options.against.resolve() == options.output.resolve():
        parser.error("--output would overwrite the file given to --against")

    suite = SUITES[options.suite]
    measured = runner.run(suite, _cases(suite, options), options)
    print(report.markdown(measured, suite))
    outcomes = [
        (name, result["status"]) for row in measured["rows"] for name, result in row["results"].items()
    ]
    return int(any(status == "wrong" or (name == FANIN and status != "ok") for name, status in outcomes))


if __name__ == "__main__":
    torch.set_num_threads(1)  # references are small, and idle threads would spin beside a contender
    sys.exit(main())
