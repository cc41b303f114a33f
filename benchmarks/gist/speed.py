"""Ways to train one model on the same cores: time for an epoch, time to equal accuracy, and bytes sent."""

from __future__ import annotations

import itertools
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import replace
from statistics import median
from unittest import mock

import psutil
import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from benchmarks.gist.graphs import prepared
from benchmarks.suite import Record
from fanin.distributed import launch, rank, ranks
from fanin.training import parallel, runs
from fanin.training.loop import Trainer, _start
from fanin.training.networks import new_model
from fanin.training.problem import Prepared
from fanin.training.records import Epoch
from fanin.training.settings import Settings

KEY = ("width", "way")
GRAPH, MODEL = "amazon-photo", {"model": "sage", "layers": 3, "dropout": 0.5, "device": "cpu"}
CLUSTERS, FANOUT = {"clusters": 60, "batch_size": 460}, {"fanout": (10, 10, 10), "batch_size": 460}
_NARROW = 256
# For each width and way, the ranks and the settings. The first way sets the accuracy to reach.
WAYS = {
    4096: {
        "clusters": (1, CLUSTERS | {"epochs": 8, "learning_rate": 0.001}),
        "GIST, clusters": (2, CLUSTERS | {"epochs": 8, "gist": 2}),
        "GIST, clusters, longer": (2, CLUSTERS | {"epochs": 20, "gist": 2}),
        "DDP, clusters": (2, CLUSTERS | {"epochs": 1, "learning_rate": 0.001}),
    },
    _NARROW: {
        "whole graph": (1, {"epochs": 60, "learning_rate": 0.003}),
        "shards": (2, {"epochs": 60, "learning_rate": 0.003}),
        "neighbours": (1, FANOUT | {"epochs": 8, "learning_rate": 0.003}),
        "clusters": (1, CLUSTERS | {"epochs": 20, "learning_rate": 0.003}),
        "clusters on ranks": (2, CLUSTERS | {"epochs": 20, "learning_rate": 0.003}),
        "GIST, whole graph": (2, {"epochs": 120, "gist": 2}),
        "GIST, clusters": (2, CLUSTERS | {"epochs": 40, "gist": 2}),
    },
}
_POINTS_SHORT = 1


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, choices=WAYS, default=[*WAYS])
    parser.add_argument("--ways", nargs="+", metavar="NAME", help="default: all")


def measure(options: Namespace) -> Iterator[Record]:
    data = prepared(options.data / GRAPH)
    for width, workers in itertools.product(options.widths, (1, 2)):
        ways = [way for way, (needed, _) in WAYS[width].items() if needed == workers]
        if ways := [way for way in ways if options.ways is None or way in options.ways]:
            yield from launch(_on_each_rank, workers, data, width, ways)


def _on_each_rank(data: Prepared, width: int, ways: list[str]) -> list[Record]:
    rows = []
    for way in ways:
        settings = Settings(hidden=width, **MODEL | WAYS[width][way][1])
        if width == _NARROW:  # compiling the kernels would be a large part of so short a run
            _timed(data, replace(settings, epochs=1))
        found = (_ddp if way.startswith("DDP") else _timed)(data, settings)
        rows.append({"width": width, "way": way, "ranks": ranks(), "epochs": settings.epochs, **found})
    return rows


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


class _Clock:
    """Runs from the loop's first step, and so leaves out reading the data and partitioning it."""

    def __init__(self) -> None:
        self.stops: list[Record] = []

    def start(self, trainer: Trainer, folder: None) -> tuple:
        advance = trainer.advance

        def timed(epoch: int) -> float:
            before, loss = time.perf_counter(), advance(epoch)
            self.stops.append({"epoch": epoch, "training seconds": time.perf_counter() - before})
            return loss

        trainer.advance, self.started, self.bytes = timed, time.perf_counter(), _loopback_bytes()
        return _start(trainer, folder)

    def note(self, epoch: Epoch) -> None:
        self.stops[-1] |= {
            "seconds": time.perf_counter() - self.started,
            "validation": epoch.validation.metric,
        }


def _timed(data: Prepared, settings: Settings) -> Record:
    clock = _Clock()
    with mock.patch("fanin.training.loop._start", clock.start):
        if settings.gist or ranks() == 1:
            run = runs.train(data, settings, clock.note)
        elif settings.sampler:
            run = parallel.train_on_batches(data, settings, "metis", clock.note, None)
        else:
            piece = next(parallel.cut_up(data, settings, "metis", ranks(), rank()))
            run = parallel.train_on_shards(piece, data.problem, settings, clock.note, None)
    return {
        "threads": torch.get_num_threads(),
        "seconds": run.seconds,
        "test": run.test.metric,
        "loopback bytes": _loopback_bytes() - clock.bytes,
        "counted bytes": getattr(run, "bytes_sent", None),
        "stops": clock.stops,
    }


def _ddp(data: Prepared, settings: Settings) -> Record:
    """Torch's own, with each rank on its share of an epoch's batches. It is here for its bytes."""
    task, counted = runs.new_task(data, settings, torch.device("cpu")), []
    model = torch.nn.parallel.DistributedDataParallel(new_model(data.problem, settings))

    def count(group, bucket):
        # The least that all ranks together can send in an all-reduce.
        counted.append(2 * (ranks() - 1) * bucket.buffer().nbytes)
        return allreduce_hook(group, bucket)

    model.register_comm_hook(None, count)
    trainer, before = Trainer(model, task, settings), _loopback_bytes()
    for _ in range(settings.epochs):
        trainer.descend(itertools.islice(task.losses(model), task.steps_per_epoch // ranks()))
    return {"loopback bytes": _loopback_bytes() - before, "counted bytes": sum(counted), "stops": []}


def summary(rows: list[Record]) -> list[Record]:
    lines, goals = [], {}
    for row in sorted(rows, key=lambda row: (row["width"], [*WAYS[row["width"]]].index(row["way"]))):
        stops = row["stops"]
        line = {name: row[name] for name in ("width", "way", "ranks", "epochs")}
        line |= dict.fromkeys(("ms an epoch", "run, s", "test, %", "goal, %", "s to it"), "")
        if stops:
            goal = goals.setdefault(
                row["width"], max(each["validation"] for each in stops) - _POINTS_SHORT / 100
            )
            # The first stop also compiles the kernels.
            pairs = itertools.pairwise(stops)
            epochs = [now["training seconds"] / (now["epoch"] - last["epoch"]) for last, now in pairs]
            reached = next((each["seconds"] for each in stops if each["validation"] >= goal), "never")
            line |= {"ms an epoch": round(1000 * median(epochs)), "run, s": row["seconds"]}
            line |= {"test, %": 100 * row["test"], "goal, %": 100 * goal, "s to it": reached}
        for name in ("loopback", "counted"):
            line[f"MB an epoch, {name}"] = (row[f"{name} bytes"] or 0) / row["epochs"] / 1e6 or ""
        lines.append(line)
    return lines
