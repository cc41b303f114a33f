"""Columns of text, held as their distinct texts and each cell's index into them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\x1a"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


@dataclass(frozen=True)
class Coded:
    texts: list[str]
    codes: np.ndarray
    """Int64 (columns, rows), or (rows,) for one column."""
    is_numeric: bool = False
    """Whether the texts are known to be plain integers, in numeric order."""

    @staticmethod
    def of(cells: Sequence[str], columns: int = 1) -> "Coded":
        """From cells given row by row. The texts are in order of first appearance."""
        code_of = {text: code for code, text in enumerate(dict.fromkeys(cells))}
        codes = np.fromiter(map(code_of.__getitem__, cells), np.int64, len(cells))
        return Coded(list(code_of), np.ascontiguousarray(codes.reshape(-1, columns).T))

    @staticmethod
    def of_integers(values: np.ndarray) -> "Coded":
        """The texts are in numeric order."""
        if values.size and values.min() >= 0 and is_dense(largest := int(values.max()), values.size):
            is_used = np.zeros(largest + 1, bool)
            is_used[values] = True
            distinct = np.flatnonzero(is_used)
            codes = values if is_used.all() else (np.cumsum(is_used) - 1)[values]
        else:
            distinct, codes = np.unique(values, return_inverse=True)
        return Coded(
            list(map(str, distinct.tolist())), codes.reshape(values.shape).astype(np.int64, copy=False), True
        )

    def flat(self) -> "Coded":
        """A lone column, without the axis of columns."""
        return replace(self, codes=self.codes[0])

    def renamed(self, texts: Iterable[str]) -> "Coded":
        """With another text for each, merging those that become equal."""
        if (texts := list(texts)) == self.texts:
            return self
        merged = Coded.of(texts)
        return Coded(merged.texts, merged.codes[0][self.codes])

    def stripped(self) -> "Coded":
        return self.renamed(map(stripped, self.texts))

    def merging_lookalikes(self) -> "Coded":
        """Texts that nobody could tell apart take the first one's spelling."""
        if all(map(str.isascii, self.texts)):
            return self
        first: dict[str, str] = {}
        return self.renamed([first.setdefault(appearance(text), text) for text in self.texts])

    def in_numeric_order(self) -> "Coded":
        """Sorted by value if every text is an integer in its one plain spelling, else unchanged."""
        if self.is_numeric or not all(map(_INTEGER.fullmatch, self.texts)):
            return self
        values = list(map(int, self.texts))
        is_wide = max(map(abs, values), default=0) >> 63
        return replace(
            self.ordered(np.argsort(np.array(values, object if is_wide else np.int64))), is_numeric=True
        )

    def sorted(self) -> "Coded":
        return self.ordered(np.argsort(as_objects(self.texts)))

    def ordered(self, order: np.ndarray) -> "Coded":
        new_code = np.empty(len(order), np.int64)
        new_code[order] = np.arange(len(order))
        return Coded(as_objects(self.texts)[order].tolist(), new_code[self.codes])

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes.ravel(), minlength=len(self.texts))

    def first(self, is_wanted: np.ndarray | Sequence[bool]) -> tuple[int, int, str]:
        """The row, column and text of the first cell whose text is wanted."""
        codes = np.atleast_2d(self.codes)
        found = np.asarray(is_wanted)[codes]
        row = int(found.any(axis=0).argmax())
        column = int(found[:, row].argmax())
        return row, column, self.texts[codes[column, row]]


def is_dense(largest: int, count: int) -> bool:
    """Whether a table over the range of some integers numbers them sooner than sorting or hashing."""
    return largest < 2 * count


def stripped(cell: str) -> str:
    return cell.strip(_PADDING)


def appearance(text: str) -> str:
    """The same however accents are encoded, and whether or not spaces may break."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def as_objects(texts: Sequence[str]) -> np.ndarray:
    return np.fromiter(texts, object, len(texts))


def counting(count: int, first: int = 0) -> np.ndarray:
    """Consecutive numbers as ids."""
    return np.fromiter(map(str, range(first, first + count)), object, count)


def joined(parts: Sequence[Coded]) -> Coded:
    """One after another, along the last axis."""
    if len(parts) == 1:
        return parts[0]
    merged = Coded.of([text for part in parts for text in part.texts])
    new_codes = np.split(merged.codes[0], np.cumsum([len(part.texts) for part in parts]))
    codes = [new[part.codes] for new, part in zip(new_codes, parts, strict=False)]
    return Coded(merged.texts, np.concatenate(codes, axis=-1))
