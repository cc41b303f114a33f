"""Folders of numbered files that hold one graph or many: OGB's raw folders and TU datasets."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fanin.io import features, labels, limits, names, splits
from fanin.io.dataset import Attributes, Column, Dataset, Target
from fanin.io.formats.numbered import counted_from_zero
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables.coded import Coded, as_objects, counting
from fanin.io.tables.rows import SPACE, Layout
from fanin.io.tables.table import Table

Files = Mapping[str, Source]
"""By path within the folder, in lower case and without the suffix of a compression."""

# Whole numbers under this are the codes of atoms, bonds and the like.
_MOST_CODES = 128
_TITLE = re.compile(r'[\s"#%]*(?!nan|inf|n/?a\b)[^\W\d]', re.IGNORECASE)


def is_ogb(files: Files) -> bool:
    return any(f"{raw}edge.csv" in files and f"{raw}num-node-list.csv" in files for raw in ("", "raw/"))


def tu_prefixes(files: Files) -> list[str]:
    prefixes = [name.removesuffix("a.txt") for name in files if name.endswith("_a.txt")]
    return [prefix for prefix in prefixes if f"{prefix}graph_indicator.txt" in files]


def read_ogb(files: Files, options: Options) -> Dataset:
    raw = "raw/" if "raw/edge.csv" in files else ""

    def table(name: str) -> Table | None:
        source = files.get(f"{raw}{name}.csv")
        return None if source is None else _table(source, options)

    edges, sizes_table = (_table(files[f"{raw}{name}.csv"], options) for name in ("edge", "num-node-list"))
    sizes, ends = _counts(sizes_table), _pairs(edges)
    limits.check_graph(sizes_table.source, sum(sizes.tolist()))
    edge_counts = _counts(counts) if (counts := table("num-edge-list")) else np.array([ends.shape[1]])
    if len(edge_counts) != len(sizes) or sum(edge_counts.tolist()) != ends.shape[1]:
        raise ValueError(
            f"{edges.source}: has {ends.shape[1]:,} edges for {len(sizes):,} graphs, but num-edge-list.csv "
            f"declares {edge_counts.sum():,} for {len(edge_counts):,}; one of them is truncated"
        )
    if (is_outside := ((ends < 0) | (ends >= sizes.repeat(edge_counts))).any(axis=0)).any():
        raise edges.error(int(is_outside.argmax()), "the edge has a vertex that its graph does not")
    count, is_collection = int(sizes.sum()), len(sizes) > 1
    ends = ends + (np.cumsum(sizes) - sizes).repeat(edge_counts)

    target = None
    if options.wants_labels and (labelled := table("graph-label") or table("node-label")):
        is_graphs = labelled.source.name.startswith("graph")
        target = _target(labelled, len(sizes) if is_graphs else count, is_graphs, options)
    edge_type = None
    if types := table("edge_reltype"):
        coded = types.ids([0])
        edge_type = Column("type", _counted(types, coded.codes[0], ends.shape[1]), coded.texts)
    row_splits, split_name = _ogb_splits(files, len(target.values), options) if target else (None, "")
    return Dataset(
        counting(count),
        ends,
        edge_type=edge_type,
        edge_features=_attributes(table("edge-feat"), ends.shape[1], is_collection),
        locate_edge=edges.locate,
        node_features=_attributes(table("node-feat"), count, is_collection),
        target=target,
        splits=splits.as_splits(split_name, row_splits, target),
        node_graph=np.arange(len(sizes)).repeat(sizes) if is_collection else None,
        graph_ids=counting(len(sizes)) if is_collection else None,
        detected={"format": "OGB raw folder" + f", with {split_name}" * bool(split_name)},
    )


def _ogb_splits(files: Files, count: int, options: Options) -> tuple[np.ndarray | None, str]:
    folders = sorted(match[1] for name in files if (match := re.fullmatch(r"(split/[^/]+)/train\.csv", name)))
    if not folders or not options.wants_splits:
        return None, ""
    folder = folders[splits.checked_index("split/", len(folders), options)]
    sources = [files.get(f"{folder}/{name}.csv") for name in ("train", "valid", "test")]
    members = {split: _table(s, options).integers([0])[0] for split, s in enumerate(sources) if s}
    return splits.of_members(folder, count, members), folder


def read_tu(files: Files, prefix: str, options: Options) -> Dataset:
    def table(name: str) -> Table | None:
        source = files.get(f"{prefix}{name}.txt")
        return None if source is None else _table(source, options)

    edges, indicator = (_table(files[f"{prefix}{name}.txt"], options) for name in ("a", "graph_indicator"))
    graphs = indicator.integers([0])[0]
    steps = np.diff(graphs, prepend=0)
    if (is_odd := (steps != 0) & (steps != 1) | (graphs < 1)).any():
        raise indicator.error(int(is_odd.argmax()), "the graphs must be numbered from 1, in order")
    count, num_graphs = len(graphs), int(graphs[-1])
    ends = counted_from_zero(edges, _pairs(edges), (count, count))

    def attributes(kind: str, rows: int) -> Attributes:
        coded = _attributes(table(f"{kind}_labels"), rows, True, "label")
        return features.side_by_side([_attributes(table(f"{kind}_attributes"), rows, False), coded])

    target = None
    if options.wants_labels and (classes := table("graph_labels")):
        target = _target(classes, num_graphs, True, options, minus_one_is_a_class=True)
    elif options.wants_labels and (values := table("graph_attributes")):
        target = _target(values, num_graphs, True, replace(options, label_kind=options.label_kind or "real"))
    dataset = Dataset(
        counting(count, 1),
        ends,
        edge_features=attributes("edge", ends.shape[1]),
        locate_edge=edges.locate,
        node_features=attributes("node", count),
        target=target,
        detected={"format": "TU dataset"},
    )
    return _collection(dataset, graphs - 1, counting(num_graphs, 1))


def lists_graphs(table: Table) -> bool:
    return "numnodes" in map(names.simplified, table.names)


def with_graph_table(dataset: Dataset, table: Table, options: Options) -> Dataset:
    """Cuts a graph into a collection by a table of each graph's `num_nodes`, and perhaps its label."""
    size_column = table.require("num_nodes")
    sizes = _counts(table, size_column)
    if (total := sum(sizes.tolist())) != dataset.num_nodes:
        raise ValueError(
            f"{table.source}: num_nodes adds up to {total:,}, not to the {dataset.num_nodes:,} vertices"
        )
    keys = [names.simplified(name) for name in table.names]
    id_column = next((c for c, key in enumerate(keys) if key in ("id", "graph", "graphid", "name")), None)
    ids = counting(len(sizes))
    if id_column is not None:
        coded = table.ids([id_column])
        if len(coded.texts) < len(sizes):
            raise table.error(coded.first(coded.counts() > 1)[0], "another graph has the same id")
        ids = as_objects(coded.texts)[coded.codes[0]]
    free = [column for column in table.columns if column not in (size_column, id_column)]
    split_columns = splits.split_columns(table, free, options)
    free = [column for column in free if column not in split_columns]
    if options.wants_labels and (columns := labels.label_columns(table, free, options, is_sure=True)):
        target = replace(labels.read_target(table, columns, options.label_kind), level="graph")
        row_splits = (
            splits.read_splits(table, split_columns) if split_columns and options.wants_splits else None
        )
        dataset = replace(dataset, target=target, splits=splits.as_splits(table.source, row_splits, target))
    return _collection(dataset, np.arange(len(sizes)).repeat(sizes), ids)


