"""How time and memory grow with ten times the edges, on a graph of shuffled communities."""

from __future__ import annotations

import multiprocessing
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

import fanin
from benchmarks import hardware, report, results, sampling_graphs
from benchmarks.datasets import Dataset
from benchmarks.worker import resident_bytes, status_bytes

WIDTH, DEGREE, REPEATS, SECONDS = 64, 15, 3, 1.5
Step = Callable[[], object]


def _building(edge_index: Tensor, nodes: int) -> Step:
    def build() -> object:
        graph = fanin.Graph(edge_index, nodes)
        return graph._rows(0), graph._rows(1)

    return build


def _optimizing(edge_index: Tensor, nodes: int) -> Step:
    return fanin.Graph(edge_index, nodes).optimize


def _layer(edge_index: Tensor, nodes: int, optimize: bool = False) -> Step:
    graph, conv = fanin.Graph(edge_index, nodes), fanin.nn.GCNConv(WIDTH, WIDTH)
    graph = graph.optimize().relabeled()[0] if optimize else graph
    x = torch.randn(nodes, WIDTH, requires_grad=True)
    return lambda: torch.autograd.grad(conv(x, graph), [x, *conv.parameters()], x.detach())


def _sampling(edge_index: Tensor, nodes: int) -> Step:
    data, seeds = Data(edge_index=edge_index, num_nodes=nodes), torch.arange(nodes // 10)
    return lambda: sum(
        len(batch.n_id) for batch in fanin.NeighborLoader(data, [10, 10], seeds, batch_size=256)
    )


STEPS: dict[str, Callable[[Tensor, int], Step]] = {
    "building a graph, both directions": _building,
    "optimize": _optimizing,
    "GCN, forward + backward": _layer,
    "the same, optimised and relabelled": lambda edge_index, nodes: _layer(edge_index, nodes, optimize=True),
    "a loader, and an epoch over a tenth": _sampling,
}


def measure(name: str, small: Path, file: Path) -> tuple[float, int]:
    """The best time, and the peak beyond the edge list. The small graph has compiled everything before."""
    for given in (small, file):
        data = Dataset(given)
        edge_index = data.edge_index()[:, torch.randperm(data.edges)]
        fanin.empty_cache()
        before = resident_bytes()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        step, times = STEPS[name](edge_index, data.nodes), list[float]()
        while len(times) < REPEATS or (given == file and sum(times) < SECONDS):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        del step
    return min(times), status_bytes("VmHWM") - before


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--nodes", type=int, default=200_000, help="of the smaller graph")
    parser.add_argument("--output", type=Path, metavar="FILE", help="JSON")
    options, rows = parser.parse_args(arguments), []
    with tempfile.TemporaryDirectory() as folder:
        files = {nodes: Path(folder, f"{nodes}.npz") for nodes in (20_000, options.nodes, 10 * options.nodes)}
        for nodes, file in files.items():
            np.savez(file, **sampling_graphs.communities(nodes, nodes * DEGREE // 2))
        for name in STEPS:
            found = []
            for nodes in (options.nodes, 10 * options.nodes):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    found.append(process.submit(measure, name, files[20_000], files[nodes]).result())
            (seconds, size), (more_seconds, larger) = found
            rows.append(
                {"step": name, "ms": 1e3 * seconds, "at ten times, ms": 1e3 * more_seconds}
                | {"time grows": more_seconds / seconds, "MB": size / 1e6, "at ten times, MB": larger / 1e6}
                | {"memory grows": larger / size}
            )
        edges = [Dataset(files[nodes]).edges for nodes in (options.nodes, 10 * options.nodes)]
    if options.output:
        results.write(
            {"suite": "growth", "hardware": hardware.describe(), "edges": edges, "rows": rows}, options.output
        )
    print(report.plain_table(rows), f"{edges[0]:,} and {edges[1]:,} edges", sep="\n")


if __name__ == "__main__":
    main()
