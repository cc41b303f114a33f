"""`fanin train` and `fanin predict` on a model whose gradients and optimizer would not fit in memory."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order

from benchmarks.suite import Record
from fanin.io import read_folder
from fanin.training.checkpoints import load_checkpoint

KEY = ("width", "command")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--width", type=int, default=32768, metavar="N")
    parser.add_argument("--epochs", type=int, default=48, metavar="N")
    parser.add_argument("--nodes", type=int, default=600, metavar="N", help="of Cora, around its vertex 0")
    parser.add_argument("--scratch", type=Path, metavar="DIR", help="on a disk with 40 GB free")


def measure(options: Namespace) -> Iterator[Record]:
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        run, table = Path(scratch, "run"), Path(scratch, "labels.csv")
        model = f"--model sage --layers 3 --hidden {options.width} --gist 8 --epochs {options.epochs}"
        data = _part_of(options.data / "cora", options.nodes, Path(scratch, "data"))
        result, used = _watched("train", data, *model.split(), "--local-steps", 3, "--out", run)
        weights = sum(each.nbytes for each in load_checkpoint(run).weights.values())
        about = {
            "width": options.width,
            "nodes": result["nodes"],
            "rounds": result["rounds"],
            "weights, GB": weights / 1e9,
        }
        yield {"command": "train", **about, **used, "outcome": f"{result['test_accuracy']:.1%} on test"}
        result, used = _watched("predict", run, "--out", table)
        yield {"command": "predict", **about, **used, "outcome": f"{result['rows']} rows"}


def _part_of(graph: Path, nodes: int, folder: Path) -> Path:
    data = read_folder(graph)
    edges = sp.csr_array((np.ones(data.edge_index.shape[1]), tuple(data.edge_index)))
    order = breadth_first_order(edges, 0, return_predecessors=False)[:nodes]
    folder.mkdir()
    sp.save_npz(folder / "features.npz", sp.csr_array(data.x)[order])
    tables = {"edges": ("source,target", edges[order][:, order].nonzero())}
    tables["labels"] = ("node,label", (np.arange(len(order)), data.y[order]))
    for name, (header, columns) in tables.items():
        np.savetxt(folder / f"{name}.csv", np.stack(columns, 1), "%d", ",", header=header, comments="")
    return folder


def _watched(*words: object) -> tuple[Record, Record]:
    """Pages of files count apart from the process's own memory, since the system can take them back."""
    command, start = [sys.executable, "-m", "fanin", *map(str, words), "--json"], time.perf_counter()
    peaks = {"RssAnon": 0, "RssFile": 0}
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                for name, size in re.findall(
                    r"(RssAnon|RssFile):\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
                ):
                    peaks[name] = max(peaks[name], 1024 * int(size))
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        result = json.load(process.stdout)
    used = {"own memory, GB": peaks["RssAnon"] / 1e9, "mapped files, GB": peaks["RssFile"] / 1e9}
    return result, {"seconds": time.perf_counter() - start, **used}


def summary(rows: list[Record]) -> list[Record]:
    return rows
