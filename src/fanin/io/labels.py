"""The table that gives nodes their class and their split."""

import logging
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fanin.io.table import Table, simplified, whole_number

UNLABELLED = -1
SPLITS = ("train", "val", "test")

_COLUMNS = {
    "node": ("id", "nodeid", "vertex", "vertexid"),
    "label": ("labels", "class", "category", "target", "y"),
    "split": ("set", "subset"),
}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?")
_NO_SPLIT = -1
_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
    **dict.fromkeys((*map(simplified, _MISSING), "unlabeled", "unlabelled"), _NO_SPLIT),
}
_log = logging.getLogger(__name__)


def read_labels(
    path: Path, num_nodes: int, parse_node: Callable[[str], int]
) -> tuple[np.ndarray, list[str], dict[str, np.ndarray]]:
    """Each node's class number, the classes' names, and the labelled nodes of each split in rising order.

    Rows are joined by node id. A node with no row, an empty label or the label -1 is in no split.
    """
    table = Table(path, _COLUMNS)
    nodes = table.integers("node", parse_node)
    row_classes, classes = _classes(table)
    row_splits = table.integers("split", _parse_split)

    y, split = np.full(num_nodes, UNLABELLED), np.full(num_nodes, _NO_SPLIT)
    first_rows = np.unique(nodes, return_index=True)[1]
    y[nodes[first_rows]], split[nodes[first_rows]] = row_classes[first_rows], row_splits[first_rows]
    conflicts = np.flatnonzero((y[nodes] != row_classes) | (split[nodes] != row_splits))
    if conflicts.size:
        raise table.error(conflicts[0], f"node {nodes[conflicts[0]]} has another label or split further up")

    splits = {name: np.flatnonzero((split == code) & (y != UNLABELLED)) for code, name in enumerate(SPLITS)}
    for name, members in splits.items():
        if not members.size:
            raise ValueError(
                f"{path}: no labelled node has the split {name!r}; train, val and test are needed"
            )
    if len(np.unique(y[splits["train"]])) < 2:
        raise ValueError(f"{path}: the training nodes are all of one class (the label -1 means unlabelled)")
    if left_out := np.count_nonzero((split != _NO_SPLIT) & (y == UNLABELLED)):
        _log.warning("%s: %d nodes have a split but no label (empty or -1), and are left out", path, left_out)
    return y, classes, splits


def _parse_split(text: str) -> int:
    if simplified(text) not in _SPLIT_OF_WORD:
        raise ValueError(f"{text!r} is not train, val, test, none or empty")
    return _SPLIT_OF_WORD[simplified(text)]


def _classes(table: Table) -> tuple[np.ndarray, list[str]]:
    """Each row's class number and the classes' names, which are sorted so that row order does not matter."""
    texts, codes = table.texts("label")
    keys = _class_keys(table, texts, codes)
    spellings: dict[int | str, set[str]] = {}
    for key, text in zip(keys, texts, strict=True):
        if key != UNLABELLED:
            spellings.setdefault(key, set()).add(text if isinstance(key, str) else str(key))
    for key, spelled in spellings.items():
        if len(spelled) > 1:
            _log.warning("%s: the labels %s count as one class", table.path, sorted(spelled))
        if key in _MISSING:
            _log.warning("%s: %r counts as a class; leave unknown labels empty", table.path, min(spelled))
    ordered = sorted(spellings, key=lambda key: (isinstance(key, str), key))
    number_of = {key: number for number, key in enumerate(ordered)}
    numbers = np.array([number_of.get(key, UNLABELLED) for key in keys], np.int64)
    return numbers[codes], [min(spellings[key]) for key in ordered]


def _class_keys(table: Table, texts: list[str], codes: np.ndarray) -> list[int | str]:
    """What identifies each text's class: its number, or its words without their letter case."""
    counts = np.bincount(codes, minlength=len(texts))
    keys: list[int | str] = []
    for text in texts:
        number = whole_number(text) if text else UNLABELLED
        keys.append(unicodedata.normalize("NFKC", text).casefold() if number is None else number)
    numbers = sum(counts[i] for i, key in enumerate(keys) if isinstance(key, int) and key != UNLABELLED)
    words = sum(counts[i] for i, key in enumerate(keys) if isinstance(key, str) and key not in _MISSING)
    numbered = numbers > words

    for code, key in enumerate(keys):
        if isinstance(key, int):
            continue
        if numbered and key in _MISSING:
            # Among names, "NA" and "none" may well be classes. Among numbers they are not.
            keys[code] = UNLABELLED
            continue
        # Numbered classes may have an "other" beside them, but a lone word or a stray sign is a slip.
        is_slip = numbered and (counts[code] == 1 or not any(map(str.isalpha, key)))
        if is_slip or _FRACTION.fullmatch(key):
            problem = f"label {texts[code]!r} is not a whole number; labels are class numbers or class names"
            raise table.error(int(np.argmax(codes == code)), problem)
    return keys
