"""Edge lists and triples in tables, with what SNAP, KONECT and Gephi add to them."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fanin.io import features, limits, splits
from fanin.io.combining import concatenated, mirrored
from fanin.io.dataset import SPLITS, Attributes, Column, Dataset
from fanin.io.formats.edge_columns import DIRECTIONS, EdgeColumns, find_columns
from fanin.io.formats.strays import check_rows, check_sides
from fanin.io.ids import joined_ids
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables.coded import Coded, as_objects, counting
from fanin.io.tables.table import Table

_KONECT = re.compile(r"%\s*(sym|asym|bip)(\s+\w+)?[\s,;]*", re.IGNORECASE)
_KONECT_SIZES = re.compile(r"%\s*(\d+)\s+(\d+)\s+(\d+)\s*")
_SNAP_SIZES = re.compile(r"#\s*nodes:\s*\d+\s+edges:\s*(\d+)\s*", re.IGNORECASE)
_log = logging.getLogger(__name__)


def read_edge_list(source: Source, options: Options) -> tuple[Dataset, bool]:
    """The graph, and whether the file says that its sources and targets are different sets of vertices."""
    table = Table(source, options, header=options.header)
    preamble = [line.strip() for line in table.layout.preamble]
    konect = next((match[1].lower() for line in preamble if (match := _KONECT.fullmatch(line))), None)
    columns = find_columns(table, options, konect is not None)
    ends = table.ids((columns.source, columns.target))
    if not ends.codes.size:
        raise ValueError(f"{source}: the file lists no edges")
    if options.header is None and not ends.is_numeric:
        check_rows(table, (columns.source, columns.target), ends)
    if options.header is None and options.source_column is None and not options.relations:
        check_sides(table, (columns.source, columns.target), ends)
    dataset = _with_attributes(Dataset(as_objects(ends.texts), ends.codes), table, columns, options)
    dataset = _with_claims(dataset, source, preamble, konect)

    if konect == "sym":
        dataset = mirrored(dataset)
    elif columns.direction is not None:
        coded = table.texts(columns.direction)
        is_undirected = [DIRECTIONS.get(text.lower()) for text in coded.texts]
        if None in is_undirected:
            row, _, text = coded.first([each is None for each in is_undirected])
            raise table.error(row, f"the type {text!r} is neither Directed nor Undirected")
        dataset = mirrored(dataset, np.array(is_undirected)[coded.codes])

    is_triples = columns.type is not None and columns.source < columns.type < columns.target
    name = f"KONECT ({konect})" if konect else "triples" if is_triples else "edge list"
    roles = {role: getattr(columns, role) for role in ("source", "target", "weight", "type", "direction")}
    shown = [f"{role} {table.names[column]!r}" for role, column in roles.items() if column is not None]
    detected = {"format": f"{name}; {table.describe()}", "columns": ", ".join(shown)}
    return replace(dataset, detected=detected), konect == "bip"


def read_split_edges(sources: Mapping[int, Source], options: Options) -> Dataset:
    """One file for each split, as knowledge graphs are published."""
    parts = []
    for split, source in sorted(sources.items()):
        part, _ = read_edge_list(source, options)
        parts.append(replace(part, edge_splits={SPLITS[split]: np.arange(part.num_edges)}))
    ends = joined_ids([Coded(part.node_ids.tolist(), part.edge_index) for part in parts])
    return replace(concatenated(parts, as_objects(ends.texts), ends.codes), detected=parts[0].detected)


def read_weights(table: Table, column: int) -> np.ndarray:
    values = table.numbers(column)
    with np.errstate(over="ignore"):
        weights = values.astype(np.float32)
    if not (is_finite := np.isfinite(weights)).all():
        row, coded = int(is_finite.argmin()), table.texts(column)
        text = coded.texts[coded.codes[row]]
        raise table.error(
            row, f"the weight is {text or 'empty'}; weights must be finite numbers, and never NaN"
        )
    return weights


def _with_attributes(dataset: Dataset, table: Table, columns: EdgeColumns, options: Options) -> Dataset:
    # --split-column is about vertices unless the edges have such a column.
    split_columns = splits.split_columns(table, columns.others, options) if table.has_header else []
    others = [column for column in columns.others if column not in split_columns]
    has_splits = split_columns and options.wants_splits and options.edge_features
    if not options.edge_features and columns.others:
        _log.warning(
            "%s: the columns %s are not used", table.source, [table.names[c] for c in columns.others]
        )
    weight, kind = (None if c is None or _is_empty(table, c) else c for c in (columns.weight, columns.type))
    with _avoidable("--weight-column none"):
        weights = None if weight is None else read_weights(table, weight)
    with _avoidable("--type-column none"):
        types = None if kind is None else _types(table, kind)
    with _avoidable("--no-edge-features"):
        further = features.feature_columns(table, others if options.edge_features else [], options)
        row_splits = splits.read_splits(table, split_columns) if has_splits else None
    return replace(
        dataset,
        edge_weight=weights,
        edge_type=types,
        edge_features=Attributes(columns=further),
        edge_splits=splits.as_splits(table.source, row_splits),
        locate_edge=table.locate,
    )


@contextlib.contextmanager
def _avoidable(flag: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{error} ({flag} leaves the column out)") from None


def _is_empty(table: Table, column: int) -> bool:
    """NetworkX writes {} for an edge with no data."""
    return set(table.sample(column)) <= {"", "{}"} and set(table.texts(column).texts) <= {"", "{}"}


def _types(table: Table, column: int) -> Column:
    coded = table.texts(column)
    if "" in coded.texts:
        raise table.error(coded.first([not text for text in coded.texts])[0], "the edge has no type")
    coded = coded.merging_lookalikes().sorted().in_numeric_order()
    return Column(table.names[column] if table.has_header else "type", coded.codes, coded.texts)


def _with_claims(dataset: Dataset, source: Source, preamble: list[str], konect: str | None) -> Dataset:
    """Checks the count of edges in a comment, and adds the vertices with no edges that KONECT's declares."""
    sizes = next(filter(None, map((_KONECT_SIZES if konect else _SNAP_SIZES).fullmatch, preamble)), None)
    if sizes and dataset.num_edges < int(sizes[1]):
        problem = (
            f"{dataset.locate_edge(dataset.num_edges - 1)}: the file ends after {dataset.num_edges:,} edges, "
            f"but its comment {sizes[0]!r} promises more, so it may be truncated; "
            "if the rest was left out on purpose, delete that comment"
        )
        # Neither site publishes CSV, so one that ends with a whole line is someone's own extract.
        if source.suffix != ".csv" or source.read()[-1] not in b"\r\n":
            raise ValueError(problem)
        _log.warning("%s", problem)
    if not sizes or konect not in ("sym", "asym") or (count := int(sizes[2])) <= dataset.num_nodes:
        return dataset
    limits.check_graph(source, count)
    if not all(re.fullmatch("[1-9][0-9]{0,9}", text) and int(text) <= count for text in dataset.node_ids):
        return dataset
    positions = dataset.node_ids.astype(np.int64) - 1
    return replace(dataset, node_ids=counting(count, 1), edge_index=positions[dataset.edge_index])
