"""Telling which of a folder's files is the graph, and which hold features, labels and splits."""

import itertools
import os
from dataclasses import dataclass, field

from fanin.io import labels, names, splits
from fanin.io.formats.collections import lists_graphs
from fanin.io.joining import VertexSources
from fanin.io.listing import Listing
from fanin.io.options import Options
from fanin.io.roles import (
    RESULT_COLUMN,
    TABLE_SUFFIXES,
    Likeness,
    likeness_to_edges,
    peek,
    role_by_name,
    without_results,
)
from fanin.io.sources import Source
from fanin.io.tables.numbers import is_number
from fanin.io.tables.table import Table, why_unreadable

STANDARD_FILES = ("edges.csv", "features.npz", "labels.csv")


@dataclass
class Found:
    graph: Source | dict[int, Source]
    """One file, or one for each split."""
    vertices: VertexSources = field(default_factory=VertexSources)
    graph_table: Source | None = None
    unused: list[Source] = field(default_factory=list)


def discover(listing: Listing, options: Options) -> Found:
    graph = None if options.edges is None else listing.find(options.edges)
    given = [
        listing.find(file) for file in (*options.features, *options.splits, *filter(None, [options.labels]))
    ]
    settled = {os.path.realpath(str(source)) for source in (*given, *filter(None, [graph]))}
    files = [source for source in listing.top_files if os.path.realpath(str(source)) not in settled]
    standard = [source for source in files if source.name in STANDARD_FILES]
    is_standard = all(name in listing.files for name in STANDARD_FILES)
    by_role: dict[str, list[Source]] = {}
    for source in standard if is_standard else without_results(files, graph is not None, options):
        by_role.setdefault(role_by_name(source), []).append(source)

    rivals = by_role.get("graph", [])
    found = Found(graph or _the_graph(listing, by_role, options))
    if rivals and isinstance(found.graph, Source) and rivals != [found.graph]:
        by_role = _of_this_graph(found.graph, rivals, by_role)
    _assign(found, by_role, listing, options)
    sources = found.vertices
    used = [*sources.features, *sources.splits, sources.labels, found.graph_table]
    used += [found.graph] if isinstance(found.graph, Source) else found.graph.values()
    found.unused = [source for source in files if source not in used and source not in rivals]
    if options.wants_labels and not (sources.labels or sources.features or given):
        # With nothing else about the vertices, a table that cannot be read is likely their labels.
        for source in found.unused:
            if source.suffix.startswith((".xls", ".ods", ".csv", ".tsv")):
                Table(source, options)
    return found


def _the_graph(
    listing: Listing, by_role: dict[str, list[Source]], options: Options
) -> Source | dict[int, Source]:
    graphs = by_role.get("graph", [])
    parts = {splits.split_in_name(source.name) or 0: source for source in by_role.get("part", [])}
    are_edges = (source.suffix in TABLE_SUFFIXES and peek(source, options, 2) for source in parts.values())
    if not graphs and len(parts) == len(by_role.get("part", [])) > 0 and all(are_edges):
        del by_role["part"]
        return parts
    tables = by_role.get("table", [])
    if not graphs:
        has_labels = bool(by_role.get("labels") or options.labels)
        ranks = [likeness_to_edges(source, options, has_labels) for source in tables]
        graphs = [
            source for source, rank in zip(tables, ranks, strict=True) if rank == max(ranks) > Likeness.NONE
        ]
        graphs = graphs or (tables if len(tables) == 1 else []) or by_role.get("array", [])
        by_role["table"] = [source for source in tables if source not in graphs]
        by_role["array"] = [source for source in by_role.get("array", []) if source not in graphs]
    if len(graphs := _preferred(graphs, "edges")) == 1:
        return graphs[0]
    if graphs:
        raise ValueError(
            f"{listing.label} holds several graphs: {_listed(graphs)}. Name one of these files, or pass "
            "--edges FILE; if they are the relations of one graph, pass --relation TYPE:NAME:TYPE=FILE"
        )
    everything = listing.top_files
    advice = next((f" ({s.file_name}: {why})" for s in everything if (why := why_unreadable(s))), "")
    if everything and not (listing.folders and not tables):
        raise ValueError(
            f"{listing.label}: found no graph among {_listed(everything)}{advice}; name it with --edges"
        )
    if listing.folders:
        raise ValueError(
            f"{listing.label} holds no graph; name one of its folders: {', '.join(listing.folders[:30])}"
        )
    raise FileNotFoundError(f"{listing.label} has no edges.csv, nor any other file of data")


def _of_this_graph(
    graph: Source, rivals: list[Source], by_role: dict[str, list[Source]]
) -> dict[str, list[Source]]:
    """Leaves out the files whose names are more like another graph's."""

    def shared(source: Source, other: Source) -> int:
        """The length of the start that their names share."""
        return sum(itertools.takewhile(bool, map(str.__eq__, source.name, other.name)))

    def is_a_rivals(source: Source) -> bool:
        return any(shared(source, rival) > max(shared(source, graph), 2) for rival in rivals)

    return {role: [*itertools.filterfalse(is_a_rivals, sources)] for role, sources in by_role.items()}


def _assign(found: Found, by_role: dict[str, list[Source]], listing: Listing, options: Options) -> None:
    def the(role: str, flag: str) -> list[Source]:
        if len(sources := _preferred(by_role.get(role, []), role)) > 1:
            raise ValueError(
                f"{listing.label}: {_listed(sources)} could each hold the {role}; name one with {flag}"
            )
        return sources

    sources = found.vertices
    if not options.features:
        sources.features = the("features", "--features") + the("nodes", "--features")
    if options.labels is None:
        sources.labels = next(iter(the("labels", "--labels")), None)
    if not options.splits and options.wants_splits:
        lists = [s for s in by_role.get("part", []) if s.suffix == ".npy" or not peek(s, options, 2)]
        is_one_each = len({splits.split_in_name(source.name) for source in lists}) == len(lists) > 1
        sources.splits = the("splits", "--splits") or lists * is_one_each

    has_labels = bool(sources.labels or options.labels)
    unnamed = []
    for source in by_role.get("table", []):
        table = peek(source, options)
        if table and lists_graphs(table):
            found.graph_table = source
        elif table and len(table.names) > 1 and not any(map(RESULT_COLUMN.fullmatch, table.names)):
            is_rival = has_labels and names.matches(table.names, "label")
            if likeness_to_edges(source, options) < Likeness.BY_HEADER and not is_rival:
                unnamed.append((source, table))
    if has_labels and (sources.features or options.features):
        return
    if len(unnamed) > 1:
        raise ValueError(
            f"{listing.label}: cannot tell what {_listed([source for source, _ in unnamed])} are for; "
            "name them with --features and --labels"
        )
    for source, table in unnamed:
        # Ids and one more column, or one with no header, is a table of labels. More is a table of vertices.
        is_narrow = len(table.columns) - len(splits.split_columns(table, table.columns, options)) == 2
        is_worded = not table.has_header and not all(map(is_number, table.sample(table.columns[-1])))
        is_named_for_labels = any(labels.is_namesake(table, column) for column in table.columns)
        if not has_labels and (is_narrow or is_worded or is_named_for_labels):
            sources.labels = source
        if not options.features and (has_labels or not is_narrow):
            sources.features.append(source)


def _preferred(sources: list[Source], stem: str) -> list[Source]:
    """The file that has just the role's name, if one has."""
    return [source for source in sources if source.name.partition(".")[0] == stem] or sources


def _listed(sources: list[Source]) -> str:
    return ", ".join(source.file_name for source in sources[:30]) + ", ..." * (len(sources) > 30)
