"""Say what is in a graph's files: its size, degrees and components, how the files were read, and what
`Graph.optimize()` would gain.

DATA is a file, a folder or an archive: an edge list (CSV, TSV, text or Parquet), Matrix Market, METIS, PACE,
.npz, an OGB raw folder, a TU dataset, or triples. In a folder, features and labels are found beside it.
"""

from __future__ import annotations

import argparse
import time
import timeit
from functools import partial
from typing import TYPE_CHECKING, Any

from fanin.cli import reading

if TYPE_CHECKING:
    from fanin.io import Dataset

SUMMARY = "say what is in a graph's files and how they are read"
EXAMPLE = "fanin info data/cora"

_WIDTH, _REPEATS = 64, 5
_GAIN = "a sum of width {width} ran {speedup:.1f}× as fast, and {relabeled_speedup:.1f}× once relabelled"
_LABEL_KINDS = {"classes": "classes", "multilabel": "labels, any number each", "real": "real-valued"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a file, a folder or an archive")
    parser.add_argument("--quick", action="store_true", help="do not try optimize(), which can take seconds")
    reading.add_arguments(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    dataset = reading.read(arguments)

    from fanin.io.summary import contents, structure

    gain = None if arguments.quick else _try_optimizing(dataset)
    return structure(dataset) | contents(dataset) | {"detected": dataset.detected, "optimize": gain}


def _try_optimizing(dataset: Dataset) -> dict[str, Any]:
    """Times a neighbour sum before and after."""
    import torch

    from fanin import Graph, aggregate

    plain = Graph(torch.from_numpy(dataset.edge_index), dataset.num_nodes)
    start = time.perf_counter()
    optimized = plain.optimize()
    found = {"layout": None, "seconds": time.perf_counter() - start, "speedup": 1.0, "relabeled_speedup": 1.0}
    if optimized._layout is None:
        return found
    x = torch.ones(dataset.num_nodes, _WIDTH)
    before, after, relabeled = (
        min(timeit.repeat(partial(aggregate, graph, x), number=1, repeat=_REPEATS))
        for graph in (plain, optimized, optimized.relabeled()[0])
    )
    layout = optimized._layout.summary(dataset.num_edges)
    return found | {"layout": layout, "speedup": before / after, "relabeled_speedup": before / relabeled}


def describe(result: dict[str, Any]) -> str:
    rows = [*_structure(result), *_contents(result)]
    if (gain := result["optimize"]) and gain["layout"]:
        rows += [
            ("Optimize", f"{gain['layout']}, found in {gain['seconds']:.1f} s"),
            ("", _GAIN.format(width=_WIDTH, **gain)),
        ]
    elif gain:
        rows.append(("Optimize", "would gain nothing"))
    detected = [(f"  {key}", text) for key, text in result["detected"].items()]
    return f"{_aligned(rows)}\n\nHow it was read\n{_aligned(detected)}"


def _structure(result: dict[str, Any]) -> list[tuple[str, str]]:
    types = f" ({_counted(result['node_types'])})" if result["node_types"] else ""
    direction = f"as listed; {result['reciprocity']:.0%} also run the other way"
    if result["declared_undirected"]:
        direction = "counting both directions, as the file declares itself undirected"
    rows = [
        ("Vertices", f"{result['nodes']:,}{types}; {result['isolated']:,} with no edge"),
        ("Edges", f"{result['edges']:,} {direction}"),
        ("", f"{result['duplicates']:,} duplicates, {result['loops']:,} loops"),
    ]
    for side in ("in", "out"):
        spread = "{min:,} to {max:,} (at {max_at!r}); median {median:,g}, mean {mean:,.1f}"
        rows.append((f"{side.title()}-degree", spread.format(**result[f"{side}_degree"])))
    rows.append(
        ("Components", f"{result['components']:,}; the largest has {result['largest_component']:,} vertices")
    )
    return rows + [("Graphs", f"{result['graphs']:,}")] * (result["graphs"] > 1)


def _contents(result: dict[str, Any]) -> list[tuple[str, str]]:
    weights, types, labels = result["weights"], result["edge_types"], result["labels"]
    rows = {
        "Weights": weights and f"{weights['min']:g} to {weights['max']:g}",
        "Edge types": types and f"{len(types):,} ({_counted(types)})",
        "Features": _features(result["features"]),
        "Edge features": _features(result["edge_features"]),
        "Labels": labels and _labels(labels),
        "Splits": _counted(result["splits"]),
        "Edge splits": _counted(result["edge_splits"]),
    }
    return [(name, text or "none") for name, text in rows.items() if text or name in ("Features", "Labels")]


def _features(found: dict[str, Any]) -> str:
    parts = [f"{found['matrix']:,} in a matrix"] if found["matrix"] else []
    parts += [
        f"{len(found[kind]):,} {kind} ({_some(found[kind])})"
        for kind in ("numeric", "categorical")
        if found[kind]
    ]
    return ", ".join(parts)


def _labels(labels: dict[str, Any]) -> str:
    kind = _LABEL_KINDS[labels["kind"]]
    rows = "vertices" if labels["level"] == "node" else "graphs"
    column = f", from {_some(labels['columns'])}" if labels["columns"] not in ([], labels["names"]) else ""
    return f"{len(labels['names']):,} {kind} ({_some(labels['names'])}) on {labels['known']:,} {rows}{column}"


def _counted(counts: dict[str, int]) -> str:
    return _some([f"{count:,} {name}" for name, count in counts.items()])


def _some(texts: list[str]) -> str:
    shown = [text if len(text) <= 30 else f"{text[:27]}..." for text in texts[:4]]
    return ", ".join(shown + ["..."] * (len(texts) > 4))


def _aligned(rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows) + 2
    return "\n".join(f"{name:{width}}{text}" for name, text in rows)
