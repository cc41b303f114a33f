"""Cut a graph into shards, so that each rank of a distributed run loads only its own.

GRAPH is anything that `fanin train` reads. The shards hold their vertices' features and labels, and
`fanin train DIR` trains on them. The tables show what each rank would send, and predict a superstep's time.
"""

from __future__ import annotations

import argparse
import importlib.util
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanin.cli import provenance, reading, workers

if TYPE_CHECKING:
    from torch import Tensor

    from fanin.graph import Graph

SUMMARY = "cut a graph into shards for distributed training"
EXAMPLE = "fanin partition data/ --parts 4 --method metis --out shards/"

NODE_IDS = "node_ids.json"
_MOST_PARTS, _MOST_PREDICTED = 1 << 16, 1024
_MOST_LISTED = 16
_EDGES_WORTH_ORDERING = 1 << 20
_COLUMNS = {
    "halo": "Halo vertices",
    "requested": "Requested vertices",
    "edges": "Halo + internal edges",
    "vertices": "Vertices",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="GRAPH", help="a FILE or DIR")
    add(
        "--parts", type=workers.count, required=True, metavar="P", help="a shard for each rank, or a multiple"
    )
    add("--method", default="metis", **workers.METHOD_OPTION)
    add("--out", type=Path, metavar="DIR", help="a new or empty folder (default: only print the tables)")
    add("--overwrite", action="store_true", help="replace the shards in --out")
    add("--seed", type=int, default=0, metavar="N", help="fixes the parts, and a drawn split (default: 0)")
    add("--directed", action="store_true", help="send messages from source to target only")
    group = parser.add_argument_group("the prediction")
    group.add_argument(
        "--width", type=workers.count, default=32, metavar="N", help="of a layer (default: 32)"
    )
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--bsp",
        type=_parameters,
        metavar="R,G,L",
        help="Gflop/s, flops and flops (default: measure them here)",
    )
    add("--no-prediction", action="store_true", help="leave it out")
    reading.add_arguments(parser)


def _parameters(text: str) -> tuple[float, float, float]:
    try:
        rate, gap, latency = map(float, text.replace(",", " ").split())
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected three numbers, as in 20,30,2e6, got {text!r}") from None
    return rate * 1e9, gap, latency


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from fanin.atomic import write_json
    from fanin.distributed.bsp import Loads, Machine
    from fanin.distributed.files import check_free, save_shards
    from fanin.graph.partition import partition, partitioner
    from fanin.training.parallel_shards import tables_to_save
    from fanin.training.settings import Settings

    parts, method, seed, out = arguments.parts, arguments.method, arguments.seed, arguments.out
    Settings(seed=seed)
    partitioner(method)
    machine = arguments.bsp and Machine(*arguments.bsp)
    if parts > _MOST_PARTS:
        raise ValueError(f"--parts must be at most {_MOST_PARTS:,}, not {parts:,}")
    if out is not None:
        check_free(out, arguments.overwrite)
    dataset, options = reading.read(arguments), reading.options(arguments)
    source = provenance.described(arguments.data, options, dataset)
    (graph, node_data, edge_data), problem = tables_to_save(dataset, arguments.directed, seed, source)
    node_ids = dataset.node_ids
    del dataset

    start = time.perf_counter()
    owners = partition(graph, parts, method, seed=seed)
    seconds, loads = time.perf_counter() - start, Loads.of(graph, owners, parts)
    about = {"method": method, "seed": seed, "directed": arguments.directed}
    about |= {"obstacle": problem} if isinstance(problem, str) else {}

    def add_files(folder: Path) -> None:
        write_json(folder / NODE_IDS, {"node_ids": node_ids.tolist()})
        if not isinstance(problem, str):
            problem.save(folder)

    if out is not None:
        further = {"overwrite": arguments.overwrite, "about": about, "add_files": add_files}
        # The shards keep their vertices in this order, which is quicker to train on.
        ordered = graph.optimize(compression="none") if graph.num_edges >= _EDGES_WORTH_ORDERING else graph
        save_shards(out, ordered, owners, parts, node_data, edge_data, **further)
    return {
        "nodes": graph.num_nodes,
        "edges": graph.num_edges,
        "parts": parts,
        **about,
        "seconds": seconds,
        "out": out and str(out),
        "tensors": [*node_data, *edge_data],
        "imbalance": loads.imbalance,
        "total_halo": int(loads.halo.sum()),
        **{f"max_{name}": int(getattr(loads, name).max()) for name in _COLUMNS},
        "shards": [{name: int(getattr(loads, name)[part]) for name in _COLUMNS} for part in range(parts)],
        "prediction": None if arguments.no_prediction else _prediction(graph, owners, machine, arguments),
    }


