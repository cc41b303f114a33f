"""Test scores of what `fanin train` does by default, on real graphs and for each kind of task."""

from __future__ import annotations

import functools
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks import report, scripts
from benchmarks.suite import Record
from fanin.io import Attributes, read_dataset
from fanin.training.defaults import choose_settings
from fanin.training.preparing import prepare
from fanin.training.runs import train


class Case(NamedTuple):
    folder: str
    metric: str = "accuracy"
    seeds: int = 5
    model: str | None = None
    links: bool = False
    without: str | None = None


CASES = {
    **{name: Case(name) for name in ("musae-facebook", "amazon-photo", "coauthor-cs", "PROTEINS_full")},
    **{name: Case(name, "roc_auc") for name in ("tolokers", "ogbg_molbace")},
    "cora-links": Case("cora", "roc_auc", links=True),
    "cora-links-no-features": Case("cora", "roc_auc", links=True, without="features"),
    "cora-no-features": Case("cora", without="features"),
    "chameleon": Case("musae-wiki-chameleon", "r2"),
    "chameleon-no-edges": Case("musae-wiki-chameleon", "r2", without="edges"),
    **{
        f"{name}-{model}": Case(name, seeds=3, model=model)
        for name in ("cora", "citeseer", "pubmed")
        for model in ("gcn", "sage", "gat")
    },
}
_read = functools.lru_cache(maxsize=1)(read_dataset)


def measure(case: Case, seed: int, data: Path) -> Record:
    dataset = _read(data / case.folder)
    if case.without == "features":
        dataset = replace(dataset, node_features=Attributes())
    prepared = prepare(dataset, links=case.links, seed=seed, model=case.model)
    given = {"model": case.model} if case.model else {}
    settings = choose_settings(prepared.problem, seed=seed, device="cpu", **given)
    if case.without == "edges":  # the same split, model and settings
        prepared = replace(
            prepared, inputs=replace(prepared.inputs, edge_index=prepared.inputs.edge_index[:, :0])
        )
    run = train(prepared, settings)
    return {
        "model": settings.model,
        "epochs": len(run.history),
        "validation": run.best.validation.metrics[case.metric],
        **run.test.metrics,
    }


def summary(name: str, rows: list[Record]) -> Record:
    metric = CASES[name].metric
    scores = [row[metric] for row in rows]
    return {
        "case": name,
        "model": rows[0]["model"],
        "seeds": len(rows),
        "metric": metric,
        "validation": f"{mean(row['validation'] for row in rows):.4f}",
        "test": f"{mean(scores):.4f}",
        "range": f"{min(scores):.4f} to {max(scores):.4f}",
    }


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.task_accuracy", description=__doc__)
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, default=CASES, metavar="NAME", help=", ".join(CASES)
    )
    parser.add_argument(
        "--seeds", nargs="*", type=int, metavar="N", help="default: 0 to 4, or to 2 with a model"
    )
    scripts.add_folders(parser)
    scripts.add_output(parser)
    options = parser.parse_args(arguments)
    if absent := [name for name in options.cases if not (options.data / CASES[name].folder).is_dir()]:
        parser.error(f"{options.data} has no {CASES[absent[0]].folder}")

    measured = (
        {"case": name, "seed": seed} | measure(CASES[name], seed, options.data)
        for name in options.cases
        for seed in (range(CASES[name].seeds) if options.seeds is None else options.seeds)
    )
    rows = scripts.merged(options.output, "task accuracy", ("case", "seed"), measured)
    by_case = {name: [row for row in rows if row["case"] == name] for name in options.cases}
    print(report.plain_table([summary(name, own) for name, own in by_case.items() if own]))


if __name__ == "__main__":
    main()
