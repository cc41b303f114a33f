"""The command line, and the record from which a run continues."""

from __future__ import annotations

import json
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from benchmarks.stress.worker import Worker
from benchmarks.suite import Record

# Each run, and its number of trials.
RUNS = {"programs": 10_000, "training": 1, "threads": 200, "processes": 30, "disk": 60}
TARGETS = ("host", "avx2", "sse2", "neon", "apple")


def _parse(arguments: list[str] | None) -> Namespace:
    parser = ArgumentParser("python -m benchmarks.stress", description="Exits with status 1 after a fault.")
    add = parser.add_argument
    add("run", choices=RUNS)
    add("--target", choices=TARGETS, default="host", help="of `programs`; the last two need unicorn")
    add("--trials", type=int, help=f"how many in all; by default {RUNS}")
    add("--only", type=int, metavar="NUMBER", help="repeat one trial, and record nothing")
    add("--seed", type=int, default=0)
    add("--steps", type=int, default=10_000, help="in a trial of `training`")
    add("--seconds", type=float, default=float("inf"), help="start no trial after this long")
    add("--timeout", type=float, default=600, help="seconds after which a trial counts as hung")
    add("--output", type=Path, help="a JSON file, which the same command continues from")
    options = parser.parse_args(arguments)
    if options.target != "host" and options.run != "programs":
        parser.error("only `programs` takes a --target")
    return options


def _stored(path: Path | None) -> Record:
    return json.loads(path.read_text()) if path and path.exists() else {}


def _store(path: Path, name: str, record: Record) -> None:
    unfinished = path.with_suffix(".part")
    unfinished.write_text(json.dumps(_stored(path) | {name: record}, indent=1, sort_keys=True) + "\n")
    unfinished.replace(path)


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    name, output = f"{options.run}, {options.target}, seed {options.seed}", options.output
    if options.only is not None:
        output = None
    record = _stored(output).get(name, {"trials": 0, "seconds": 0, "counts": {}, "faults": {}})
    numbers = range(record["trials"], options.trials or RUNS[options.run])
    started = last = time.monotonic()
    with Worker(options) as worker:
        for number in numbers if options.only is None else [options.only]:
            if last - started > options.seconds:
                break
            answer = worker.ask(number)
            if isinstance(answer, str):
                record["faults"][str(number)] = answer.splitlines()[0]
                print(f"Trial {number}: {answer}", flush=True)
            else:
                record["counts"] = dict(Counter(record["counts"]) + Counter(answer))
            record["trials"] += 1
            record["seconds"] = round(record["seconds"] - last + (last := time.monotonic()), 3)
            if output:
                _store(output, name, record)
    print(f"{name}: {record['trials']} trials in {record['seconds']:.0f} s, {len(record['faults'])} faults")
    for label, count in sorted(record["counts"].items()):
        print(f"{count:>12,}  {label}")
    return 1 if record["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
