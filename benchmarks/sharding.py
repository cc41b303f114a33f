"""Parallel efficiency of two one-thread ranks on shards, against the best run on one thread.

The ceiling is that of the machine: both ranks run their halves at once, without the edges between them.
"""

from __future__ import annotations

import itertools
import statistics
import time
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn

import fanin
from benchmarks import datasets, hardware, report, results
from benchmarks.processes import ROOT
from benchmarks.suite import Record
from fanin import distributed
from fanin.nn.pooled import pooled

WARM_UP = 2


class Stack(nn.Module):
    def __init__(self, layer: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.first, self.second = layer(), layer()

    def forward(self, x: Tensor, graph: fanin.Graph) -> Tensor:
        return self.second(pooled(torch.relu, self.first(x, graph)), graph)


MODELS: dict[str, Callable[[int], nn.Module]] = {
    "gcn": lambda width: Stack(lambda: fanin.nn.GCNConv(width, width)),
    "sage-max": lambda width: Stack(lambda: fanin.nn.SAGEConv(width, width, "max")),
    "gatv2": lambda width: Stack(lambda: fanin.nn.GATv2Conv(width, width)),
    "ggnn": lambda width: fanin.nn.GGNN(width, 2),
}


def _step(model: nn.Module, x: Tensor, graph: fanin.Graph, trains: bool) -> Callable[[], None]:
    """Training is a backward pass from a given gradient too, and on a shard the sum of the gradients."""
    with torch.no_grad():
        seed = torch.randn_like(model(x, graph))

    def run() -> None:
        with torch.set_grad_enabled(trains):
            out = model(x, graph)
        if trains:
            model.zero_grad()
            out.backward(seed)
            if isinstance(graph, distributed.Shard):
                distributed.sum_gradients(model)

    return run


def _seconds(run: Callable[[], None] | None) -> float:
    """Until the slower rank has finished."""
    dist.barrier()
    start = time.perf_counter()
    if run is not None:
        run()
    seconds = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def measure(file: Path, method: str, models: list[str], width: int, rounds: int) -> list[Record]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    data = datasets.Dataset(file)
    plain = fanin.Graph(data.edge_index(), data.nodes)
    optimized = plain.optimize()
    relabeled, old_ids = optimized.relabeled()
    shard = distributed.shard(optimized, method)
    edges = shard.edge_index
    half = fanin.Graph(edges[:, edges[0] < shard.num_nodes], shard.num_nodes)
    x = torch.randn(data.nodes, width)
    inputs = {"shards": (x[shard.nodes], shard), "halves": (x[shard.nodes], half)}
    wholes = {"plain": (x, plain)} | ({} if optimized is plain else {"optimised": (x[old_ids], relabeled)})

    rows = []
    for name, trains in itertools.product(models, (False, True)):
        torch.manual_seed(0)
        model = MODELS[name](width)
        with torch.no_grad():
            torch.testing.assert_close(
                model(*inputs["shards"]), model(x, plain)[shard.nodes], atol=1e-4, rtol=1e-4
            )
        runs = {key: _step(model, *given, trains) for key, given in inputs.items()}
        runs |= {key: None if shard.rank else _step(model, *given, trains) for key, given in wholes.items()}
        # In turns, so that a slow spell of the machine falls on all alike.
        times = [{key: _seconds(run) for key, run in runs.items()} for _ in range(WARM_UP + rounds)][WARM_UP:]
        median = {key: statistics.median(each[key] for each in times) for key in runs}
        alone = min(median[key] for key in wholes)
        rows.append(
            {"model": name, "pass": "training" if trains else "forward", "one process, ms": 1e3 * alone}
            | {f"{key}, ms": 1e3 * median[key] for key in inputs}
            | {"efficiency, %": 50 * alone / median["shards"], "ceiling, %": 50 * alone / median["halves"]}
        )
    return rows


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.sharding", description=__doc__)
    parser.add_argument("--graph", default="road")
    parser.add_argument("--method", default="metis")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", metavar="DIR")
    parser.add_argument("--output", type=Path, metavar="FILE", help="JSON")
    options = parser.parse_args(arguments)
    datasets.CACHE.mkdir(parents=True, exist_ok=True)
    file = datasets.load(options.graph, options.data, datasets.CACHE, datasets.CACHE).file
    rows = distributed.launch(measure, 2, file, options.method, options.models, options.width, options.rounds)
    if options.output:
        settings = {name: getattr(options, name) for name in ("graph", "method", "width", "rounds")}
        results.write(
            {"suite": "sharding", "hardware": hardware.describe(), **settings, "rows": rows}, options.output
        )
    print(report.plain_table(rows))


if __name__ == "__main__":
    main()
