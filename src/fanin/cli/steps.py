"""The steps of `fanin train`, in one process or on ranks: read the data, settle the settings, and run."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fanin.cli import gist, provenance, reading, resuming
from fanin.cli.result import result_of
from fanin.training.metric_names import metric_text
from fanin.training.settings import SAMPLERS, Settings

if TYPE_CHECKING:
    from fanin.training.folder import RunFolder
    from fanin.training.loop import OnEpoch, Run
    from fanin.training.problem import Prepared, Problem
    from fanin.training.records import Epoch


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

    source = provenance.described(path, options, dataset) | {"embed": embed}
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
            raise KeyboardInterrupt(resuming.advice(folder.path)) from None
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
            metric = metric_text(*next(iter(epoch.validation.metrics.items())))
            bar.set_postfix_str(f"loss {epoch.training_loss:.3f}, validation {metric}", refresh=False)
            bar.update(epoch.number - bar.n)

        yield show
