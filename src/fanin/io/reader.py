"""From a path to a `Dataset`: finding the graph's format, and joining the other files to it."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fanin.io import arrays, features, splits
from fanin.io.combining import with_types_merged
from fanin.io.dataset import Dataset
from fanin.io.discovery import Found, discover
from fanin.io.formats import collections, edge_list, matrices, metis, numbered, strays
from fanin.io.joining import VertexSources, join
from fanin.io.listing import Listing, list_archive, list_folder
from fanin.io.options import File, Options
from fanin.io.relations import Relation, heterogeneous, relation_files
from fanin.io.sources import Source
from fanin.io.tables.table import Table, is_parquet, why_unreadable
from fanin.io.vertices import Vertices

_FORMAT_OF_SUFFIX = {".mtx": "mtx", ".mm": "mtx", ".graph": "metis", ".metis": "metis", ".gr": "pace"}
_TWO_SIDES = ("row", "to", "column")


def read_dataset(path: File, **options: Any) -> Dataset:
    """Read a file, a folder or an archive. The keywords are the fields of `Options`.

    Bad or ambiguous contents raise a `ValueError` that names the file and, where there is one, the line.
    """
    given = Options(**options)
    dataset = _read(Path(path).expanduser(), given)
    given.check_columns()
    if given.label_column and given.wants_labels and dataset.target is None:
        raise ValueError(
            f"no table of vertices has a column named {given.label_column[0]!r}; name its file with --labels"
        )
    return dataset


def _read(path: Path, given: Options) -> Dataset:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    file = None if path.is_dir() else Source.at(path)
    if file is not None and not file.is_archive:
        listing = Listing(str(path.parent), {}, [], path.parent)
    else:
        listing, file = list_folder(path) if file is None else list_archive(file, path.parent), None

    if given.relations:
        files = relation_files(given).items()
        relations = [Relation(name, *_read_graph(listing.find(own), given)[:2]) for name, own in files]
        return heterogeneous(relations, given, listing.find)
    if file is None and given.edges is None and (dataset := _read_collection(listing, given)):
        return _joined(dataset, listing.label, _named_sources(VertexSources(), listing, given), given)
    found = discover(listing, given) if file is None else Found(file)

    sizes = None
    if isinstance(found.graph, Source):
        dataset, sizes, is_bipartite = _read_graph(found.graph, given)
        if is_bipartite:
            return heterogeneous([Relation(_TWO_SIDES, dataset, sizes)], given, listing.find)
        shown = found.graph.file_name
    else:
        dataset = edge_list.read_split_edges(found.graph, given)
        shown = ", ".join(source.file_name for _, source in sorted(found.graph.items()))
    dataset = with_types_merged(replace(dataset, detected={"graph": shown} | dataset.detected), shown)
    dataset = _joined(
        dataset, shown if sizes else None, _named_sources(found.vertices, listing, given), given
    )
    if found.graph_table:
        dataset = collections.with_graph_table(dataset, Table(found.graph_table, given), given)
        dataset.detected["graphs"] = found.graph_table.file_name
    if found.unused:
        dataset.detected["unused files"] = ", ".join(source.file_name for source in found.unused[:12])
    return dataset


def _read_collection(listing: Listing, options: Options) -> Dataset | None:
    if collections.is_ogb(listing.files):
        return collections.read_ogb(listing.files, options)
    prefixes = collections.tu_prefixes(listing.files)
    if len(prefixes) > 1:
        raise ValueError(
            f"{listing.label} holds several TU datasets, {', '.join(prefixes)}; give each its own folder"
        )
    return collections.read_tu(listing.files, prefixes[0], options) if prefixes else None


def _read_graph(source: Source, options: Options) -> tuple[Dataset, tuple[int, int] | None, bool]:
    """With the numbers of sources and destinations if the file fixes them, and whether those are two sets."""
    sizes: tuple[int, int] | None = None
    is_bipartite = False
    match _format(source, options):
        case "arrays":
            dataset, sizes = matrices.read_arrays(source, options)
        case "fanin":
            dataset, sizes = matrices.read_saved_graph(source)
        case "mtx":
            dataset, sizes = numbered.read_matrix_market(source, options)
        case "pace" | "metis" as format:
            dataset = (numbered.read_pace if format == "pace" else metis.read_metis)(source, options)
            sizes = dataset.num_nodes, dataset.num_nodes
        case _:
            dataset, is_bipartite = edge_list.read_edge_list(source, options)
    if not dataset.num_nodes:
        raise ValueError(f"{source}: the graph has no vertices")
    if options.weight_column is not None and options.weight_column.lower() == "none":
        dataset = replace(dataset, edge_weight=None)
    return dataset, sizes, is_bipartite or (sizes is not None and sizes[0] != sizes[1])


def _format(source: Source, options: Options) -> str:
    if options.format is not None:
        return options.format
    if source.suffix in arrays.SUFFIXES:
        return "arrays"
    if source.suffix == ".fanin" or source.head()[0].startswith(matrices.SAVED_GRAPH):
        return "fanin"
    if is_parquet(source) or why_unreadable(source):
        return "table"
    lines = [line.strip() for line in source.first_lines(options.encoding) if line.strip()]
    if any(map(numbered.BANNER.match, lines[:5])):
        return "mtx"
    if numbered.PROBLEM.fullmatch(next((line for line in lines if line.split()[0] != "c"), "")):
        return "pace"
    return _FORMAT_OF_SUFFIX.get(source.suffix, "table")


def _named_sources(found: VertexSources, listing: Listing, options: Options) -> VertexSources:
    return VertexSources(
        [*map(listing.find, options.features)] or found.features,
        found.labels if options.labels is None else listing.find(options.labels),
        [*map(listing.find, options.splits)] or found.splits,
    )


def _joined(dataset: Dataset, closed_by: str | None, sources: VertexSources, options: Options) -> Dataset:
    vertices = Vertices(dataset.node_ids, closed_by, partial(_first_mention, dataset))
    joined = join(vertices, sources, options)
    if not vertices.closed_by and options.header is None:
        strays.check_spellings(dataset.node_ids, partial(_first_mention, dataset))
    target = joined.target or dataset.target
    if options.label_column and options.wants_labels and joined.target is None and target is not None:
        raise ValueError(f"no table of vertices has a column named {options.label_column[0]!r}")
    if options.split_column and options.wants_splits and joined.splits is None and not dataset.edge_splits:
        raise ValueError(f"no table has a column named {options.split_column!r}")
    if joined.splits is not None and target is not None and target.level == "graph":
        raise ValueError(f"{joined.detected['splits']} divides vertices, but the labels are for whole graphs")
    own_splits = dataset.splits if joined.target is None else {}
    return replace(
        dataset,
        node_ids=vertices.ids,
        edge_index=dataset.edge_index if vertices.moved is None else vertices.moved[dataset.edge_index],
        node_features=features.side_by_side([dataset.node_features, joined.features]),
        target=target,
        splits=splits.as_splits(sources.labels or "the splits", joined.splits, target) or own_splits,
        detected=dataset.detected | joined.detected,
    )


def _first_mention(dataset: Dataset, vertex: int) -> str:
    is_there = dataset.edge_index == vertex
    edge = int(is_there.any(axis=0).argmax())
    return f"{dataset.locate_edge(edge)}: {('source', 'target')[int(np.argmax(is_there[:, edge]))]}"
