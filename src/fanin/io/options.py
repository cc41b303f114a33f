"""What a user may say about their files where the files do not."""

import codecs
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, get_args

from fanin.io.dataset import LabelKind

File: TypeAlias = str | os.PathLike[str]

FORMATS = ("table", "triples", "mtx", "metis", "pace")
_SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class Options:
    """The keywords of `read_dataset` and `fanin.read`.

    A file is looked for in the data's folder first. A column is given by its name in any letter case, or by
    its position from 1. Where several are allowed, one may be given without a list.
    """

    edges: File | None = None
    """The graph, in a folder or archive that holds several."""
    features: Sequence[File] = ()
    """Files of vertex features. With relations, each is "TYPE=FILE"."""
    labels: File | None = None
    """The file of labels. With relations, it is "TYPE=FILE"."""
    splits: Sequence[File] = ()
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
    label_column: Sequence[str] = ()
    """One column or several; or "none", which makes every column of a table of vertices a feature."""
    split_column: str | None = None
    """The column that says train, val or test, or "none"."""
    categorical: Sequence[str] = ()
    """Feature columns whose numbers are names, such as postcodes."""
    ignore: Sequence[str] = ()
    """Columns that are not features. Here and above, an absent one is an error if labels are wanted."""
    edge_features: bool = True
    """Whether an edge list's further columns are read."""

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

    def __post_init__(self) -> None:
        def assign(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        for name in ("features", "splits", "relations", "label_column", "categorical", "ignore"):
            value = getattr(self, name)
            if value is None or isinstance(value, str | int | os.PathLike):
                assign(name, () if value is None else (value,))
        for name in ("label_column", "categorical", "ignore"):
            assign(name, tuple(map(str, getattr(self, name))))
        for role in ("source", "target", "weight", "type", "id", "split"):
            if (value := getattr(self, f"{role}_column")) is not None:
                assign(f"{role}_column", str(value))
        for name, known in (
            ("label_kind", get_args(LabelKind)),
            ("format", FORMATS),
            ("decimal", (".", ",")),
        ):
            if getattr(self, name) not in (None, *known):
                choices = ", ".join(map(repr, known))
                raise ValueError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        if self.separator is not None:
            assign("separator", _SEPARATOR_WORDS.get(self.separator.lower(), self.separator))
            if len(self.separator) != 1 or self.separator in '"\r\n':
                raise ValueError(
                    f"the separator must be one character, 'tab' or 'space', not {self.separator!r}"
                )
        if self.split_index < 0:
            raise ValueError(f"split_index counts from 0, and cannot be {self.split_index}")
        try:
            name = codecs.lookup(self.encoding).name
            "".encode(name)
        except LookupError:
            raise ValueError(f"there is no text encoding named {self.encoding!r}") from None
        assign("encoding", "utf-8" if name == "utf-8-sig" else self.encoding)

    @cached_property
    def _found(self) -> set[str]:
        return set()

    def without_labels(self) -> "Options":
        """For some of the tables. The columns found in them count here too."""
        options = replace(self, label_column=("none",))
        vars(options)["_found"] = self._found
        return options

    def note_columns(self, has_column: Callable[[str], bool]) -> None:
        """Every table calls this, so that `check_columns` knows which names none of them has."""
        self._found.update(filter(has_column, (*self.ignore, *self.categorical)))

    def check_columns(self) -> None:
        """A mistyped name would leave a column among the features that may give the labels away."""
        for flag in ("ignore", "categorical") if self.wants_labels else ():
            if absent := [name for name in getattr(self, flag) if name not in self._found]:
                advice = "; repeat the flag for each column" * ("," in absent[0])
                raise ValueError(f"--{flag}: no table has a column named {absent[0]!r}{advice}")

    @property
    def wants_labels(self) -> bool:
        return [name.lower() for name in self.label_column] != ["none"]

    @property
    def wants_splits(self) -> bool:
        return (self.split_column or "").lower() != "none"
