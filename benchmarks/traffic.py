"""The traffic model on real graphs: `python -m benchmarks.traffic reads` or `time`."""

from __future__ import annotations

import statistics
import timeit
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import torch

import fanin
from benchmarks import datasets, formats, hardware, report, results, scripts
from benchmarks.suite import Record
from fanin import traffic
from fanin.traffic import Layout, Workload

# The thesis's width for PubMed and Flickr, which leaves a lane 16 entries.
_THESIS_WIDTH = 500
_TIMED_WIDTHS = (16, 128, 500)
_MOST_TIMED_BYTES = 1 << 30


def read_traffic(graph: fanin.Graph) -> Iterator[Record]:
    """Bytes read by GCN's aggregation in each layout, as a share of those with no cache."""
    work = Workload.of_sum(graph.with_self_loops(), _THESIS_WIDTH)
    uncached, row = traffic.replay(work, Layout()), {}
    for cache in ("lane", "shared"):
        for order in ("random", "id", "metis"):
            replayed = traffic.replay(work, Layout(cache=cache, order=order))
            row[f"{cache}, {order}"] = replayed.read_bytes / uncached.read_bytes
    full = Layout(lanes=8192)
    row["imbalance, whole"] = traffic.replay(work, full).imbalance
    row["imbalance, split"] = traffic.replay(work, replace(full, split_above=256)).imbalance
    yield row


def times(graph: fanin.Graph) -> Iterator[Record]:
    """The neighbour sum on this CPU, projected and measured."""
    for width in _TIMED_WIDTHS:
        if 4 * width * graph.num_nodes > _MOST_TIMED_BYTES:
            continue
        x = torch.ones(graph.num_nodes, width)
        seconds = min(timeit.repeat(lambda x=x: fanin.aggregate(graph, x), number=1, repeat=8))
        projected = traffic.project(Workload.of_sum(graph, width), traffic.this_cpu())
        yield {
            "width": width,
            "issue limit, ms": 1e3 * projected.issue_seconds,
            "memory limit, ms": 1e3 * projected.memory_seconds,
            "measured, ms": 1e3 * seconds,
            "measured / projected": seconds / projected.seconds,
        }


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.traffic", description=__doc__)
    parser.add_argument("table", choices=["reads", "time"])
    parser.add_argument(
        "--graphs", nargs="+", choices=datasets.NAMES, default=datasets.BENCHMARK_GRAPHS, metavar="NAME"
    )
    scripts.add_folders(parser, cache=True)
    parser.add_argument("--output", type=Path, metavar="FILE", help="write the rows as JSON")
    options = parser.parse_args(arguments)
    scripts.require_graphs(parser, options, options.graphs)

    rows, measure = [], times if options.table == "time" else read_traffic
    for name in options.graphs:
        graph = formats.for_fanin(datasets.load(name, options.data, options.cache), "Graph")
        rows += [{"graph": name} | row for row in measure(graph)]
    print(report.plain_table(rows))
    record: Record = {"suite": f"traffic {options.table}", "rows": rows}
    if options.table == "time":
        record["hardware"] = hardware.describe() | asdict(traffic.this_cpu())
        ratio = statistics.geometric_mean(row["measured / projected"] for row in rows)
        print(f"\nMeasured / projected, geometric mean: {ratio:.2f}")
    if options.output:
        results.write(record, options.output)


if __name__ == "__main__":
    main()
