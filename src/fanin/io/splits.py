"""Which rows are for training, validation and testing. A row's split is held as its place in `SPLITS`."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from fanin.io import names
from fanin.io.dataset import MISSING, SPLITS, Splits, Target
from fanin.io.options import Options
from fanin.io.tables.numbers import MISSING_WORDS, whole_number
from fanin.io.tables.table import Table

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
    **dict.fromkeys((*map(names.simplified, MISSING_WORDS), "unlabeled", "unlabelled"), MISSING),
}
_FLAGS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "-", *MISSING_WORDS), False),
}
_log = logging.getLogger(__name__)


def split_in_name(name: str) -> int | None:
    """The split that a name such as "val_20.npy" speaks of."""
    found = {_SPLIT_OF_WORD.get(word, MISSING) for word in re.findall("[a-z]+", name.lower())} - {MISSING}
    return found.pop() if len(found) == 1 else None


def split_columns(table: Table, free: Sequence[int], options: Options) -> list[int]:
    """One column of the splits' names, or columns of flags such as `train_mask`, or none."""
    if options.split_column is not None and options.wants_splits:
        return [] if (column := table.named(options.split_column)) is None else [column]
    own = [column for column in free if names.simplified(table.names[column]) == "split"]
    worded = [column for column in free if _has_split_words(table, column)]
    masks = [
        c
        for c in free
        if re.fullmatch(r"(is)?(train|val|valid|test)(mask)?", names.simplified(table.names[c]))
    ]
    if len(found := own or worded) > 1:
        return [found[checked_index(table.source, len(found), options)]]
    return found or (masks if len(masks) > 1 else [])


def _has_split_words(table: Table, column: int) -> bool:
    found = _splits_among(table.sample(column))
    if None not in found and 0 not in found:  # in a sorted table, the training rows may come late
        found = _splits_among(table.texts(column).texts)
    if names.matches([table.names[column]], "split"):
        return bool(found & {0, 1, 2}) or found == {MISSING}
    return None not in found and 0 in found


def _splits_among(cells: Sequence[str]) -> set[int | None]:
    return {_SPLIT_OF_WORD.get(names.simplified(cell)) for cell in set(cells)}


def read_splits(table: Table, columns: Sequence[int]) -> np.ndarray:
    """Each row's split."""
    if len(columns) > 1:
        masks = {}
        for column in columns:
            coded = table.texts(column)
            is_set = [_FLAGS.get(text.lower(), _FLAGS.get(str(whole_number(text)))) for text in coded.texts]
            if None in is_set:
                row, _, text = coded.first([flag is None for flag in is_set])
                raise table.error(row, f"{table.names[column]} {text!r} is not 1, 0, true, false or empty")
            split = split_in_name(re.sub("^is|mask$", "", names.simplified(table.names[column])))
            masks[split or 0] = np.array(is_set, bool)[coded.codes]
        return of_members(table.source, len(coded.codes), masks)
    coded = table.texts(columns[0])
    splits = [_SPLIT_OF_WORD.get(names.simplified(text)) for text in coded.texts]
    if None in splits:
        row, _, text = coded.first([split is None for split in splits])
        raise table.error(row, f"split {text!r} is not train, val, test, none or empty")
    return np.array(splits, np.int64)[coded.codes]


def of_members(where: object, count: int, members: dict[int, np.ndarray]) -> np.ndarray:
    """Each row's split, from each split's mask or row numbers."""
    splits = np.full(count, MISSING)
    for split, rows in sorted(members.items()):
        if rows.dtype == bool and rows.shape != (count,):
            raise ValueError(f"{where}: the {SPLITS[split]} mask has the shape {rows.shape}, not ({count},)")
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count):
            raise ValueError(f"{where}: the {SPLITS[split]} split must list rows from 0 to {count - 1}")
        rows = rows.astype(np.int64).ravel()
        if (shared := rows[splits[rows] != MISSING]).size:
            raise ValueError(
                f"{where}: row {shared[0]} is in both {SPLITS[splits[shared[0]]]} and {SPLITS[split]}"
            )
        splits[rows] = split
    return splits


def one_mask(where: object, masks: np.ndarray, count: int, options: Options) -> np.ndarray:
    """The chosen one of several splits, which may lie along either axis."""
    if masks.ndim == 2:
        masks = masks if masks.shape[1] == count else masks.T
        masks = masks[checked_index(where, len(masks), options)]
    is_mask = (
        masks.shape == (count,) and masks.dtype.kind in "iuf" and count > 2 and np.isin(masks, (0, 1)).all()
    )
    return masks.astype(bool) if is_mask else masks


def checked_index(where: object, count: int, options: Options) -> int:
    if options.split_index >= count:
        raise ValueError(f"{where}: has the splits 0 to {count - 1}, and no split {options.split_index}")
    return options.split_index


def as_splits(where: object, splits: np.ndarray | None, target: Target | None = None) -> Splits:
    """The rows of each split that has some, less those with no label."""
    if splits is None:
        return {}
    is_known = np.ones(len(splits), bool) if target is None else target.is_known
    if left_out := np.count_nonzero((splits != MISSING) & ~is_known):
        rows = "graphs" if target and target.level == "graph" else "nodes"
        _log.warning(
            "%s: %d %s have a split but no label (empty or -1), and are left out", where, left_out, rows
        )
    found = {name: np.flatnonzero((splits == split) & is_known) for split, name in enumerate(SPLITS)}
    return {name: rows for name, rows in found.items() if rows.size}
