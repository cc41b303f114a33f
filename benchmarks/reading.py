"""From a large CSV edge list to a `Graph`: `fanin.read` beside pandas with `factorize`."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from itertools import product
from operator import itemgetter
from pathlib import Path

import duckdb
import numpy as np
import torch

import fanin
from benchmarks import ROOT, report, scripts
from benchmarks.hardware import status_bytes
from benchmarks.suite import Record

EDGES_PER_VERTEX = 10
# How vertex v is spelled, in SQL.
IDS = {
    "integers": "v",
    "wide-integers": "hash(v) >> 2",
    "text": "'user_' || substr(md5(v::VARCHAR), 1, 11)",
}
Read = Callable[[Path], tuple[fanin.Graph, Sequence[object]]]


def with_fanin(file: Path) -> tuple[fanin.Graph, Sequence[object]]:
    data = fanin.read(file)
    return fanin.Graph(data.edge_index, data.num_nodes), data.node_ids


def with_pandas(file: Path, **options: str) -> tuple[fanin.Graph, Sequence[object]]:
    """Integer ids stay integers and text stays in Arrow, which spares pandas the strings that Fanin makes."""
    import pandas as pd

    table = pd.read_csv(file, **options)
    codes, ids = pd.factorize(pd.concat([table["source"], table["target"]], ignore_index=True))
    return fanin.Graph(torch.from_numpy(codes).view(2, -1), len(ids)), ids


CONTENDERS: dict[str, Read] = {
    "fanin": with_fanin,
    "pandas": with_pandas,
    "pandas-pyarrow": partial(with_pandas, engine="pyarrow"),
    "pandas-arrow-types": partial(with_pandas, engine="pyarrow", dtype_backend="pyarrow"),
}


def generate(file: Path, ids: str, edges: int) -> None:
    """Uniformly random ends in no order, which gives a hash table no locality."""
    ends = np.random.default_rng(0).integers(max(edges // EDGES_PER_VERTEX, 1), size=(2, edges))
    with duckdb.connect() as database:
        database.register("ends", {"a": ends[0], "b": ends[1]})
        database.execute(f"CREATE MACRO spelled(v) AS {IDS[ids]}")
        database.sql("SELECT spelled(a) AS source, spelled(b) AS target FROM ends").write_csv(str(file))


def measure(name: str, file: Path, repeats: int) -> Record:
    """In a process of its own. The first call includes whatever loads on first use."""
    __import__("fanin.io.pyg" if name == "fanin" else "pandas")
    before, seconds = status_bytes("VmRSS"), []
    for repeat in range(repeats):
        start = time.perf_counter()
        graph, ids = CONTENDERS[name](file)
        seconds.append(time.perf_counter() - start)
        if repeat == 0:
            found = {
                "megabytes": (status_bytes("VmHWM") - before) / 2**20,
                "nodes": graph.num_nodes,
                "edges": graph.num_edges,
            }
            ends = graph.edge_index[:, :: max(graph.num_edges // 1000, 1)].flatten().tolist()
            found["sample"] = [str(ids[end]) for end in ends]
        del graph, ids
    return {"seconds": min(seconds), "first_seconds": seconds[0], **found}


def compare(file: Path, names: list[str], repeats: int) -> dict[str, Record]:
    found = {}
    for name in names:
        command = [sys.executable, "-m", __spec__.name, "--measure", name, str(file), f"--repeats={repeats}"]
        found[name] = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    answers = [[result.pop(key) for key in ("nodes", "edges", "sample")] for result in found.values()]
    if any(answer != answers[0] for answer in answers):
        raise SystemExit(f"{', '.join(names)} disagree about {file.name}")
    return found


def summary(row: Record) -> Record:
    ours, peers = row["results"]["fanin"], {n: r for n, r in row["results"].items() if n != "fanin"}
    shown = {"ids": row["ids"], "edges": f"{row['edges']:,}", "fanin, s": ours["seconds"]}
    shown |= {"first call, s": ours["first_seconds"], "fanin, MB": round(ours["megabytes"])}
    if not peers:
        return shown
    name = min(peers, key=lambda peer: peers[peer]["seconds"])
    best = {
        "fastest peer": name,
        "peer, s": peers[name]["seconds"],
        "peer, MB": round(peers[name]["megabytes"]),
    }
    return shown | best | {"speed-up": peers[name]["seconds"] / ours["seconds"]}


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser("python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--edges", nargs="+", type=int, default=[2_000_000, 20_000_000], metavar="N")
    parser.add_argument("--ids", nargs="+", choices=IDS, default=list(IDS))
    parser.add_argument("--peers", nargs="*", choices=list(CONTENDERS)[1:], default=list(CONTENDERS)[1:])
    parser.add_argument("--repeats", type=int, default=3, metavar="N")
    parser.add_argument("--files", type=Path, metavar="DIR", help="keeps the generated files for another run")
    scripts.add_output(parser)
    parser.add_argument("--measure", nargs=2, help=SUPPRESS)
    options = parser.parse_args(arguments)
    if options.measure:
        print(json.dumps(measure(options.measure[0], Path(options.measure[1]), options.repeats)))
        return

    def measured(folder: Path) -> Iterator[Record]:
        for ids, edges in product(options.ids, options.edges):
            if not (file := (folder / f"{ids}-{edges}.csv").resolve()).exists():
                generate(file, ids, edges)
            found = compare(file, ["fanin", *options.peers], options.repeats)
            yield {"ids": ids, "edges": edges, "bytes": file.stat().st_size, "results": found}

    key = ("ids", "edges")
    versions = {name: version(name) for name in ("pandas", "pyarrow", "numba")} if options.peers else {}
    with tempfile.TemporaryDirectory() as scratch:
        rows = scripts.merged(
            options.output, "reading", key, measured(options.files or Path(scratch)), versions=versions
        )
    print(report.plain_table([summary(row) for row in sorted(rows, key=itemgetter(*key))]))


if __name__ == "__main__":
    main()
