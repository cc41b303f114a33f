"""Train a model, keep the epoch that does best on validation, score it on the test split, and save it.

DATA is an edge list or another graph file, or a folder that also holds features and labels. The labels decide
the task: classes, several labels or numbers, for each node or for each graph. With none, links are predicted.
Options that are left out are chosen from the data. `fanin predict` uses the saved run.
"""

from __future__ import annotations

import argparse
import re
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from fanin.cli import gist, ranks, reading, result, resuming, steps, workers
from fanin.training.settings import MODELS, Settings

if TYPE_CHECKING:
    from fanin.training.folder import RunFolder
    from fanin.training.loop import OnEpoch, Run

SUMMARY = "train a model on a graph's files, and save it"
EXAMPLE = "fanin train edges.csv --labels people.csv --out runs/people"

_TASKS = ("classification", "regression", "link")
_COUNTS = {
    "layers": "number of layers",
    "hidden": "width of the hidden layers",
    "epochs": "passes over the training data; all are run unless --patience is given too",
    "patience": "stop when so many epochs have passed since the best one",
    "seed": "fixes a drawn split, the initial weights, dropout and sampling (default: 0)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="?", metavar="DATA", help="a FILE or DIR; --resume remembers it")
    add = parser.add_argument
    add("--task", type=_task, choices=_TASKS, help="what to predict (default: by the labels)")
    add("--model", type=str.lower, choices=MODELS, help="kind of layer")
    for name, meaning in _COUNTS.items():
        add(f"--{name}", type=int, metavar="N", help=meaning)
    add("--learning-rate", "--lr", type=float, metavar="X", help="Adam's rate")
    add("--dropout", type=float, metavar="X", help="share of values dropped in training")
    add("--float64", action="store_true", default=None, help="compute in double precision")
    add("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    add(
        "--embed",
        action=argparse.BooleanOptionalAction,
        help="learn a vector for each vertex beside its features (default: if a table's columns say little)",
    )
    add("--directed", action="store_true", help="send messages from source to target only")

    group = parser.add_argument_group(
        "minibatches (default: only if the whole graph would not fit in memory)"
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--whole-graph", action="store_true", help="never")
    add("--fanout", type=_fanout, metavar="N,N", help="draw so many neighbours, or 'all', for each layer")
    add(
        "--clusters", type=int, metavar="N", help="cut the graph into N METIS parts, and take a few at a time"
    )
    add("--ladies", type=int, metavar="N", help="draw N vertices for each layer, by importance")
    group.add_argument("--batch-size", type=int, metavar="N", help="training nodes, links or graphs in one")
    gist.add_arguments(parser)
    workers.add_arguments(parser)
    resuming.add_arguments(parser)
    reading.add_arguments(parser)


def _task(text: str) -> str:
    """Also "node-classification", "link_prediction" and the like."""
    return next((task for task in _TASKS if task[:4] in text.lower()), text)


def _fanout(text: str) -> tuple[int, ...]:
    words = re.findall(r"[^\s,;/\[\]()]+", text.lower().replace("all", "-1"))
    if not words or not all(re.fullmatch(r"-?\d+", word) for word in words):
        raise argparse.ArgumentTypeError(f"expected a whole number for each layer, as in 10,10, got {text!r}")
    return tuple(map(int, words))


def run(arguments: argparse.Namespace) -> dict[str, Any] | None:
    given = _given_settings(arguments)
    if workers.is_under_torchrun():
        return ranks.run_joined(arguments, given)
    resumed = resuming.to_resume(arguments)
    if workers.is_needed(arguments, resumed):
        return ranks.run_here(arguments, given, resumed)
    data = steps.prepared_data(arguments, given, resumed)
    settings = steps.settings_for(arguments, given, data.problem, resumed)

    from fanin.training.runs import train

    def fit(folder: RunFolder, show: OnEpoch) -> Run:
        return train(data, settings, show, folder=folder.path)

    return steps.in_folder(arguments, data.problem, settings, resumed, fit)


def _given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The fields of `Settings` that the command line sets. They are checked before any file is read."""
    values = {field.name: getattr(arguments, field.name, None) for field in fields(Settings)}
    given = {name: value for name, value in values.items() if value is not None}
    if "fanout" in given:
        given.setdefault("layers", len(given["fanout"]))
    Settings(**given)
    if arguments.data is None and arguments.resume is None:
        raise ValueError("name the DATA to train on: a FILE or DIR (see 'fanin train --help')")
    if arguments.overwrite and not arguments.out:
        raise ValueError("--overwrite needs --out, the run to replace")
    return given


describe = result.describe
