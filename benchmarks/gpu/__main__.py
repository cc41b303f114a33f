"""Runs the GPU tests, times Fanin beside cuSPARSE and PyG, and sweeps the Triton schedule."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from datetime import date
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import torch

from benchmarks import datasets, hardware, report, results, scripts
from benchmarks.gpu import cases, tables, testing
from benchmarks.gpu.measuring import measure
from benchmarks.suite import FANIN, Record, Task

# Each part's share of the time. What one leaves goes to those after it.
_SHARES = {"tests": 5, "sum": 2, "cbm": 1, "layers": 6, "sweep": 3}
_RACES = {"sum": cases.sums, "cbm": cases.compressed_sums, "layers": cases.layers, "sweep": cases.schedules}
_MOST_TEST_PROCESSES = 16
_SECONDS_EACH = 0.1


def _parser() -> ArgumentParser:
    parser = ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=Path("gpu.json"), metavar="FILE", help="default: %(default)s")
    add("--parts", nargs="+", choices=list(_SHARES), default=list(_SHARES))
    add("--graphs", nargs="+", choices=datasets.NAMES, metavar="NAME")
    add("--minutes", type=float, default=7, help="start nothing after this (default: %(default)s)")
    scripts.add_folders(parser)
    add(
        "--smoke",
        action="store_true",
        help="try this command on a tiny graph in the interpreter, with no GPU",
    )
    return parser


def _graphs(options: Namespace, part: str) -> list[str]:
    if options.graphs or options.smoke:
        return options.graphs or ["tiny"]
    real = [name for name in datasets.BENCHMARK_GRAPHS if datasets.is_available(name, options.data)]
    if part == "cbm":
        return [name for name in real if name == "collab"]
    return [*cases.GENERATED_GRAPHS, *(real if part != "sweep" else [])]


def _run(options: Namespace, scratch: Path) -> Record:
    began, device = monotonic(), "cpu" if options.smoke else "cuda"
    name = "Triton's interpreter, whose times mean nothing" if options.smoke else torch.cuda.get_device_name()
    record: Record = {
        "suite": "gpu",
        "date": date.today().isoformat(),
        "settings": {"smoke": options.smoke, "matmul_precision": torch.get_float32_matmul_precision()},
        "hardware": hardware.describe() | {"device": name},
        "versions": {
            library: version(library) for library in ("fanin", "torch", "triton", "torch_geometric")
        },
        "rows": [],
    }
    load = cache(lambda graph: datasets.load(graph, options.data, scratch))
    shares = {part: share for part, share in _SHARES.items() if part in options.parts}

    def save() -> None:
        record["seconds"] = monotonic() - began
        results.write(record, options.output)

    for part in list(shares):
        left = began + 60 * options.minutes - monotonic()
        deadline = monotonic() + left * shares[part] / sum(shares.values())
        del shares[part]
        if part == "tests":
            selection = testing.SMOKE if options.smoke else testing.ALL
            processes = min(len(os.sched_getaffinity(0)), 2 if options.smoke else _MOST_TEST_PROCESSES)
            record["tests"] = testing.run_tests(selection, processes, deadline - monotonic())
            save()
            continue
        for case, reference, contenders in _RACES[part](_graphs(options, part), options.smoke):
            row = {"part": part, **asdict(case), "results": {name: {"status": "late"} for name in contenders}}
            record["rows"].append(row)
            if monotonic() < deadline:
                dataset = load(case.graph)
                task = Task(case, dataset, reference(case, dataset), "Graph", device)
                row |= {"nodes": dataset.nodes, "edges": dataset.edges}
            for name, prepare in contenders.items():
                if monotonic() < deadline:
                    result = row["results"][name] = measure(
                        prepare, task, 0 if options.smoke else _SECONDS_EACH
                    )
                    what = f"{case.group}, {case.graph}, width {case.width}"
                    print(f"{what}: {name} {report.timing(result)}", file=sys.stderr)
            save()
    return record


def main(arguments: list[str] | None = None) -> int:
    """Returns 1 if a test failed, Fanin did not finish a case that it began, or any answer was wrong."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if not options.smoke and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; --smoke tries the command without one")
    scripts.require_graphs(parser, options, options.graphs or ())
    with TemporaryDirectory() as scratch:
        record = _run(options, Path(scratch))
    print(tables.markdown(record))
    is_bad = any(
        result["status"] == "wrong"
        or (result["status"] not in ("ok", "late") and (name == FANIN or row["part"] == "sweep"))
        for row in record["rows"]
        for name, result in row["results"].items()
    )
    return int(is_bad or not record.get("tests", {"ok": True})["ok"])


if __name__ == "__main__":
    sys.exit(main())
