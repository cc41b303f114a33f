"""Features: matrices in NumPy's files or in JSON, and the columns of tables."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from fanin.io import limits, names
from fanin.io.arrays import Arrays
from fanin.io.dataset import MISSING, Attributes, Column, Matrix
from fanin.io.options import Options
from fanin.io.sources import Source
from fanin.io.tables.coded import Coded, stripped
from fanin.io.tables.table import Table

MOST_JSON_FEATURES = 1 << 24
# A column with this share of numbers is numbers with slips in it, not text.
_NUMERIC_SHARE = 0.9
_NO_CATEGORY = ("", "n/a", "#n/a", "nan", "<na>", "null")


def read_features(source: Source) -> Matrix:
    """From `scipy.sparse.save_npz`, `numpy.save`, or `numpy.savez` with one array."""
    return checked_matrix(source, Arrays(source).matrix())


def checked_matrix(where: object, matrix: Any) -> Matrix:
    """As a finite float32 matrix."""
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(f"{where}: expected one row of features per node, got shape {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{where}: features must be real numbers, got {matrix.dtype}")
    limits.check_bytes(where, "the features", 4 * matrix.size)
    with np.errstate(over="ignore"):
        matrix = matrix.astype(np.float32, copy=False)
    if scipy.sparse.issparse(matrix):
        matrix = scipy.sparse.csr_array(matrix)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if not np.isfinite(matrix if isinstance(matrix, np.ndarray) else matrix.data).all():
        entries = scipy.sparse.coo_array(matrix)
        first = np.argmin(np.isfinite(entries.data))
        raise ValueError(
            f"{where}: feature {entries.col[first]} of node {entries.row[first]} is {entries.data[first]}"
            " as a float32; features must be finite"
        )
    return matrix


def read_json(source: Source, encoding: str) -> tuple[list[str], list[Any]]:
    """The ids and the values of one object. A repeated id is kept, for the caller to judge."""
    try:
        pairs = json.loads(source.text(encoding), object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{source}, line {error.lineno}: not complete and valid JSON ({error.msg})"
        ) from None
    except RecursionError:
        pairs = None
    if not isinstance(pairs, tuple) or not pairs:
        raise ValueError(f'{source}: expected one object with an entry for each id, as in {{"7": [0, 12]}}')
    return [stripped(key) for key, _ in pairs], [value for _, value in pairs]


def json_features(source: Source, ids: list[str], lists: list[Any]) -> Attributes:
    """Each list names the features that a vertex has, as in MUSAE, unless it can only be a vector."""
    for key, values in zip(ids, lists, strict=True):
        if not isinstance(values, list) or not set(map(type, values)) <= {int, float}:
            raise ValueError(f"{source}: the entry {key!r} is not a list of numbers")
    lengths = np.array(list(map(len, lists)))
    try:
        flat = np.fromiter(itertools.chain.from_iterable(lists), np.float64, lengths.sum())
    except OverflowError:
        raise ValueError(f"{source}: a number is too large") from None
    are_indices = bool((flat >= 0).all() and (flat == np.floor(flat)).all())
    if not np.ptp(lengths) and (not are_indices or any(_is_vector(values) for values in lists)):
        return Attributes(checked_matrix(source, flat.reshape(len(lists), -1)))
    if not are_indices:
        key = ids[int(np.argmax(lengths != lengths[0]))]
        raise ValueError(f"{source}: the entry {key!r} is not as long as the first, so they are not vectors")
    if (last := flat.max(initial=0)) >= MOST_JSON_FEATURES:
        raise ValueError(f"{source}: names feature {last:,.0f}; the limit is {MOST_JSON_FEATURES - 1:,}")
    parts = np.ones(len(flat), np.float32), flat.astype(np.int64), np.concatenate([[0], np.cumsum(lengths)])
    matrix = scipy.sparse.csr_array(parts, shape=(len(lists), int(last) + 1))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return Attributes(matrix, is_open_ended=True)


def _is_vector(values: list[Any]) -> bool:
    return len(set(values)) < len(values) or float in map(type, values)


def feature_columns(table: Table, columns: Sequence[int], options: Options) -> tuple[Column, ...]:
    """Each as numbers or as categories, less those that the user said to ignore."""
    ignored, forced = (
        {table.named(name) for name in given} for given in (options.ignore, options.categorical)
    )
    columns = [column for column in columns if column not in ignored]
    plain = table.plain_numbers([column for column in columns if column not in forced])
    found: list[Column] = []
    for column in columns:
        name = table.names[column]
        if name in (other.name for other in found if table.names.count(name) > 1):
            raise ValueError(f"{table.source}: two columns are named {name!r}")
        values = plain.get(column)
        if values is None:
            coded = table.texts(column)
            if column in forced or (values := _as_numbers(table, column, coded)) is None:
                found.append(categories(name, coded.renamed(map(_category, coded.texts))))
                continue
        if (is_large := np.abs(values) > np.finfo(np.float32).max).any():
            row = int(is_large.argmax())
            raise table.error(row, f"{name} is {values[row]}; features must be finite as float32, or empty")
        found.append(Column(name, values))
    return tuple(found)


def _as_numbers(table: Table, column: int, coded: Coded) -> np.ndarray | None:
    values, is_word = table.parse(column, coded)
    if not is_word.any():
        return values[coded.codes]
    counts = coded.counts()
    words, numbers = counts[is_word].sum(), counts[~np.isnan(values)].sum()
    # Few numbers beside a word, as in 1, 2, 3+, are classes. Many are measurements.
    is_measured = np.count_nonzero(~np.isnan(values)) > 10 or bool((values % 1 > 0).any())
    if is_measured and (numbers >= _NUMERIC_SHARE * (numbers + words) or words == 1 < numbers):
        row, _, text = coded.first(is_word)
        name = table.names[column]
        raise table.error(
            row, f"{name} {text!r} is a word among numbers; empty the cell, or pass --categorical {name!r}"
        )
    return None


def _category(text: str) -> str:
    return "" if (folded := names.folded(text)) in _NO_CATEGORY else folded


def categories(name: str, coded: Coded) -> Column:
    """An empty text is missing."""
    coded = coded.sorted()
    has_missing = coded.texts[:1] == [""]
    return Column(name, coded.codes + MISSING * has_missing, coded.texts[has_missing:])


def side_by_side(parts: Sequence[Attributes]) -> Attributes:
    """Matrices are joined, with any that is open-ended last."""
    having = sorted((part for part in parts if part.matrix is not None), key=lambda part: part.is_open_ended)
    matrices: list[Any] = [part.matrix for part in having]
    if len(matrices) > 1:
        is_dense = all(isinstance(matrix, np.ndarray) for matrix in matrices)
        sparse = map(scipy.sparse.csr_array, matrices)
        matrices = [
            np.hstack(matrices) if is_dense else scipy.sparse.csr_array(scipy.sparse.hstack([*sparse]))
        ]
    columns = tuple(column for part in parts for column in part.columns)
    return Attributes(matrices[0] if having else None, columns, bool(having) and having[-1].is_open_ended)


def taken(attributes: Attributes, rows: np.ndarray) -> Attributes:
    """Those rows. The row -1 is zero in the matrix and missing in the columns."""
    is_absent, matrix = rows < 0, attributes.matrix
    if matrix is not None and not np.array_equal(rows, np.arange(matrix.shape[0])):
        if isinstance(matrix, np.ndarray):
            matrix = matrix[rows]
            matrix[is_absent] = 0
        else:
            empty = scipy.sparse.csr_array((1, matrix.shape[1]), dtype=np.float32)
            matrix = scipy.sparse.csr_array(scipy.sparse.vstack([matrix, empty]))[rows]
    columns = tuple(taken_column(column, rows) for column in attributes.columns)
    return Attributes(matrix, columns, attributes.is_open_ended)


def taken_column(column: Column, rows: np.ndarray) -> Column:
    missing = np.nan if column.categories is None else MISSING
    return Column(column.name, np.append(column.values, missing)[rows], column.categories)