def _prediction(graph: Graph, owners: Tensor, machine: Any, arguments: argparse.Namespace) -> dict[str, Any]:
    from fanin.distributed import launch
    from fanin.distributed.bsp import Loads, halved_loads, measure
    from fanin.graph import Graph
    from fanin.graph.shard_part import cut

    parts, width, own = arguments.parts, arguments.width, Loads.of(graph, owners, arguments.parts)
    if machine is None:
        (part,) = cut(graph, owners, parts, [int(own.edges.argmax())])
        local = Graph(part.ends, (len(part.nodes) + len(part.halo), len(part.nodes)))
        machine = launch(measure, 2, local, width)
    # Mt-KaHyPar would take many minutes for the numbers of parts that were not asked for.
    method = "metis" if arguments.method != "block" and importlib.util.find_spec("pymetis") else "block"
    others = {
        len(loads.vertices): loads for loads in halved_loads(graph, _MOST_PREDICTED, method, arguments.seed)
    }
    rows = []
    for count, loads in sorted((others | {parts: own}).items()):
        seconds, efficiency = machine.predict(loads, width)
        row = {"parts": count, "method": arguments.method if count == parts else method, "h": loads.h}
        rows.append(row | {"superstep_seconds": seconds, "efficiency": efficiency})
    parameters = {"r": machine.r, "g": machine.g, "l": machine.l, "measured": arguments.bsp is None}
    return parameters | {"width": width, "rows": rows}


def describe(result: dict[str, Any]) -> str:
    direction = "directed" if result["directed"] else "counting both directions"
    tensors = f", with {', '.join(result['tensors'])}" if result["tensors"] else ""
    lines = [
        f"Graph       {result['nodes']:,} nodes, {result['edges']:,} edges ({direction})",
        f"Partition   {result['parts']:,} parts by {result['method']}, in {result['seconds']:.1f} s",
        f"Balance     the most work is {result['imbalance']:.1%} above the mean",
        f"Traffic     {result['total_halo']:,} rows in a superstep, from all ranks",
        f"Saved in    {result['out']}{tensors}"
        if result["out"]
        else "Not saved   --out DIR writes the shards",
        "",
    ]
    listed = result["shards"] if result["parts"] <= _MOST_LISTED else []
    rows = [[str(part), *(f"{shard[name]:,}" for name in _COLUMNS)] for part, shard in enumerate(listed)]
    rows.append(["Max.", *(f"{result[f'max_{name}']:,}" for name in _COLUMNS)])
    lines += _table(["Part", *_COLUMNS.values()], rows)
    if prediction := result["prediction"]:
        origin = "measured on this machine, between 2 ranks" if prediction["measured"] else "as given"
        lines += [
            "",
            f"BSP parameters, {origin}:",
            f"r = {prediction['r'] / 1e9:.3g} Gflop/s, g = {prediction['g']:,.1f} flops a word, "
            f"l = {prediction['l']:,.0f} flops",
            "",
            f"A prediction, not a measurement, for one layer of width {prediction['width']}, forward.",
            "It assumes a core for each rank, the same r and g for any p, and l growing as log p.",
        ]
        rows = [
            [
                *(f"{row['parts']:,}", row["method"], f"{row['h']:,}"),
                *(f"{row['superstep_seconds'] * 1e3:,.3f} ms", f"{row['efficiency']:.1%}"),
            ]
            for row in prediction["rows"]
        ]
        lines += _table(["p", "Method", "h in rows", "Predicted superstep", "Predicted efficiency"], rows)
    return "\n".join(lines)


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return ["   ".join(map(str.rjust, row, widths)) for row in (header, *rows)]
