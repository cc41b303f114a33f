"""Apply a run's best model, and write a table keyed by the ids in your files.

It has a row for each node or graph, with the predicted label and its scores, or the predicted number.
A run that learned links proposes new ones, or scores those of --pairs.
DATA may be another graph than the one trained on, or the same one with new vertices and edges.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanin.cli import provenance, reading

if TYPE_CHECKING:
    import numpy as np

    from fanin.io import Dataset
    from fanin.training.prediction import Columns, Predictor

SUMMARY = "write a saved run's predictions or embeddings as a table"
EXAMPLE = "fanin predict runs/people --out predictions.csv"

_TOP = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a folder from `fanin train`")
    add("data", nargs="?", metavar="DATA", help="a FILE or DIR (default: the data that was trained on)")
    add("--out", type=Path, required=True, metavar="FILE", help="a .csv, .tsv or .parquet file")
    add("--id", action="append", metavar="ID", help="only for this vertex or graph (repeatable)")
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--embeddings", action="store_true", help="write each one's vector instead")
    add("--pairs", type=Path, metavar="FILE", help="links: score the pairs of this edge list")
    add("--top", type=int, metavar="N", help=f"links: propose so many for each vertex (default: {_TOP})")
    reading.add_arguments(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    from fanin.io import write_table

    _check(arguments)

    from fanin.training.prediction import Predictor

    predictor = Predictor(arguments.run, arguments.device)
    dataset = predictor.read(arguments.data, **reading.options(arguments))
    own = predictor.problem.source
    this = provenance.described(arguments.data or own["path"], reading.options(arguments), dataset)
    pairs = {"path": arguments.pairs} if arguments.pairs else {}
    if any(provenance.includes(source, arguments.out) for source in (own, this, pairs)):
        raise ValueError(f"--out {arguments.out} is one of the files that are read; choose another name")
    kind, columns = _table(arguments, predictor, dataset)
    write_table(arguments.out, columns)
    return {
        "out": str(arguments.out),
        "kind": kind,
        "rows": len(next(iter(columns.values()))),
        "columns": list(columns),
        "task": predictor.problem.task,
        "epoch": predictor.epoch,
        "nodes": dataset.num_nodes,
        "new_nodes": predictor.count_new(dataset),
    }


def _check(arguments: argparse.Namespace) -> None:
    """What can be known to fail before any work is done."""
    from fanin.io.writing import SUFFIXES

    out = arguments.out
    if out.suffix.lower() not in SUFFIXES:
        raise ValueError(f"--out {out} must end in one of {', '.join(SUFFIXES)}")
    if not out.parent.is_dir():
        raise FileNotFoundError(f"--out: there is no folder {out.parent}")
    if arguments.top is not None and arguments.top < 1:
        raise ValueError(f"--top must be at least 1, got {arguments.top}")
    if arguments.pairs and arguments.id:
        raise ValueError("--pairs already says which vertices are meant, so it takes no --id")


def _table(arguments: argparse.Namespace, predictor: Predictor, dataset: Dataset) -> tuple[str, Columns]:
    from tqdm import tqdm

    if arguments.embeddings:
        return "embeddings", predictor.embeddings(dataset, arguments.id)
    if arguments.pairs:
        return "scores of pairs", predictor.pair_scores(dataset, _read_pairs(arguments, dataset))
    if arguments.top or predictor.problem.level == "link":

        def progress(blocks: range) -> Any:
            return tqdm(blocks, unit="block", leave=False, disable=None)

        return "proposed links", predictor.new_links(dataset, arguments.top or _TOP, arguments.id, progress)
    return "predictions", predictor.labels(dataset, arguments.id)


def _read_pairs(arguments: argparse.Namespace, dataset: Dataset) -> np.ndarray:
    from fanin.io import Options, read_dataset
    from fanin.io.ids import IdIndex
    from fanin.io.sources import Source
    from fanin.io.tables.table import Table
    from fanin.training.inputs import vertex_keys

    file, keys = arguments.pairs.expanduser(), vertex_keys(dataset)
    options = {name: value for name, value in reading.options(arguments).items() if name == "encoding"}
    if file.is_file() and not Source.at(file).is_archive:
        # Among the graph's ids, a first pair cannot be mistaken for a header.
        is_id = {*keys, *dataset.node_ids}.__contains__
        if not Table(Source.at(file), Options(**options), is_id=is_id).has_header:
            options["header"] = False
    listed = read_dataset(file, weight_column="none", type_column="none", **options)
    index = IdIndex(keys)
    pairs = index.find(listed.node_ids)[listed.edge_index]
    if len(dataset.relations) == 1 and (pairs < 0).all():  # which says the type of each end
        for end, kind in enumerate(dataset.relations[0][::2]):
            pairs[end] = index.find(f"{kind}:" + listed.node_ids)[listed.edge_index[end]]
    if (pairs < 0).any():
        edge, end = divmod(int((pairs.T < 0).argmax()), 2)
        unknown = listed.node_ids[listed.edge_index[end, edge]]
        hint = f"; write ids as TYPE:ID, such as {keys[0]!r}" * (len(dataset.relations) > 1)
        raise ValueError(f"{listed.locate_edge(edge)}: {unknown!r} is not a vertex of the graph{hint}")
    return pairs


def describe(result: dict[str, Any]) -> str:
    names = result["columns"]
    shown = ", ".join(names if len(names) <= 6 else [*names[:4], "...", names[-1]])
    lines = [
        f"Model       {result['task']}, from epoch {result['epoch']}",
        f"Wrote       {result['rows']:,} {result['kind']} to {result['out']}",
        f"Columns     {shown}",
    ]
    if result["new_nodes"]:
        lines.append(
            f"New nodes   {result['new_nodes']:,} have no embedding, and are known by their neighbours"
        )
    return "\n".join(lines)
