"""Heterogeneous graphs: one list of edges for each relation, and a set of ids for each vertex type."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fanin.io import features, splits
from fanin.io.combining import concatenated
from fanin.io.dataset import MISSING, Attributes, Column, Dataset, NodeType, Target
from fanin.io.formats.strays import check_spellings
from fanin.io.ids import joined_ids
from fanin.io.joining import Joined, VertexSources, join
from fanin.io.options import File, Options
from fanin.io.sources import Source
from fanin.io.tables.coded import Coded, as_objects
from fanin.io.vertices import Vertices

Name = tuple[str, str, str]


@dataclass(frozen=True)
class Relation:
    name: Name
    edges: Dataset
    sizes: tuple[int, int] | None = None
    """The numbers of sources and destinations, if the file fixes them."""

    def side(self, side: int) -> Coded:
        """The ids at one end. Where the file declares its vertices, that includes those with no edges."""
        ids, codes = self.edges.node_ids, self.edges.edge_index[side]
        if self.sizes:
            return Coded(ids[: self.sizes[side]].tolist(), codes)
        used, codes = np.unique(codes, return_inverse=True)
        return Coded(ids[used].tolist(), codes)


def relation_files(options: Options) -> dict[Name, File]:
    given = options.relations
    if isinstance(given, Mapping):
        if bad := [name for name in given if not isinstance(name, tuple) or len(name) != 3]:
            raise ValueError(f"a relation is named by (source type, name, destination type), not {bad[0]!r}")
        return dict(given)
    files: dict[Name, File] = {}
    for text in given:
        if not (match := re.fullmatch(r"([^:=,]+)[:,]([^:=,]+)[:,]([^:=,]+)=(.+)", text)):
            raise ValueError(f"a relation is TYPE:NAME:TYPE=FILE, as in paper:by:author=pa.txt, not {text!r}")
        if (name := (match[1].strip(), match[2].strip(), match[3].strip())) in files:
            raise ValueError(f"the relation {':'.join(name)} is given twice")
        files[name] = match[4].strip()
    return files


def typed_sources(
    types: Sequence[str], options: Options, find: Callable[[File], Source]
) -> dict[str, VertexSources]:
    """Splits go with the type that has labels."""
    found = {name: VertexSources() for name in types}

    def typed(given: File) -> tuple[VertexSources, Source]:
        name, _, file = str(given).partition("=")
        if name.strip() in found and file:
            return found[name.strip()], find(file.strip())
        if len(types) == 1:
            return found[types[0]], find(given)
        raise ValueError(
            f"say which vertices {str(given)!r} is about, as TYPE=FILE; the types are {', '.join(types)}"
        )

    for given in options.features:
        sources, source = typed(given)
        sources.features.append(source)
    if options.labels is not None:
        sources, sources.labels = typed(options.labels)
        sources.splits = [find(str(file).rpartition("=")[2]) for file in options.splits]
    else:
        for given in options.splits:
            sources, source = typed(given)
            sources.splits.append(source)
    return found


def heterogeneous(relations: Sequence[Relation], options: Options, find: Callable[[File], Source]) -> Dataset:
    type_names = list(dict.fromkeys(relation.name[end] for relation in relations for end in (0, 2)))
    ends = [np.empty_like(relation.edges.edge_index) for relation in relations]
    parts: dict[str, tuple[Vertices, Joined]] = {}
    start, types = 0, []
    for name, sources in typed_sources(type_names, options, find).items():
        sides = [(i, side) for i, r in enumerate(relations) for side in (0, 1) if r.name[2 * side] == name]
        coded = joined_ids([relations[i].side(side) for i, side in sides])
        lengths = np.cumsum([relations[i].edges.num_edges for i, _ in sides])
        own_codes = np.split(coded.codes, lengths[:-1])
        ids, locate = as_objects(coded.texts), partial(_locate, relations, sides, own_codes)
        vertices = Vertices(ids, None, locate)
        is_labelled = sources.labels or (
            options.labels is None and not any(j.target for _, j in parts.values())
        )
        own_options = options if is_labelled else options.without_labels()
        parts[name] = vertices, join(vertices, sources, own_options)
        if not vertices.closed_by and options.header is None:
            check_spellings(ids, locate)
        for (i, side), codes in zip(sides, own_codes, strict=True):
            ends[i][side] = start + (codes if vertices.moved is None else vertices.moved[codes])
        types.append(NodeType(name, start, start + len(vertices), parts[name][1].features))
        start += len(vertices)

    counts = [relation.edges.num_edges for relation in relations]
    edges = [replace(relation.edges, edge_type=None) for relation in relations]
    dataset = concatenated(
        edges, np.concatenate([v.ids for v, _ in parts.values()]), np.concatenate(ends, axis=1)
    )
    detected = {
        f"{key} of {name}": text for name, (_, own) in parts.items() for key, text in own.detected.items()
    }
    dataset = replace(
        dataset,
        edge_type=Column(
            "relation", np.arange(len(counts)).repeat(counts), [":".join(r.name) for r in relations]
        ),
        node_features=features.side_by_side([_among_all(kind, start) for kind in types if kind.features]),
        node_types=tuple(types),
        relations=tuple(relation.name for relation in relations),
        detected={":".join(r.name): r.edges.detected.get("format", "") for r in relations} | detected,
    )
    for kind, (_, own) in zip(types, parts.values(), strict=True):
        if own.target:
            target, row_splits = _target_among_all(kind, start, own.target, own.splits)
            return replace(dataset, target=target, splits=splits.as_splits(kind.name, row_splits, target))
    return dataset


def _locate(
    relations: Sequence[Relation], sides: list[tuple[int, int]], codes: list[np.ndarray], vertex: int
) -> str:
    for (index, side), own in zip(sides, codes, strict=True):
        if (own == vertex).any():
            relation = relations[index]
            return f"{relation.edges.locate_edge(int(np.argmax(own == vertex)))}: {relation.name[2 * side]}"
    return "the vertex"


def _among_all(kind: NodeType, count: int) -> Attributes:
    rows = np.full(count, -1)
    rows[kind.start : kind.stop] = np.arange(kind.stop - kind.start)
    spread = features.taken(kind.features, rows)
    return Attributes(spread.matrix, tuple(replace(c, name=f"{kind.name}: {c.name}") for c in spread.columns))


def _target_among_all(
    kind: NodeType, count: int, target: Target, row_splits: np.ndarray | None
) -> tuple[Target, np.ndarray | None]:
    def padded(values: np.ndarray) -> np.ndarray:
        widths = [(kind.start, count - kind.stop), (0, 0)][: values.ndim]
        return np.pad(values, widths, constant_values=np.nan if values.dtype.kind == "f" else MISSING)

    return replace(target, values=padded(target.values)), None if row_splits is None else padded(row_splits)
