"""Columns that restate the labels, as `team_code` does `team`. As features they would give answers away."""

import logging
import re
from dataclasses import replace

import numpy as np

from fanin.io import names
from fanin.io.dataset import MISSING, Attributes, Column, Target

_LABEL_WORDS = {"label", "labels", "class", "target"}
_FEWEST_ROWS, _FEWEST_ROWS_FOR_A_WARNING, _SAMPLE_ROWS = 6, 20, 1000
_log = logging.getLogger(__name__)


def without_restatements(features: Attributes, target: Target) -> tuple[Attributes, list[str]]:
    """The other features, and the names of those left out.

    A true measurement may follow the labels exactly too. So a column goes only if it is also named after
    them, or is empty just where they are.
    """
    is_known, is_real = target.is_known, target.kind == "real"
    rows = np.flatnonzero(is_known)
    outputs = target.values.reshape(len(is_known), -1).T
    words = _LABEL_WORDS.union(*map(_words, target.columns))
    words |= {word for name in target.names for word in _words(name) if len(word) > 2}
    sample = rows[:: len(rows) // _SAMPLE_ROWS + 1]
    may_warn = len(outputs) == 1 and len(rows) >= _FEWEST_ROWS_FOR_A_WARNING

    def follows(column: Column, rows: np.ndarray) -> bool:
        rows = rows[_is_filled(column)[rows]]
        return any(_are_tied(column, rows, labels, is_real) for labels in outputs)

    left_out = []
    for column in features.columns:
        has_their_gaps = not is_known.all() and np.array_equal(_is_filled(column), is_known)
        if (has_their_gaps or words & _words(column.name)) and follows(column, rows):
            left_out.append(column.name)
        elif may_warn and follows(column, sample) and follows(column, rows):
            _log.warning(
                "the feature %r follows the labels exactly; if it was made from them, pass --ignore %r",
                column.name,
                column.name,
            )
    kept = tuple(column for column in features.columns if column.name not in left_out)
    return replace(features, columns=kept), left_out


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", names.folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))))


def _is_filled(column: Column) -> np.ndarray:
    return ~np.isnan(column.values) if column.categories is None else column.values != MISSING


def _are_tied(column: Column, rows: np.ndarray, labels: np.ndarray, is_real: bool) -> bool:
    """Whether one settles the other. Values that hardly repeat can do so only by their order."""
    rows = rows[~np.isnan(labels[rows])]
    own, theirs = (np.unique(values[rows], return_inverse=True)[1] for values in (column.values, labels))
    if len(rows) < _FEWEST_ROWS or not own.any() or not theirs.any():
        return False
    if is_real:
        steps = np.diff(own[np.argsort(theirs)])
        if column.categories is None:
            return bool(steps.min() >= 0 or steps.max() <= 0)
        return bool(np.count_nonzero(steps) == own.max() < len(rows) / 2)
    pairs = len(np.unique(own * len(rows) + theirs))
    return pairs in (own.max() + 1, theirs.max() + 1) and 2 * pairs <= len(rows)
