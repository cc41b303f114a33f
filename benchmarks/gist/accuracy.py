"""Test accuracy of GIST at its defaults, beside the same model unsplit."""

from __future__ import annotations

import itertools
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from statistics import mean, pstdev

from benchmarks.gist.graphs import prepared
from benchmarks.suite import Record
from fanin.training.defaults import choose_settings
from fanin.training.runs import train

KEY = ("case", "way", "seed")
POSTER = {"layers": 3, "hidden": 256}
# The unsplit model is shown at whichever rate has the lower validation loss.
UNSPLIT = {f"unsplit, rate {rate}": {"learning_rate": rate} for rate in (0.01, 0.003)}


def _splits(*counts: int) -> dict[str, Record]:
    return {f"m = {count}": {"gist": count} for count in counts}


def _cora_with(name: str, values: list) -> tuple[str, Record, dict[str, Record]]:
    pairs = itertools.product(values, (2, 4, 8))
    ways = {f"{value}, m = {count}": {"gist": count, name: value} for value, count in pairs}
    return "cora", {"model": "gcn", "epochs": 400, **POSTER}, ways


_MODELS = {
    "cora": ("cora", {"model": "gcn"}, _splits(2, 4, 8)),
    "citeseer": ("citeseer", {"model": "gcn"}, _splits(2, 4)),
    "pubmed": ("pubmed", {"model": "gcn"}, _splits(2, 4)),
    "photo-sage": ("amazon-photo", {"model": "sage"}, _splits(2, 4)),
    "photo-gat": ("amazon-photo", {"model": "gat"}, _splits(2)),
    "photo-ladies": ("amazon-photo", {"model": "sage", "ladies": 512, "batch_size": 2300}, _splits(2)),
}
CASES = {
    **{name: (graph, model | POSTER, UNSPLIT | ways) for name, (graph, model, ways) in _MODELS.items()},
    **{
        f"{name}-default": (graph, model, {"unsplit": {}} | ways)
        for name, (graph, model, ways) in _MODELS.items()
    },
    "widths": _cora_with("gist_widths", [(1, 2), (0, 1, 2), (1,), (2,)]),
    "local-steps": _cora_with("local_steps", [1, 5, 25]),
    "same-epochs": ("cora", {"model": "gcn", "epochs": 200, **POSTER}, _splits(2, 4, 8)),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    parser.add_argument("--seeds", nargs="*", type=int, default=[*range(5)], metavar="N")
    parser.add_argument("--only", default="", metavar="TEXT", help="the ways whose names have this")


def measure(options: Namespace) -> Iterator[Record]:
    for case, seed in itertools.product(options.cases, options.seeds):
        graph, model, ways = CASES[case]
        data = prepared(options.data / graph, seed)
        for way in (way for way in ways if options.only in way):
            run = train(data, choose_settings(data.problem, seed=seed, device="cpu", **model | ways[way]))
            scores = {"validation loss": run.best.validation.loss, "test": run.test.metric}
            yield {"case": case, "way": way, "seed": seed, **scores}


def summary(rows: list[Record]) -> list[Record]:
    lines = []
    for case, (_, _, ways) in CASES.items():
        runs = {way: [row for row in rows if (row["case"], row["way"]) == (case, way)] for way in ways}
        runs = {way: own for way, own in runs.items() if own}
        unsplit = [way for way in runs if way.startswith("unsplit")]
        unsplit.sort(key=lambda way: mean(row["validation loss"] for row in runs[way]))
        tests = {
            way: [100 * row["test"] for row in own] for way, own in runs.items() if way not in unsplit[1:]
        }
        for way, own in tests.items():
            gap = mean(own) - mean(tests[unsplit[0]]) if unsplit else ""
            scores = {"test, %": mean(own), "deviation": pstdev(own), "against unsplit": gap}
            lines.append({"case": case, "way": way, "seeds": len(own), **scores})
    return lines
