"""Each partitioner's halos, balance and time; and a rank's peak memory when it trains from shards."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from benchmarks import datasets, formats, report, scripts
from benchmarks.hardware import status_bytes
from benchmarks.suite import Record
from fanin import cli
from fanin.distributed import launch, rank, ranks, save_shards
from fanin.distributed.bsp import Loads
from fanin.graph import Graph
from fanin.graph.partition import METHODS, partition

FEATURES, CLASSES, EPOCHS = 32, 8, 3


def halos(graph: Graph, parts: int, method: str) -> Record:
    start = time.process_time()
    owners = partition(graph, parts, method)
    seconds, loads = time.process_time() - start, Loads.of(graph, owners, parts)
    most = {f"max. {name}": int(values.max()) for name, values in vars(loads).items()}
    return {"total halo": int(loads.halo.sum()), **most, "imbalance, %": 100 * loads.imbalance, "s": seconds}


def write_shards(graph: Graph, parts: int, method: str, folder: Path) -> None:
    """As `fanin partition` does, with made-up features and labels."""
    from fanin.io import Attributes, Dataset, Target
    from fanin.training.parallel_shards import tables_to_save

    random, count = np.random.default_rng(0), graph.num_nodes
    dataset = Dataset(
        np.arange(count).astype(object),
        graph.edge_index.numpy(),
        node_features=Attributes(random.random((count, FEATURES), np.float32)),
        target=Target("classes", random.integers(CLASSES, size=count), [*map(str, range(CLASSES))]),
    )
    (graph, node_data, edge_data), problem = tables_to_save(dataset, True, 0, {})
    owners = partition(graph, parts, method)
    save_shards(folder, graph, owners, parts, node_data, edge_data, add_files=problem.save)


def peak(shards: Path, run: Path) -> Record:
    """The largest rank's, in MiB, and what it held before and after it had imported the training code."""
    os.environ.update(RANK=str(rank()), WORLD_SIZE=str(ranks()))
    with_torch = status_bytes("VmRSS")
    import fanin.training.parallel  # noqa: F401

    with_all = status_bytes("VmRSS")
    with contextlib.redirect_stdout(io.StringIO()):
        assert cli.main(f"train {shards} --workers {ranks()} --epochs {EPOCHS} --out {run}".split()) == 0
    sizes = torch.tensor([status_bytes("VmHWM"), with_torch, with_all]) / 2**20
    dist.all_reduce(sizes, dist.ReduceOp.MAX)
    return dict(zip(("peak", "with torch", "with PyG"), sizes.tolist(), strict=True))


def memory(graph: Graph, parts: int, method: str) -> Record:
    peaks = []
    for count in (1, parts):
        with tempfile.TemporaryDirectory() as scratch:
            write_shards(graph, count, method, shards := Path(scratch, "shards"))
            peaks.append(launch(peak, count, shards, Path(scratch, "run")))
    one, many = peaks
    row = {
        "one process, MiB": one["peak"],
        "a rank, MiB": many["peak"],
        "whole, %": 100 * many["peak"] / one["peak"],
    }
    for base in ("with torch", "with PyG"):
        row[f"{base}, MiB"] = one[base]
        row[f"above that {base}, %"] = 100 * (many["peak"] - one[base]) / (one["peak"] - one[base])
    return row


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.partitions", description=__doc__)
    parser.add_argument("what", choices=("halos", "memory"))
    parser.add_argument("--graphs", nargs="+", default=["road", "fbartist"], metavar="NAME")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--parts", type=int, default=4, metavar="P")
    scripts.add_folders(parser, cache=True)
    scripts.add_output(parser)
    options = parser.parse_args(arguments)
    scripts.require_graphs(parser, options, options.graphs)

    def measured() -> Iterator[Record]:
        measure = halos if options.what == "halos" else memory
        for name in options.graphs:
            graph = formats.for_fanin(datasets.load(name, options.data, options.cache), "Graph")
            for method in options.methods:
                yield {"graph": name, "parts": options.parts, "method": method} | measure(
                    graph, options.parts, method
                )

    suite, key = f"partitions: {options.what}", ("graph", "parts", "method")
    print(
        report.plain_table(
            scripts.merged(options.output, suite, key, measured(), threads=torch.get_num_threads())
        )
    )


if __name__ == "__main__":
    main()
