"""Test accuracy of `fanin train`'s SAGE on sampled minibatches, beside the same model on the whole graph."""

from __future__ import annotations

from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np
import scipy.sparse as sp

from benchmarks import datasets, report, scripts
from benchmarks.suite import Record
from fanin.io import NodeData
from fanin.training.nodes import classify_nodes
from fanin.training.settings import Settings

GRAPHS = ("amazon-photo", "coauthor-cs")
FULL = Settings(model="sage", layers=3, device="cpu")
SAMPLED = replace(FULL, fanout=(10, 10, 10), batch_size=512, epochs=100)


def read(name: str, folder: Path, seed: int) -> NodeData:
    """With a tenth of the nodes for training and a tenth for validation, drawn by `seed`."""
    relative, read_edges = datasets.FILES[name]
    edges = read_edges(folder / relative)
    with np.load(folder / relative) as stored:
        parts = (stored["attr_data"].astype(np.float32), stored["attr_indices"], stored["attr_indptr"])
        x, y = sp.csr_array(parts, tuple(stored["attr_shape"])), stored["labels"].astype(np.int64)
    edge_index = np.stack([edges["sources"], np.arange(len(y)).repeat(np.diff(edges["offsets"]))])
    nodes = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 10, len(y) // 5])
    splits = dict(zip(("train", "val", "test"), nodes, strict=True))
    return NodeData(x, edge_index, y, [str(label) for label in range(y.max() + 1)], splits)


def measure(name: str, folder: Path, seed: int) -> Record:
    data = read(name, folder, seed)
    full, sampled = (classify_nodes(data, replace(each, seed=seed)).test.metric for each in (FULL, SAMPLED))
    return {"graph": name, "seed": seed, "full": full, "sampled": sampled}


def summary(name: str, rows: list[Record]) -> Record:
    gaps = [100 * (row["sampled"] - row["full"]) for row in rows]
    return {
        "graph": name,
        "seeds": len(rows),
        "whole graph, %": 100 * mean(row["full"] for row in rows),
        "sampled, %": 100 * mean(row["sampled"] for row in rows),
        "difference": mean(gaps),
        "range": f"{min(gaps):+.2f} to {max(gaps):+.2f}",
    }


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.sampled_accuracy", description=__doc__)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=GRAPHS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="N")
    scripts.add_folders(parser)
    scripts.add_output(parser)
    options = parser.parse_args(arguments)
    scripts.require_graphs(parser, options, options.graphs)

    measured = (measure(name, options.data, seed) for name in options.graphs for seed in options.seeds)
    rows = scripts.merged(options.output, "sampled accuracy", ("graph", "seed"), measured)
    by_graph = {name: [row for row in rows if row["graph"] == name] for name in GRAPHS}
    print(report.plain_table([summary(name, own) for name, own in by_graph.items() if own]))


if __name__ == "__main__":
    main()