def _collection(dataset: Dataset, node_graph: np.ndarray, graph_ids: np.ndarray) -> Dataset:
    narrow = node_graph.astype(np.int32)
    if (joins := narrow[dataset.edge_index[0]] != narrow[dataset.edge_index[1]]).any():
        raise ValueError(
            f"{dataset.locate_edge(int(joins.argmax()))}: the edge joins two graphs of a collection"
        )
    return replace(dataset, node_graph=node_graph, graph_ids=graph_ids)


def _table(source: Source, options: Options) -> Table:
    """These formats are numbers with no header. In OGB's labels, a row of empty cells has no label."""
    lines, is_labels = source.first_lines(options.encoding), source.name.endswith("-label.csv")
    is_data = (line.strip() and not _TITLE.match(line) for line in lines)
    skipped = next((index for index, found in enumerate(is_data) if found), 0)
    lines = [line for line in lines[skipped : skipped + 30] if is_labels or line.strip(" \t,;")]
    separator = options.separator or next((mark for mark in ";\t," if mark in "".join(lines[:1])), SPACE)
    rows = [[cell.strip(' "') for cell in line.split(separator.strip(" ") or None)] for line in lines if line]
    width = len(rows[0]) if rows else 1
    sample = [row for row in rows if len(row) == width]
    width -= width > 1 and not is_labels and not any(row[-1] for row in sample)
    return Table(
        source, options, layout=Layout(separator, width, skipped, None, sample, keeps_empty_rows=is_labels)
    )


def _pairs(table: Table) -> np.ndarray:
    if table.layout.width != 2:
        raise table.error(0, "expected two vertices in each row")
    return table.integers([0, 1])


def _counts(table: Table, column: int = 0) -> np.ndarray:
    counts = table.integers([column])[0]
    if (counts < 0).any():
        raise table.error(int(np.argmax(counts < 0)), "a count is negative")
    return counts


def _counted(table: Table, values: np.ndarray, count: int) -> np.ndarray:
    if len(values) != count:
        raise ValueError(
            f"{table.source}: has {len(values):,} rows where {count:,} are needed; is a file truncated?"
        )
    return values


def _target(table: Table, count: int, is_graphs: bool, options: Options, **further: bool) -> Target:
    target = labels.read_target(table, range(table.layout.width), options.label_kind, **further)
    _counted(table, target.values, count)
    return replace(target, level="graph" if is_graphs else "node")


def _attributes(table: Table | None, count: int, may_be_codes: bool, stem: str = "feature") -> Attributes:
    if table is None:
        return Attributes()
    columns = range(table.layout.width)
    plain = table.plain_numbers(columns)
    values = _counted(table, np.stack([table.numbers(column, plain) for column in columns], axis=1), count)
    is_whole = may_be_codes and bool((np.abs(values) < 2**53).all() and (values % 1 == 0).all())
    if is_whole and (stem == "label" or (values.min() >= 0 and values.max() < _MOST_CODES)):
        coded = [Coded.of_integers(column) for column in values.astype(np.int64).T]
        return Attributes(columns=tuple(features.categories(f"{stem} {i}", c) for i, c in enumerate(coded)))
    if np.isnan(values).any():
        return Attributes(columns=tuple(Column(f"{stem} {i}", column) for i, column in enumerate(values.T)))
    return Attributes(features.checked_matrix(table.source, values))
