"""Telling which of a folder's files is the graph, and which hold features, labels and splits.

A file's name decides where it can; otherwise its first rows do.
"""

import itertools
import os
import re
from dataclasses import dataclass, field

from fanin.io import labels, names, splits, writing
from fanin.io.arrays import Arrays
from fanin.io.formats.collections import lists_graphs
from fanin.io.formats.matrices import GRAPH_KEYS
from fanin.io.joining import VertexSources
from fanin.io.listing import Listing
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables.numbers import is_number
from fanin.io.tables.table import Table, why_unreadable

STANDARD_FILES = ("edges.csv", "features.npz", "labels.csv")
_GRAPH_SUFFIXES = (
    ".mtx",
    ".mm",
    ".graph",
    ".metis",
    ".gr",
    ".col",
    ".edges",
    ".edgelist",
    ".el",
    ".cites",
    ".fanin",
)
_TABLE_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".tab", ".dat", ".data", ".psv", ".parquet", ".pq", ".content")
# The first role with a word in a file's name is the file's.
_WORDS = {
    "results": r"predictions?|predicted|preds?|scores",
    "features": r"features?|feats?|attributes?|attrs?|embeddings?",
    "labels": r"labels?|targets?|class(es)?|classmap",
    "splits": r"splits?|masks?",
    "graph": r"edges?|edgelist|links?|adj|adjacency|triples?",
    "nodes": r"nodes?|nodelist|vertex|vertices",
}
_OUR_OUTPUT = re.compile(r"predict(ion|ed).*|(score|probability|embedding)(_.+|\d+)")
# The headers that `fanin predict` writes.
_PREDICTED = re.compile(
    r"id,(type,)?(label,score,score_.+|label_(.+),score_\3(,.+)?|prediction(_.+)?)", re.DOTALL
)
_EMBEDDED = re.compile(r"id,(type,)?embedding_0(,embedding_\d+)*")
_PROPOSED = re.compile(r"source,(source_type,)?target,(target_type,)?score")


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
    for source in standard if is_standard else _without_results(files, graph is not None, options):
        by_role.setdefault(_role(source, options), []).append(source)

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


def _without_results(files: list[Source], has_graph: bool, options: Options) -> list[Source]:
    """What a model wrote beside its data must not pass for data, even as new_labels.csv or new_links.csv."""
    kept, proposals = [], []
    for source in files:
        may_be_ours = source.suffix in writing.SUFFIXES and not source.name.startswith(
            ("edges.", "features.")
        )
        table = _peek(source, options) if may_be_ours else None
        header = ",".join(table.names) if table else ""
        if table and _PROPOSED.fullmatch(header) and _are_chances(table.sample(table.layout.width - 1)):
            proposals.append(source)
        elif not (
            _PREDICTED.fullmatch(header) or (_EMBEDDED.fullmatch(header) and "feat" not in source.name)
        ):
            kept.append(source)

    def is_graph(source: Source) -> bool:
        role = _role(source, options)
        return role in ("graph", "part") or (role == "table" and _likeness_to_edges(source, options) > 1)

    return kept + proposals if proposals and not (has_graph or any(map(is_graph, kept))) else kept


def _are_chances(cells: list[str]) -> bool:
    """With all the digits of a float64."""
    return 2 * sum(bool(re.fullmatch(r"0\.\d{13,}|\d\.\d{12,}e-\d+", cell)) for cell in cells) > len(cells)


def _role(source: Source, options: Options) -> str:
    if source.suffix in _GRAPH_SUFFIXES or (
        source.name.startswith("out.") and source.suffix not in _TABLE_SUFFIXES
    ):
        return "graph"
    if source.suffix not in (*_TABLE_SUFFIXES, ".npy", ".npz", ".json", ".nodes", ".labels", ".node_labels"):
        return "other"
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", source.file_name).lower())
    roles = [role for role, pattern in _WORDS.items() if any(re.fullmatch(pattern, word) for word in words)]
    if "graph" in roles and roles[0] in ("features", "labels"):
        # "edge_features" is about edges; "edges_with_labels" is the graph.
        return "other" if "edge" in words else "graph"
    if source.suffix == ".json":
        return roles[0] if roles and roles[0] in ("features", "labels") else "other"
    if splits.split_in_name(source.name) is not None and roles[:1] not in (["features"], ["labels"]):
        return "part"
    if roles:
        return roles[0]
    if source.suffix in (".npy", ".npz"):
        stem = source.name.partition(".")[0]
        if stem in ("x", "y"):
            return "features" if stem == "x" else "labels"
        return "graph" if source.suffix == ".npz" and Arrays(source).first(*GRAPH_KEYS) else "array"
    return "table"


