"""Joining files of features, labels and splits to a set of vertices."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from fanin.io import arrays, features, labels, leaks, names, splits
from fanin.io.dataset import MISSING, Attributes, Target
from fanin.io.ids import why_unusable
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.split_files import read_split_files, table_splits
from fanin.io.tables.numbers import is_rounded
from fanin.io.vertex_files import VertexFile, open_features, open_labels
from fanin.io.vertices import Vertices

_TOTALS = ("total", "totals", "grandtotal")
_log = logging.getLogger(__name__)


@dataclass
class VertexSources:
    features: list[Source] = field(default_factory=list)
    """These may add vertices that have no edges. A table among them may hold the labels too."""
    labels: Source | None = None
    splits: list[Source] = field(default_factory=list)


@dataclass
class Joined:
    features: Attributes = field(default_factory=Attributes)
    target: Target | None = None
    splits: np.ndarray | None = None
    """Each vertex's."""
    detected: dict[str, str] = field(default_factory=dict)


def join(vertices: Vertices, sources: VertexSources, options: Options) -> Joined:
    """This may add to `vertices`, and reorder them."""
    described, labelled = _open(vertices, sources, options)
    files = [*described, *([labelled] if labelled and labelled not in described else [])]
    joined = Joined()
    split_file, split_columns = None, []
    for file in files:
        if file.table and (columns := file.take(splits.split_columns(file.table, file.free, options))):
            split_file, split_columns = file, columns

    label_file, columns = (
        _find_labels(described, labelled, options, joined) if options.wants_labels else (None, [])
    )
    if label_file and label_file.table:
        target = labels.read_target(label_file.table, label_file.take(columns), options.label_kind)
        joined.target = _placed(target, label_file, vertices, options)
        joined.detected["labels"] = f"{label_file.source.file_name}, joined by {label_file.key}"

    if sources.splits:
        joined.splits = read_split_files(sources.splits, vertices, options)
        joined.detected["splits"] = ", ".join(source.file_name for source in sources.splits)
    elif split_file and options.wants_splits:
        joined.splits = table_splits(split_file, split_columns, vertices)
        joined.detected["splits"] = split_file.source.file_name

    # A table of labels gives features too, unless there are other files for those.
    if labelled and not any(file.matrix or file.free for file in described if file is not labelled):
        described = files
    elif labelled and labelled not in described and labelled.table and labelled.free and options.wants_labels:
        unused = ", ".join(repr(labelled.table.names[column]) for column in labelled.free[:8])
        joined.detected["unused columns"] = f"{unused} of {labelled.source.file_name}; --features takes them"
    _join_features(joined, described, [labelled, label_file], vertices, options)
    if joined.target:
        joined.features, copies = leaks.without_restatements(joined.features, joined.target)
        if copies:
            joined.detected["left out"] = f"{', '.join(map(repr, copies))}, for restating the labels"
    return joined


def _open(
    vertices: Vertices, sources: VertexSources, options: Options
) -> tuple[list[VertexFile], VertexFile | None]:
    """Opens the files, and lets them settle which vertices there are."""
    matrices = [open_features(s, vertices, options) for s in sources.features if s.suffix in arrays.SUFFIXES]
    keyed = [open_features(s, vertices, options) for s in sources.features if s.suffix not in arrays.SUFFIXES]
    for file in keyed:
        file.ids = file.ids and vertices.reconciled(file.ids)
    first = next((file.ids for file in keyed if file.table and file.ids), None)
    is_a_list = first is not None and len(first.texts) == len(first.codes)
    listed = [first.texts[code] for code in first.codes] if first and is_a_list else None
    for file in (*matrices, *keyed):
        if file.ids is None:
            vertices.number_by_rows(file.source, file.count, listed)
    labelled = next((file for file in keyed if str(file.source) == str(sources.labels)), None)
    is_array = sources.labels is not None and sources.labels.suffix in arrays.SUFFIXES
    if sources.labels and is_array:
        labelled = open_labels(sources.labels, vertices, options)
        vertices.number_by_rows(labelled.source, labelled.count, listed)
    for file in keyed:
        _add_vertices(file, vertices)
    if sources.labels and labelled is None:
        labelled = open_labels(sources.labels, vertices, options)
        if labelled.ids is None:
            vertices.number_by_rows(labelled.source, labelled.count)
        else:
            labelled.ids = vertices.reconciled(labelled.ids)
    if labelled and labelled.table and not options.wants_labels and not labelled.table.has_header:
        may_hold_features = not is_array and len(labelled.free) > 1
        labelled = labelled if may_hold_features else None
    return [*matrices, *keyed], labelled


