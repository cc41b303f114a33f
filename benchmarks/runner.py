"""Runs a suite: case by case, one contender at a time."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import asdict
from datetime import date
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import datasets, hardware, report, results, skipping
from benchmarks.datasets import Dataset
from benchmarks.processes import Worker, measure_hardware
from benchmarks.suite import FANIN, Case, Record, Suite

_IDLE_BYTES = 3e9  # a paused worker that holds more is ended, to leave the memory to the others
# The machine's speed drifts over tenths of a second, by more than short calls differ.
_TURN_SECONDS, _ROUNDS_SECONDS = 0.003, 0.4


def _stored(options: Namespace, settings: Record) -> Record | None:
    """The results that this run builds on, if they are comparable."""
    file = options.against or (options.output if options.resume and options.output.exists() else None)
    if file is None:
        return None
    stored = results.read(file)
    ours = {"suite": options.suite} | settings | hardware.describe()
    theirs = {"suite": stored["suite"]} | stored["settings"] | stored["hardware"]
    if options.against:
        del ours["graph_as"]  # no peer depends on it
    for key in ours.keys() - {"memory_bytes"}:
        if ours[key] != theirs.get(key):
            raise SystemExit(f"{file} was measured with {key} = {theirs.get(key)}, not {ours[key]}")
    return stored


class Run:
    def __init__(self, suite: Suite, options: Namespace, scratch: Path) -> None:
        self.suite, self.options, self.scratch = suite, options, scratch
        names = [FANIN] if options.against else options.only or suite.contenders
        self.workers = {name: Worker(name, suite.contenders[name], options) for name in names}
        settings = {key: getattr(options, key) for key in ("threads", "huge_pages", "keep_heap", "graph_as")}
        stored = _stored(options, settings) or {"rows": [], "versions": {}}
        self.known = {results.case_of(row): row for row in stored["rows"]}
        self.results: Record = {
            "suite": options.suite,
            "date": date.today().isoformat(),
            "settings": settings,
            "hardware": stored.get("hardware") or measure_hardware(options),
            "versions": stored["versions"],
            "rows": [] if options.against else stored["rows"],
        }

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()

    def graph(self, name: str, cases: list[Case]) -> None:
        dataset = datasets.load(name, self.options.data, self.options.cache, self.scratch)
        for array in self.suite.needs:
            if array not in dataset.arrays:
                raise SystemExit(
                    f"The {self.options.suite} suite needs a graph with {array}; {name} has none"
                )
        for case in cases:
            self._case(case, dataset)

    def _case(self, case: Case, dataset: Dataset) -> None:
        rows = self.results["rows"]
        row = self.known.get(case) or asdict(case) | {
            "nodes": dataset.nodes,
            "edges": dataset.edges,
            "results": {},
        }
        if self.options.against:
            row["results"].pop(FANIN, None)
        earlier = [old for old in rows if old is not row]
        if len(earlier) == len(rows):
            rows.append(row)
        names = [
            name
            for name in self.workers
            if self.suite.contenders[name].supports(case)
            and row["results"].get(name, {"status": "missing"})["status"] in ("missing", "failed", "wrong")
        ]
        if not names:
            return
        request = self._request(case, dataset, row)
        for name in skipping.likely_order(row, earlier, names):
            row["results"][name] = self._skip(case, row, earlier, name) or self._measure(name, request)
            print(report.progress(row, name), file=sys.stderr)
            self._save()
        self._take_turns(row, names)

    def _save(self) -> None:
        if self.options.output:
            results.write(self.results, self.options.output)

    def _take_turns(self, row: Record, measured: list[str]) -> None:
        """Times short calls again, in rounds. Every contender that finished takes part, or none does."""
        done = results.finished(row)
        names = [name for name in done if name in self.workers]
        if not (names and all(name in measured and self.workers[name].process for name in names)):
            return
        affordable = int(_ROUNDS_SECONDS / sum(result["seconds"] for result in done.values()))
        for _ in range(min(self.suite.rounds, affordable)):
            names.reverse()
            for name in names:
                answer = self.workers[name].ask({"again": _TURN_SECONDS})
                row["results"][name] |= answer
                if answer["status"] != "ok":
                    return
        self._save()

    def _request(self, case: Case, dataset: Dataset, row: Record) -> Record:
        reference, file = self.suite.reference(case, dataset), self.scratch / "reference.npz"
        np.savez(file, allow_pickle=False, **reference)
        if self.suite.work:
            moved, flops = self.suite.work(case, dataset, reference)
            rates = self.results["hardware"]
            row["limit_seconds"] = moved / rates["bytes_per_second"] + flops / rates["flops_per_second"]
        return {
            "case": asdict(case),
            "dataset": str(dataset.file.absolute()),
            "reference": str(file),
            "keep": self.suite.rounds > 0,
            "graph_as": self.options.graph_as,
            "seconds": self.suite.seconds if self.options.seconds is None else self.options.seconds,
        }

    def _skip(self, case: Case, row: Record, earlier: list[Record], name: str) -> Record | None:
        if name == FANIN:
            return None
        contender, cap = self.suite.contenders[name], self.options.memory * 1e9
        hopeless = skipping.cannot_fit(case, row, earlier, name, contender, cap)
        if hopeless or self.options.exhaustive or not self.suite.skips_outpaced:
            return hopeless
        return skipping.outpaced(row, earlier, name)

    def _measure(self, name: str, request: Record) -> Record:
        worker = self.workers[name]
        result = worker.ask(request)
        if worker.versions:
            self.results["versions"][name] = worker.versions
        if result.pop("idle_bytes", 0) > _IDLE_BYTES or name in self.suite.fresh_processes:
            worker.close()
        return result


def run(suite: Suite, cases: list[Case], options: Namespace) -> Record:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        running = stack.enter_context(closing(Run(suite, options, scratch)))
        for graph, on_graph in groupby(cases, lambda case: case.graph):
            running.graph(graph, list(on_graph))
        return running.results
