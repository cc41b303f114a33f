"""Turning a table's columns into numbers, by what the training rows hold."""

import logging
import re
from collections import Counter
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.sparse

from fanin.io.dataset import Column, Matrix
from fanin.io.ids import in_digits
from fanin.io.names import folded

MOST_DEVIATIONS = 5
_MOST_TERMS = 5000
_ALWAYS_CATEGORIES = 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Numbers:
    """Standard scores. A missing value is the mean, and is flagged if a training row had one."""

    name: str
    mean: float
    scale: float
    flags_missing: bool

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def encode(self, column: Column) -> Matrix:
        values = _numbers(column)
        # A few training rows can understate a column's spread, and an outlier would swamp its neighbours.
        scores = np.nan_to_num((values - self.mean) * self.scale).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        return np.stack([scores, np.isnan(values)][: self.width], axis=1).astype(np.float32)


@dataclass(frozen=True)
class Terms:
    """A flag for each known category or, in free text, word. What is missing or unknown sets none."""

    name: str
    terms: list[str]
    by_words: bool

    @property
    def width(self) -> int:
        return len(self.terms)

    def encode(self, column: Column) -> Matrix:
        texts, codes = _texts(column)
        terms = self.terms
        if not self.by_words and (known := in_digits(terms)) and (given := in_digits(texts)):
            terms, texts = known, given  # a postcode 1300 may be 1300.0 in another file
        place = {term: position for position, term in enumerate(terms)}
        found = [
            sorted(place[term] for term in _terms(text, self.by_words) if term in place) for text in texts
        ]
        if (codes >= 0).any() and not any(found):
            problem = "%r is taken as missing: training saw values such as %r, and none such as %r"
            _log.warning(problem, self.name, self.terms[0], texts[codes.max()])
        lengths = np.array([*map(len, found), 0])  # the last row is for the code -1
        positions = np.array([position for row in found for position in row], np.int64)
        values = (np.repeat(lengths, lengths) ** -0.5).astype(np.float32)
        offsets = np.append(0, lengths.cumsum())
        return scipy.sparse.csr_array((values, positions, offsets), (len(lengths), self.width))[codes]


ColumnEncoding: TypeAlias = Numbers | Terms


def fit_column(column: Column, rows: np.ndarray) -> ColumnEncoding | None:
    """None for a column from which these rows can teach nothing."""
    sample = column.values[rows]
    if column.categories is None:
        known = sample[~np.isnan(sample)]
        varies, has_gaps = bool(len(known) and np.ptp(known) > 0), 0 < len(known) < len(sample)
        if not varies and not has_gaps:
            return None
        return Numbers(column.name, float(known.mean()), float(1 / known.std()) if varies else 0.0, has_gaps)
    codes, counts = np.unique(sample[sample >= 0], return_counts=True)
    # Names and descriptions hardly repeat, but their words do.
    by_words = len(codes) > max(_ALWAYS_CATEGORIES, int(counts.sum()) / 2)
    seen: Counter[str] = Counter()
    for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
        seen.update(dict.fromkeys(_terms(column.categories[code], by_words), count))
    fewest = 2 if len(seen) > _ALWAYS_CATEGORIES else 1
    commonest = sorted(seen, key=lambda term: (-seen[term], term))[:_MOST_TERMS]
    terms = sorted(term for term in commonest if fewest <= seen[term] < len(sample))
    return Terms(column.name, terms, by_words) if terms else None


def _terms(text: str, by_words: bool) -> set[str]:
    plain = folded(text)
    return set(re.findall(r"\w+", plain)) if by_words else {" ".join(plain.split())}


def _texts(column: Column) -> tuple[list[str], np.ndarray]:
    """In other files than those trained on, a column of text may happen to be empty, or hold only numbers."""
    if column.categories is not None:
        return column.categories, column.values
    numbers, codes = np.unique(column.values, return_inverse=True)
    return [f"{number:.15g}" for number in numbers], np.where(np.isnan(column.values), -1, codes)


def _numbers(column: Column) -> np.ndarray:
    if column.categories is None:
        return column.values
    try:
        return np.array([*map(float, column.categories), np.nan])[column.values]
    except ValueError as error:
        raise ValueError(f"the column {column.name!r} held numbers in training, but {error}") from None
