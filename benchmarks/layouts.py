"""Each way of storing a graph: its size, the time to build it, the time of a sum, and the sum's error."""

from __future__ import annotations

import json
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from timeit import repeat

import numpy as np
import scipy.sparse as sp
import torch

import fanin
from benchmarks import checking, datasets, hardware, report, results, scripts
from benchmarks.suite import Record

WIDTH = 128
_MOST_EDGES_FOR_METIS = 10_000_000
Load = Callable[[str], fanin.Graph]


def _built(graph: fanin.Graph, **options: str) -> tuple[fanin.Graph, float]:
    start = perf_counter()
    return graph.optimize(**options), perf_counter() - start


def _sum_ms(graph: fanin.Graph) -> float:
    x = checking.random_matrix(graph.num_nodes, WIDTH, torch.float32)
    return 1e3 * min(repeat(lambda: fanin.aggregate(graph, x), number=1, repeat=10))


def _smaller(graph: fanin.Graph) -> float:
    """Than CSR with 32-bit indices and no values."""
    blocks = graph._layout and graph._layout.blocks[1]
    return 4 * (graph.num_edges + graph.num_nodes + 1) / blocks.nbytes if blocks else 1.0


def forms(load: Load) -> Iterator[Record]:
    for name in ("ca-hepph", "ogbl-ddi", "cnr-2000", "collab", "collab with loops"):
        plain = load(name)
        order = "communities" if "communities" in repr(plain.optimize()) else "ids"
        for form in ("none", "sums", "tree"):
            graph, seconds = _built(plain, order=order, compression=form)
            row = {"Graph": name, "Form": form, "Build s": seconds, "Smaller": _smaller(graph)}
            yield row | {"Sum ms": _sum_ms(graph), **_errors(graph)}


def _errors(graph: fanin.Graph) -> Record:
    """The worst |error| / (2^-24 Σ|x|), the sum being over a row's own neighbours."""
    source, destination = graph._ends.numpy()
    matrix = sp.csr_array((np.ones(graph.num_edges), (destination, source)), graph.sizes)
    random = np.random.default_rng(0)
    normal = random.normal(size=(graph.num_nodes, 4))
    is_rare = random.random(normal.shape) < 0.001
    features = {
        "Error, normal": normal,
        "Error, ×100": np.where(is_rare, normal * 100, normal),
        "Error, ×1e8": np.where(is_rare, normal * 1e8, normal),
        "Error, ReLU": np.maximum(normal, 0),
    }
    found = {}
    for name, values in features.items():
        x = torch.from_numpy(values).float()
        exact = x.double().numpy()
        error = abs(fanin.aggregate(graph, x).numpy() - matrix @ exact)
        with np.errstate(divide="ignore"):
            found[name] = f"{(error[error > 0] / (matrix @ abs(exact))[error > 0]).max() * 2**24:.3g}"
    return found


def orders(load: Load) -> Iterator[Record]:
    from fanin.graph.optimizer.locality import cache_misses

    for name in ("pubmed", "fbartist", "road", "communities"):
        plain = load(name)
        for order in ("ids", "communities", *["metis"] * (plain.num_edges <= _MOST_EDGES_FOR_METIS)):
            graph, seconds = _built(plain, order=order, compression="none")
            near, far = cache_misses(graph._swept_rows(1).neighbors, graph.num_nodes)
            yield {
                "Graph": name,
                "Order": order,
                "Build s": seconds,
                "Near misses": near / graph.num_edges,
                "Far misses": far / graph.num_edges,
                "Sum ms": _sum_ms(graph),
                "Relabelled ms": _sum_ms(graph.relabeled()[0]) if order != "ids" else "",
            }


def scaling(load: Load) -> Iterator[Record]:
    one = load("collab with loops")
    for copies in (1, 10):
        ends = torch.cat([one._ends + copy * one.num_nodes for copy in range(copies)], 1)
        graph, seconds = _built(fanin.Graph(ends, copies * one.num_nodes))
        yield {"Copies": copies, "Edges": graph.num_edges, "Build s": seconds, "Smaller": _smaller(graph)}


PARTS = {"forms": forms, "orders": orders, "scaling": scaling}


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.layouts", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    scripts.add_folders(parser, cache=True)
    add("--output", type=Path, metavar="FILE", help="JSON; the other parts that it holds are kept")
    options = parser.parse_args()
    record = json.loads(options.output.read_text()) if options.output and options.output.exists() else {}
    record |= {"hardware": hardware.describe(), "threads": torch.get_num_threads(), "width": WIDTH}

    def load(name: str) -> fanin.Graph:
        dataset = datasets.load(name.split()[0], options.data, options.cache)
        graph = fanin.Graph(dataset.edge_index(), dataset.nodes)
        return graph.with_self_loops() if name.endswith("with loops") else graph

    for form in ("sums", "tree"):  # so that no build time includes Numba's
        load("small").optimize(order="communities", compression=form)
    for part in options.parts:
        record[part] = list(PARTS[part](load))
        print(report.plain_table(record[part]), end="\n\n")
    if options.output:
        results.write(record, options.output)


if __name__ == "__main__":
    main()