def _the_graph(
    listing: Listing, by_role: dict[str, list[Source]], options: Options
) -> Source | dict[int, Source]:
    graphs = by_role.get("graph", [])
    parts = {splits.split_in_name(source.name) or 0: source for source in by_role.get("part", [])}
    are_edges = (source.suffix in _TABLE_SUFFIXES and _peek(source, options, 2) for source in parts.values())
    if not graphs and len(parts) == len(by_role.get("part", [])) > 0 and all(are_edges):
        del by_role["part"]
        return parts
    tables = by_role.get("table", [])
    if not graphs:
        has_labels = bool(by_role.get("labels") or options.labels)
        ranks = [_likeness_to_edges(source, options, has_labels) for source in tables]
        graphs = [source for source, rank in zip(tables, ranks, strict=True) if rank == max(ranks) > 0]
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
            f"{listing.label} holds no graph, but has the folders {', '.join(listing.folders[:30])}"
        )
    raise FileNotFoundError(f"{listing.label} has no edges.csv, nor any other file of data")


def _peek(source: Source, options: Options, least_width: int = 1) -> Table | None:
    """A file that nobody named may be anything, so its faults are not errors."""
    try:
        table = Table(source, options)
    except ValueError:
        return None
    return table if table.layout.width >= least_width else None


def _likeness_to_edges(source: Source, options: Options, has_labels: bool = False) -> int:
    if (table := _peek(source, options, 2)) is None or len(table.columns) < 2:
        return 0
    keys = set(map(names.simplified, table.names))
    given = options.source_column and table.has_header and table.named(options.source_column) is not None
    if given or any(keys.issuperset(pair) for pair in names.PAIRS):
        return 3
    if names.matches(table.names, "source") and names.matches(table.names, "target"):
        return 3
    if names.matches(table.names, "id") or lists_graphs(table):
        return 0
    first, *others = (table.sample(column) for column in table.columns[:3])
    # A pair of ids looks just like an id and its class, unless the labels are elsewhere.
    is_pair = has_labels and not table.has_header and len(others) == 1 and all(map(str.isdigit, others[0]))
    # Class numbers are among the ids too, but there are few of them.
    shares_ids = any(
        set(first) & set(cells) and (2 * len(set(cells)) > len(cells) or not is_number(cells[0]))
        for cells in others
    )
    repeats = [len(set(cells)) < len(cells) for cells in (first, others[0])]
    if is_pair or all(repeats) or (shares_ids and (repeats[0] or not is_number(first[0]))):
        return 2
    return int(shares_ids or repeats[0])


def _of_this_graph(
    graph: Source, rivals: list[Source], by_role: dict[str, list[Source]]
) -> dict[str, list[Source]]:
    """Leaves out the files whose names are more like another graph's."""

    def likeness(source: Source, other: Source) -> int:
        return len(list(itertools.takewhile(bool, map(str.__eq__, source.name, other.name))))

    return {
        role: [
            s
            for s in sources
            if all(likeness(s, graph) >= likeness(s, r) or likeness(s, r) < 3 for r in rivals)
        ]
        for role, sources in by_role.items()
    }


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
        lists = [s for s in by_role.get("part", []) if s.suffix == ".npy" or not _peek(s, options, 2)]
        is_one_each = len({splits.split_in_name(source.name) for source in lists}) == len(lists) > 1
        sources.splits = the("splits", "--splits") or lists * is_one_each

    has_labels = bool(sources.labels or options.labels)
    unnamed = []
    for source in by_role.get("table", []):
        table = _peek(source, options)
        if table and lists_graphs(table):
            found.graph_table = source
        elif table and len(table.names) > 1 and not any(map(_OUR_OUTPUT.fullmatch, table.names)):
            is_rival = has_labels and names.matches(table.names, "label")
            if _likeness_to_edges(source, options) < 3 and not is_rival:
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