def _add_vertices(file: VertexFile, vertices: Vertices) -> None:
    """Those that only this file has, unless they look like a mistake."""
    if file.ids is None or vertices.closed_by:
        return
    found = vertices.find(file.ids.texts)
    new = [text for text, position in zip(file.ids.texts, found.tolist(), strict=True) if position < 0]
    is_listed = np.zeros(len(vertices) + 1, bool)
    is_listed[found] = True
    # A new id that is a near copy of one that the file lacks is a misspelling, not a vertex.
    for text in new if not is_listed[:-1].all() else ():
        similar = vertices.similar(text)
        if is_rounded(text) or (similar is not None and not is_listed[vertices.find([similar])[0]]):
            problem = vertices.why_unknown(text)
        elif len(new) == len(found):
            strangers = f"none of its ids is a vertex of the graph, whose first is {vertices.ids[0]!r}"
            problem = why_unusable(text) or strangers
        else:
            continue
        row = file.ids.first([other == text for other in file.ids.texts])[0]
        raise ValueError(f"{file.locate(row)}: {problem}")
    if (last := file.ids.texts[file.ids.codes[-1]]) in new and names.simplified(last) in _TOTALS:
        raise ValueError(f"{file.locate(file.count - 1)}: {last!r} looks like a row of totals; remove it")
    if new:
        vertices.add(new)


def _find_labels(
    described: list[VertexFile], labelled: VertexFile | None, options: Options, joined: Joined
) -> tuple[VertexFile | None, list[int]]:
    tables = [(file, file.table) for file in (labelled, *described) if file and file.table]
    if options.label_column and tables:
        having = [pair for pair in tables if pair[1].named(options.label_column[0]) is not None]
        file, table = (having or tables)[0]
        return file, labels.label_columns(table, file.free, options, is_sure=True)
    for file, table in tables:
        is_sure = file is labelled
        if columns := labels.label_columns(table, file.free, options, is_sure):
            return file, columns
        if is_sure and file.free:
            raise ValueError(
                f"{file.source}: cannot tell which column holds the labels; {table.listing()}. "
                f"Name it with --label-column"
            )
    if any(file.free and table.has_header for file, table in tables):
        joined.detected["labels"] = "no column has a usual name for them; --label-column names one"
    return None, []


def _placed(target: Target, file: VertexFile, vertices: Vertices, options: Options) -> Target:
    """From a row for each of the file's to a row for each vertex."""
    if options.label_kind == "multilabel":
        values = np.full((len(vertices), len(target.names)), np.nan, np.float32)
        np.fmax.at(values, file.vertices(vertices), target.values)
        return replace(target, values=values)
    what = "another label or split (for several labels a vertex, pass --label-kind multilabel)"
    rows = file.rows(vertices, what, target.values)
    values = target.values[rows]
    values[rows < 0] = MISSING if target.kind == "classes" else np.nan
    return replace(target, values=values)


def _join_features(
    joined: Joined,
    files: list[VertexFile],
    may_be_partial: list[VertexFile | None],
    vertices: Vertices,
    options: Options,
) -> None:
    # A copy of the labels among the features would give the answer away.
    taken = {names.simplified(name) for name in (joined.target.columns if joined.target else ())}
    answers = taken | ({"label", "labels"} if joined.target else set())
    parts, notes = [], []
    seen: set[str] = set()
    for file in files:
        own = file.matrix
        if table := file.table:
            free = [column for column in file.free if names.simplified(table.names[column]) not in answers]
            own = Attributes(columns=features.feature_columns(table, free, options))
        if not own:
            file.vertices(vertices)
            continue
        rows = file.rows(vertices, "other features", *(column.values for column in own.columns))
        stem = file.source.name.partition(".")[0]
        columns = [replace(c, name=f"{c.name} ({stem})") if c.name in seen else c for c in own.columns]
        seen.update(column.name for column in columns)
        parts.append(features.taken(replace(own, columns=tuple(columns)), rows))
        absent = np.count_nonzero(rows < 0)
        notes.append(
            f"{file.source.file_name}, joined by {file.key}"
            + f" ({absent:,} vertices have no row)" * bool(absent)
        )
        if absent and file.ids is not None and file not in may_be_partial:
            example = vertices.ids[np.argmax(rows < 0)]
            _log.warning(
                "%s: %d vertices, such as %r, have no row and so no features", file.source, absent, example
            )
    if parts:
        joined.features, joined.detected["features"] = features.side_by_side(parts), "; ".join(notes)
