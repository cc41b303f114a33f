"""What a user may say about their files where the files do not."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fanin.io.dataset import LabelKind

File: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Options:
    """The keywords of `read_dataset` and `fanin.read`.

    A file is looked for in the data's folder first. A column is given by its name in any letter case, or by
    its position from 1.
    """

    edges: File | None = None
    """The graph, in a folder or archive that holds several."""
    features: File | Sequence[File] = ()
    """Files of vertex features. With relations, each is "TYPE=FILE"."""
    labels: File | None = None
    """The file of labels. With relations, it is "TYPE=FILE"."""
    splits: File | Sequence[File] = ()
    """A table of ids and their splits, or three files that list the train, val and test vertices."""
    relations: Mapping[tuple[str, str, str], File] | Sequence[str] = ()
    """A file for each (source type, name, destination type), or texts "SOURCE:NAME:DESTINATION=FILE"."""

    source_column: str | None = None
    target_column: str | None = None
    weight_column: str | None = None
    """The column of edge weights, or "none"."""
    type_column: str | None = None
    """The column of edge types, or "none"."""
    id_column: str | None = None
    label_column: str | Sequence[str] = ()
    """One column or several, or "none" to read no labels: every column of a vertex table is then a feature."""
    split_column: str | None = None
    """The column that says train, val or test, or "none"."""
    categorical: str | Sequence[str] = ()
    """Feature columns whose numbers are names, such as postcodes. One that is absent is passed over."""
    ignore: str | Sequence[str] = ()
    """Columns that are not features. One that is absent is passed over."""

    label_kind: LabelKind | None = None
    split_index: int = 0
    """Which split to take, from 0, where the files hold several."""
    format: str | None = None
    """The format of the graph's file, where its name and first lines mislead."""
    separator: str | None = None
    decimal: str | None = None
    """The decimal mark, "." or ","."""
    header: bool | None = None
    """Whether the edge list starts with a header."""
    encoding: str = "utf-8"
