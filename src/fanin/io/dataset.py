"""What every reader gives: a graph with what is known about its vertices and edges, in NumPy and SciPy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
import scipy.sparse

Matrix: TypeAlias = np.ndarray | scipy.sparse.csr_array
LabelKind: TypeAlias = Literal["classes", "multilabel", "real"]
Splits: TypeAlias = dict[str, np.ndarray]
"""The rising positions in each of "train", "val" and "test" that the files fill. They do not overlap."""

MISSING = -1
SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Column:
    """A column of a table, neither scaled nor filled in."""

    name: str
    values: np.ndarray
    """Float64 with NaN where missing; or, with `categories`, int64 indices into them with -1."""
    categories: list[str] | None = None
    """The distinct texts, sorted. Another file's indices differ, so columns are matched by these."""


@dataclass(frozen=True)
class Attributes:
    """The features of vertices or of edges: a matrix, columns, both or neither. False if neither."""

    matrix: Matrix | None = None
    """Finite float32, from a file that names no columns. A row that the file lacks is zero."""
    columns: tuple[Column, ...] = ()
    """Columns with distinct names. Formats without a header name them by position, as in "feature 0"."""
    is_open_ended: bool = False
    """Whether the matrix is only as wide as its last non-zero column, so that other files may differ."""

    def __bool__(self) -> bool:
        return self.matrix is not None or bool(self.columns)


@dataclass(frozen=True)
class Target:
    """What is to be predicted, with a row for each vertex or for each graph.

    | `kind` | `values` | `names` |
    |---|---|---|
    | classes | int64 (rows,): an index into `names`, or -1 | the classes |
    | multilabel | float32 (rows, labels): 0, 1 or NaN | the labels |
    | real | float64 (rows, outputs), NaN where missing | the outputs |
    """

    kind: LabelKind
    values: np.ndarray
    names: list[str]
    level: Literal["node", "graph"] = "node"
    columns: tuple[str, ...] = ()
    """The table columns that it came from, if they have names."""

    @property
    def is_known(self) -> np.ndarray:
        """Whether each row has a label, or at least one of its values."""
        return self.values != MISSING if self.kind == "classes" else ~np.isnan(self.values).all(axis=1)


@dataclass(frozen=True)
class NodeType:
    """The vertices `start` to `stop` - 1 of a heterogeneous graph, and the features of just those."""

    name: str
    start: int
    stop: int
    features: Attributes = Attributes()


def _by_position(edge: int) -> str:
    return f"edge {edge}"


@dataclass(frozen=True)
class Dataset:
    """A graph, or a collection of graphs side by side. Vertices are numbered from 0."""

    node_ids: np.ndarray
    """Each vertex's id as the files spell it: an object array of `str`, distinct within a vertex type."""
    edge_index: np.ndarray
    """Int64 (2, edges): sources, then destinations, as listed, with repeats and loops."""
    is_undirected: bool = False
    """Whether the file declares itself undirected. `edge_index` then has both directions, and loops once."""
    edge_weight: np.ndarray | None = None
    """Finite float32 (edges,)."""
    edge_type: Column | None = None
    """Each edge's relation. It has categories, and none is missing."""
    edge_features: Attributes = Attributes()
    edge_splits: Splits = field(default_factory=dict)
    """Positions of edges, where the files divide them."""
    locate_edge: Callable[[int], str] = field(default=_by_position, repr=False, compare=False)
    """Where an edge is listed, as in "data/edges.csv, line 7". It may read the file again."""

    node_features: Attributes = Attributes()
    """With vertex types, every type's features side by side, zero or missing for the other types."""
    target: Target | None = None
    splits: Splits = field(default_factory=dict)
    """Positions of rows of `target` that have a label. Empty if the files give no split."""

    node_graph: np.ndarray | None = None
    """In a collection, each vertex's graph: int64, never falling. No edge joins two graphs."""
    graph_ids: np.ndarray | None = None
    """In a collection, each graph's id: an object array of `str`."""

    node_types: tuple[NodeType, ...] = ()
    """Empty unless the graph was given as one file for each relation."""
    relations: tuple[tuple[str, str, str], ...] = ()
    """With vertex types, (source type, name, destination type) for each category of `edge_type`."""

    detected: dict[str, str] = field(default_factory=dict)
    """What was found and decided, in words, under keys such as "format", "edges", "features" and "labels"."""

    @property
    def num_nodes(self) -> int:
        return len(self.node_ids)

    @property
    def num_edges(self) -> int:
        return self.edge_index.shape[1]

    @property
    def num_graphs(self) -> int:
        return 1 if self.graph_ids is None else len(self.graph_ids)
