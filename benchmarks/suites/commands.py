"""`fanin train` and `fanin predict` as whole processes, beside a plain PyG script that reads the same files.

A graph is written out with dense features, which give Fanin none of its gain on sparse ones. Two trainings
draw different numbers, so the check is that each model classifies test vertices far better than chance.
"""

from __future__ import annotations

import compileall
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee

from benchmarks import checking
from benchmarks.datasets import Arrays, Dataset
from benchmarks.report import milliseconds
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Contender, Record, Suite, Task, Trial

FEATURES, CLASSES, EPOCHS = 100, 7, 30
_SPLITS = np.array(["train", "train", "train", "val", "test"])
_LEAST_ACCURACY = 2 / CLASSES
_MODULES = {FANIN: "fanin", "pyg": "benchmarks.pyg_script"}


def _labels(dataset: Dataset) -> np.ndarray:
    """Bands of a breadth-first order, so that neighbours tend to agree."""
    return reverse_cuthill_mckee(dataset.adjacency()).argsort() * CLASSES // dataset.nodes


def _splits(dataset: Dataset) -> np.ndarray:
    return np.resize(_SPLITS, dataset.nodes)


def _files(task: Task) -> Path:
    folder, dataset = task.scratch / f"{task.case.graph}-files", task.dataset
    if not folder.exists():
        folder.mkdir()
        random, labels, pairs = np.random.default_rng(0), _labels(dataset), dataset.edge_index().numpy()
        x = random.normal(random.normal(size=(CLASSES, FEATURES))[labels], 3)
        np.savez(folder / "features.npz", x=x.astype(np.float32))
        tables = {
            "edges.csv": [("source", "target"), *pairs[:, pairs[0] <= pairs[1]].T.tolist()],
            "labels.csv": [
                ("node", "label", "split"),
                *zip(range(dataset.nodes), labels, _splits(dataset), strict=True),
            ],
        }
        for name, rows in tables.items():
            (folder / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return folder


def _command(name: str, *arguments: object) -> Record:
    done = subprocess.run(
        [sys.executable, "-m", _MODULES[name], *map(str, arguments), "--json"],
        stdout=subprocess.PIPE,
        check=True,
        # OpenMP has bound this process to one core, and a child would inherit that.
        preexec_fn=partial(os.sched_setaffinity, 0, os.sched_getaffinity(os.getppid())),
    )
    return json.loads(done.stdout)


def _verdict(accuracy: float) -> Arrays:
    return {"learned": np.array([[float(accuracy > _LEAST_ACCURACY)]])}


def _prepare(name: str, task: Task) -> Trial:
    case, data = task.case, _files(task)
    run = task.scratch / f"{name}-{case.group}-{case.graph}-{case.width}"
    reports: list[Record] = []

    def train() -> Arrays:
        shutil.rmtree(run, ignore_errors=True)
        settings = [
            "--model",
            case.group.lower(),
            "--hidden",
            case.width,
            "--epochs",
            EPOCHS,
            "--dropout",
            0.5,
        ]
        reports.append(_command(name, "train", data, "--out", run, *settings))
        return _verdict(reports[-1]["test_accuracy"])

    def epoch() -> Record:
        seconds = min(report["seconds"] / report["epochs_run"] for report in reports)
        return {"epoch_seconds": seconds, "epochs": EPOCHS}

    if case.mode == BACKWARD:
        return Trial(train, train, is_always_cold=True, figures=epoch)
    if not run.exists():
        train()
    table = task.scratch / "predictions.csv"
    predict = partial(_command, name, "predict", run, "--out", table)

    def probe() -> Arrays:
        predict()
        ids, labels = np.loadtxt(table, int, delimiter=",", skiprows=1, usecols=(0, 1)).T
        return _verdict((labels == _labels(task.dataset)[ids])[_splits(task.dataset)[ids] == "test"].mean())

    return Trial(predict, probe, is_always_cold=True)


def _installed(task: Task) -> Trial:
    import fanin

    compileall.compile_dir(fanin.__path__[0], quiet=2)  # as pip does, and has done for PyG
    return _prepare(FANIN, task)


def work(case: Case, dataset: Dataset, reference: Arrays) -> tuple[float, float]:
    """The model's alone: an epoch is a forward pass, a backward pass, and a forward pass for validation."""
    moved = 4 * (dataset.nodes * (FEATURES + 2 * case.width + CLASSES) + 2 * (dataset.edges + dataset.nodes))
    flops = 2 * dataset.nodes * case.width * (FEATURES + CLASSES) * (2 if case.group == "SAGE" else 1)
    passes = 3 * EPOCHS if case.mode == BACKWARD else 1
    return passes * moved, passes * flops


def _epoch_times(row: Record) -> str:
    results = row["results"].items()
    return ", ".join(
        f"{name} {milliseconds(one['epoch_seconds'])}" for name, one in results if "epoch_seconds" in one
    )


SUITE = Suite(
    summary="fanin train (forward + backward) and fanin predict (forward) against a plain PyG script.",
    contenders={
        FANIN: Contender(_installed, ("fanin",)),
        "pyg": Contender(partial(_prepare, "pyg"), ("torch_geometric",)),
    },
    reference=lambda case, dataset: {checking.EXPECTED + "learned": np.ones((1, 1))},
    work=work,
    groups=["GCN", "SAGE", "GAT"],
    graphs=["cora", "amazon-photo"],
    generated_graphs=["grid"],
    widths=[64],
    modes=[BACKWARD, FORWARD],
    includes=lambda case: case.dtype == "float32",
    seconds=0,
    columns={"An epoch": _epoch_times},
)
