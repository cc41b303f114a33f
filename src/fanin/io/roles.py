"""What one file of a folder is for. Its name decides where it can; otherwise its first rows do."""

import re
from enum import IntEnum

from fanin.io import names, splits, writing
from fanin.io.arrays import Arrays
from fanin.io.formats.collections import lists_graphs
from fanin.io.formats.matrices import GRAPH_KEYS
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables.numbers import is_number
from fanin.io.tables.table import Table

_GRAPH_SUFFIXES = (
    ".mtx", ".mm", ".graph", ".metis", ".gr", ".col", ".edges", ".edgelist", ".el", ".cites", ".fanin",
)  # fmt: skip
TABLE_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".tab", ".dat", ".data", ".psv", ".parquet", ".pq", ".content")
# The first role with a word in a file's name is the file's.
_WORDS = {
    "results": r"predictions?|predicted|preds?|scores",
    "features": r"features?|feats?|attributes?|attrs?|embeddings?",
    "labels": r"labels?|targets?|class(es)?|classmap",
    "splits": r"splits?|masks?",
    "graph": r"edges?|edgelist|links?|adj|adjacency|triples?",
    "nodes": r"nodes?|nodelist|vertex|vertices",
}
RESULT_COLUMN = re.compile(r"predict(ion|ed).*|(score|probability|embedding)(_.+|\d+)")
# The headers that `fanin predict` writes.
_PREDICTED = re.compile(
    r"id,(type,)?(label,score,score_.+|label_(.+),score_\3(,.+)?|prediction(_.+)?)", re.DOTALL
)
_EMBEDDED = re.compile(r"id,(type,)?embedding_0(,embedding_\d+)*")
_PROPOSED = re.compile(r"source,(source_type,)?target,(target_type,)?score")


class Likeness(IntEnum):
    """How much a table looks like a list of edges."""

    NONE = 0
    FAINT = 1
    BY_ROWS = 2
    BY_HEADER = 3


def role_by_name(source: Source) -> str:
    """A key of `_WORDS`; "part" for one split's file; "table" or "array" if it is still open; or "other"."""
    if source.suffix in _GRAPH_SUFFIXES or (
        source.name.startswith("out.") and source.suffix not in TABLE_SUFFIXES
    ):
        return "graph"
    if source.suffix not in (*TABLE_SUFFIXES, ".npy", ".npz", ".json", ".nodes", ".labels", ".node_labels"):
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


def peek(source: Source, options: Options, least_width: int = 1) -> Table | None:
    """A file that nobody named may be anything, so its faults are not errors."""
    try:
        table = Table(source, options)
    except ValueError:
        return None
    return table if table.layout.width >= least_width else None


def likeness_to_edges(source: Source, options: Options, has_labels: bool = False) -> Likeness:
    if (table := peek(source, options, 2)) is None or len(table.columns) < 2:
        return Likeness.NONE
    keys = set(map(names.simplified, table.names))
    given = options.source_column and table.has_header and table.named(options.source_column) is not None
    has_ends = names.matches(table.names, "source") and names.matches(table.names, "target")
    if given or has_ends or any(keys.issuperset(pair) for pair in names.PAIRS):
        return Likeness.BY_HEADER
    if names.matches(table.names, "id") or lists_graphs(table):
        return Likeness.NONE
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
        return Likeness.BY_ROWS
    return Likeness.FAINT if shares_ids or repeats[0] else Likeness.NONE


def without_results(files: list[Source], has_graph: bool, options: Options) -> list[Source]:
    """What a model wrote beside its data must not pass for data, even as new_labels.csv or new_links.csv."""
    kept, proposals = [], []
    for source in files:
        is_standard = source.name.startswith(("edges.", "features."))
        table = peek(source, options) if source.suffix in writing.SUFFIXES and not is_standard else None
        header = ",".join(table.names) if table else ""
        if table and _PROPOSED.fullmatch(header) and _are_chances(table.sample(table.layout.width - 1)):
            proposals.append(source)
        elif not (
            _PREDICTED.fullmatch(header) or (_EMBEDDED.fullmatch(header) and "feat" not in source.name)
        ):
            kept.append(source)

    def is_graph(source: Source) -> bool:
        role = role_by_name(source)
        if role == "table":
            return likeness_to_edges(source, options) >= Likeness.BY_ROWS
        return role in ("graph", "part")

    return kept + proposals if proposals and not (has_graph or any(map(is_graph, kept))) else kept


def _are_chances(cells: list[str]) -> bool:
    """With all the digits of a float64."""
    return 2 * sum(bool(re.fullmatch(r"0\.\d{13,}|\d\.\d{12,}e-\d+", cell)) for cell in cells) > len(cells)
