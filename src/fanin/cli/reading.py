"""The options that say how to read a user's files, which every command shares."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fanin.io import Dataset

_ONCE: dict[str, Any] = {}
_REPEATED = {"action": "append"}
# Each option's keyword in `read_dataset`, and its flag, placeholder, meaning and further arguments.
_OPTIONS: dict[str, tuple[str, str | None, str, dict[str, Any]]] = {
    "edges": ("--edges", "FILE", "the graph, in a folder that holds several", _ONCE),
    "features": (
        "--features",
        "FILE",
        "vertex features: a table, .npy, .npz or .json (repeatable)",
        _REPEATED,
    ),
    "labels": ("--labels", "FILE", "labels: a table with a column of ids, or .npy", _ONCE),
    "splits": ("--splits", "FILE", "a table of splits; or, given thrice, train, val and test ids", _REPEATED),
    "relations": (
        "--relation",
        "TYPE:NAME:TYPE=FILE",
        "one relation of a heterogeneous graph (repeatable); --features and --labels then take TYPE=FILE",
        _REPEATED,
    ),
    "source_column": ("--source-column", "NAME", "where edges start: a name, or a position from 1", _ONCE),
    "target_column": ("--target-column", "NAME", "where edges end", _ONCE),
    "weight_column": ("--weight-column", "NAME", "edge weights, or 'none'", _ONCE),
    "type_column": ("--type-column", "NAME", "edge types, or 'none'", _ONCE),
    "id_column": ("--id-column", "NAME", "the ids in a table of vertices", _ONCE),
    "label_column": ("--label-column", "NAME", "what to predict (repeatable), or 'none'", _REPEATED),
    "split_column": ("--split-column", "NAME", "train, val or test for each row, or 'none'", _ONCE),
    "categorical": ("--categorical", "NAME", "a column whose numbers are names (repeatable)", _REPEATED),
    "ignore": ("--ignore", "NAME", "a column that is not a feature (repeatable)", _REPEATED),
    "edge_features": (
        "--no-edge-features",
        None,
        "leave out an edge list's further columns",
        {"action": "store_false", "default": None},
    ),
    "label_kind": ("--label-kind", "KIND", "classes, multilabel or real", {"type": str.lower}),
    "split_index": ("--split-index", "N", "which of several given splits to take, from 0", {"type": int}),
    "format": ("--format", "NAME", "table, triples, mtx, metis or pace", {"type": str.lower}),
    "separator": ("--separator", "CHAR", "between cells: a character, 'tab' or 'space'", _ONCE),
    "decimal": ("--decimal", "CHAR", "the decimal mark: . or ,", _ONCE),
    "header": ("--header", None, "whether the edge list has one", {"action": argparse.BooleanOptionalAction}),
    "encoding": ("--encoding", "NAME", "of text files, such as cp1252 or utf-16 (default: utf-8)", _ONCE),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags. The command adds the positional argument `data` itself."""
    group = parser.add_argument_group("reading the data (needed only where the files leave it open)")
    for name, (flag, placeholder, meaning, further) in _OPTIONS.items():
        shown: dict[str, Any] = {"metavar": placeholder} if placeholder else {}
        group.add_argument(flag, dest=f"read_{name}", help=meaning, **shown, **further)


def options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as keywords of `read_dataset`. JSON can hold them."""
    return {name: value for name in _OPTIONS if (value := getattr(arguments, f"read_{name}")) is not None}


def read(arguments: argparse.Namespace, **defaults: Any) -> Dataset:
    """Read `arguments.data`. The flags win over `defaults`, which are keywords of `read_dataset`."""
    from fanin.io import read_dataset

    return read_dataset(arguments.data, **(defaults | options(arguments)))
