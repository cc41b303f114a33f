"""Train a model, keep the epoch that does best on validation, score it on the test split, and save it.

DATA is an edge list or another graph file, or a folder that also holds features and labels. The labels decide
the task: classes, several labels or numbers, for each node or for each graph. With none, links are predicted.
Options that are left out are chosen from the data. `fanin predict` uses the saved run.
"""

from __future__ import annotations

import argparse
import contextlib
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

from fanin.cli import gist, reading, resuming, sources, workers
from fanin.training import wording
from fanin.training.settings import MODELS, SAMPLERS, Settings

if TYPE_CHECKING:
    from fanin.training.folder import RunFolder
    from fanin.training.loop import OnEpoch, Run
    from fanin.training.problem import Prepared, Problem
    from fanin.training.records import Epoch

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
    from fanin.cli import ranks  # which builds on the steps below

    given = given_settings(arguments)
    if workers.is_under_torchrun():
        return ranks.run_joined(arguments, given)
    resumed = resuming.to_resume(arguments)
    if workers.is_needed(arguments, resumed):
        return ranks.run_here(arguments, given, resumed)
    data = prepared_data(arguments, given, resumed)
    settings = settings_for(arguments, given, data.problem, resumed)

    from fanin.training.runs import train

    def fit(folder: RunFolder, show: OnEpoch) -> Run:
        return train(data, settings, show, folder=folder.path)

    return in_folder(arguments, data.problem, settings, resumed, fit)


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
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


def prepared_data(
    arguments: argparse.Namespace, given: dict[str, Any], resumed: RunFolder | None
) -> Prepared:
    options = {"label_kind": "real"} if arguments.task == "regression" else {}
    links, directed, path = arguments.task == "link", arguments.directed, arguments.data
    embed = arguments.embed
    if resumed is not None:
        problem, given = resumed.problem, asdict(resuming.resumed_settings(resumed, given))
        options, path = problem.source.get("options", {}) | options, path or problem.source.get("path")
        links, directed = links or problem.level == "link", directed or problem.directed
        embed = problem.source.get("embed") if embed is None else embed
        if path is None:
            raise ValueError(f"{resumed.path} does not say where its data is; name the DATA too")
    options |= reading.options(arguments)

    # The files are read before torch is loaded, so that a mistake in them is reported at once.
    from fanin.io import read_dataset

    dataset = read_dataset(path, **options)
    if arguments.task == "classification" and dataset.target and dataset.target.kind == "real":
        dataset = read_dataset(path, **(options := options | {"label_kind": "classes"}))
    if arguments.task and not links and dataset.target is None:
        raise ValueError(f"{arguments.task} needs labels, and {path} has none; name their file with --labels")

    from fanin.training.preparing import prepare

    source = sources.described(path, options, dataset) | {"embed": embed}
    seed, model = given.get("seed", Settings.seed), given.get("model")
    return prepare(
        dataset, links=links, directed=directed, seed=seed, model=model, embed=embed, source=source
    )


def settings_for(
    arguments: argparse.Namespace, given: dict[str, Any], problem: Problem, resumed: RunFolder | None
) -> Settings:
    from fanin.training.devices import find_device

    find_device(given.get("device", "cpu"))  # before a resumed run stores it
    if resumed is not None:
        if problem.fingerprint != resumed.problem.fingerprint:
            raise ValueError(f"the data, or how it is read, has changed since {resumed.path} was started")
        return resuming.resumed_settings(resumed, given)
    from fanin.training.defaults import choose_settings

    settings = choose_settings(problem, whole_graph=arguments.whole_graph, **given)
    gist.check(given, problem, settings)
    if "batch_size" in given and settings.sampler is None and problem.level != "graph":
        kinds = " or ".join(f"--{name}" for name in SAMPLERS)
        raise ValueError(f"--batch-size needs {kinds}; without one, each step takes the whole graph")
    return settings


def in_folder(
    arguments: argparse.Namespace,
    problem: Problem,
    settings: Settings,
    resumed: RunFolder | None,
    fit: Callable[[RunFolder, OnEpoch], Run],
    about_ranks: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Sets up the run's folder, calls `fit` with a progress bar, and saves and returns the result."""
    from fanin.training.checkpoints import load_checkpoint
    from fanin.training.folder import RunFolder

    folder = resumed or (RunFolder(arguments.out) if arguments.out else resuming.new_folder(arguments.data))
    done = saved.history[-1].number if resumed and (saved := load_checkpoint(folder.path)) else 0
    if done > settings.epochs:
        raise ValueError(f"{folder.path} has already run {done} epochs, more than {settings.epochs}")
    with folder.resuming(settings) if resumed else folder.starting(problem, settings, arguments.overwrite):
        try:
            with _progress(done, settings.epochs) as show:
                finished = fit(folder, show)
        except KeyboardInterrupt:
            if load_checkpoint(folder.path) is None:
                raise
            raise KeyboardInterrupt(
                f"go on with: fanin train --resume {shlex.quote(str(folder.path))}"
            ) from None
        result = result_of(problem, settings, finished) | {"run": str(folder.path), "resumed_after": done}
        if about_ranks is not None:
            result = about_ranks | result | {"notes": about_ranks["notes"] | result.get("notes", {})}
        folder.finish(result)
    return result


@contextlib.contextmanager
def _progress(done: int, epochs: int) -> Iterator[OnEpoch]:
    from tqdm import tqdm

    # disable=None shows the bar only when standard error is a terminal.
    with tqdm(initial=done, total=epochs, unit="epoch", leave=False, disable=None) as bar:

        def show(epoch: Epoch) -> None:
            metric = wording.metric_text(*next(iter(epoch.validation.metrics.items())))
            bar.set_postfix_str(f"loss {epoch.training_loss:.3f}, validation {metric}", refresh=False)
            bar.update(epoch.number - bar.n)

        yield show


def result_of(problem: Problem, settings: Settings, finished: Run) -> dict[str, Any]:
    from fanin.training.defaults import memory_needed

    scores = {"test": finished.test, "validation": finished.best.validation}
    embedded = len(problem.features.embedded)
    return {
        "task": problem.task,
        "metric": next(iter(finished.test.metrics)),
        **{
            f"{split}_{name}": value
            for split, score in scores.items()
            for name, value in (score.metrics | {"loss": score.loss}).items()
        },
        "best_epoch": finished.best.number,
        "epochs_run": finished.history[-1].number,
        "seconds": finished.seconds,
        "device": str(next(finished.model.parameters()).device),
        "mode": "sampled" if settings.sampler else "batches" if problem.level == "graph" else "full-graph",
        "memory_needed": memory_needed(problem, settings),
        "storage": finished.storage,
        "graphs": problem.graphs,
        "nodes": problem.nodes,
        "edges": problem.edges,
        "features": problem.features.width - embedded,
        "embedded": embedded,
        "classes": len(problem.names) if problem.kind == "classes" else None,
        "outputs": len(problem.names),
        "splits": problem.splits,
        "drawn_splits": problem.drawn_splits,
        "unlabelled": problem.source.get("unlabelled", False),
        "detected": problem.source.get("detected", {}),
        "directed": problem.directed,
        "weighted": problem.weight_scale is not None and settings.model == "gcn",
        "settings": asdict(settings),
        **gist.report(settings, finished),
    }


describe = wording.describe
