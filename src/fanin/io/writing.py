"""Writing a table of results."""

import errno
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from fanin.atomic import writing
from fanin.io.options import File
from fanin.io.tables.coded import as_objects
from fanin.io.tables.database import database_and_file
from fanin.io.tables.formulas import escaped

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*_SEPARATORS, ".parquet")
# Other separators are quoted too: a spreadsheet that splits at one would start a new cell there.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^[#% ]| $|^$')
_CELLS_AT_ONCE = 1 << 23


def write_table(path: File, columns: Mapping[str, Any]) -> None:
    """Write columns of one length as CSV, TSV or Parquet, going by the suffix.

    A column is an array or a sequence, of numbers or of text; None and NaN are missing. The file appears
    whole or not at all, and replaces any of that name. In CSV and TSV, text that a spreadsheet would run
    as a formula gets a leading apostrophe, which Fanin's readers take off again.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise ValueError(f"{path} must end in one of {', '.join(SUFFIXES)}")
    arrays = {name: _as_column(values) for name, values in columns.items()}
    if len(shapes := {array.shape for array in arrays.values()}) != 1 or len(min(shapes)) != 1:
        raise ValueError(f"a table needs columns of one length, not of the shapes {sorted(shapes)}")

    with writing(path) as file, database_and_file(_as_os_error) as (database, scratch):
        database.execute("SET pandas_analyze_sample = 0")  # columns of objects are text
        if suffix == ".parquet":
            _write_parquet(file, arrays, database, scratch)
        else:
            _write_text(file, arrays, _SEPARATORS[suffix], database, scratch)


def _as_column(values: Any) -> np.ndarray:
    is_text = isinstance(values, list | tuple) and any(isinstance(value, str) for value in values)
    array = as_objects(values) if is_text else np.asarray(values)
    if array.dtype.kind in "biuf":
        return np.ascontiguousarray(array, np.float32 if array.dtype == np.float16 else None)
    texts: Any = [None if value is None or value != value else str(value) for value in array.ravel().tolist()]
    return as_objects(texts).reshape(array.shape)


def _as_os_error(problem: str, _: Path) -> OSError:
    return OSError(errno.EIO, problem)


def _write_parquet(file: IO[bytes], columns: dict[str, np.ndarray], database: Any, scratch: Path) -> None:
    from duckdb import ColumnExpression

    table, selected = _registered(database, columns.values()), []
    for own, (name, values) in zip(map(ColumnExpression, table.columns), columns.items(), strict=True):
        selected.append((own.cast(database.dtype("VARCHAR")) if values.dtype == object else own).alias(name))
    table.select(*selected).write_parquet(str(scratch))
    _append(scratch, file)


def _write_text(
    file: IO[bytes], columns: dict[str, np.ndarray], separator: str, database: Any, scratch: Path
) -> None:
    """DuckDB spells the numbers, five times as fast as NumPy. Text reaches it escaped and quoted."""
    file.write(f"{separator.join(map(_text_cell, columns))}\n".encode())
    step = max(_CELLS_AT_ONCE // len(columns), 1)
    for start in range(0, len(next(iter(columns.values()))), step):
        table = _registered(database, (_cells(values[start : start + step]) for values in columns.values()))
        table.write_csv(str(scratch), sep=separator, header=False, quotechar="", escapechar="")
        _append(scratch, file)


def _registered(database: Any, columns: Iterable[np.ndarray]) -> Any:
    database.register("given", {f"c{position}": values for position, values in enumerate(columns)})
    return database.table("given")


def _append(scratch: Path, file: IO[bytes]) -> None:
    with scratch.open("rb") as written:
        shutil.copyfileobj(written, file)


def _cells(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        cell_of = {text: _text_cell(text) for text in set(values) - {None}}
        return np.fromiter(map(cell_of.get, values), object, len(values))
    if values.dtype == bool:
        return values.astype(str).astype(object)
    if np.isneginf(values).any():  # a spreadsheet takes -inf for a formula, and this overflows to it
        texts = values.astype(str).astype(object)
        texts[np.isnan(values)], texts[np.isneginf(values)] = None, "-1e999"
        return texts
    return values


def _text_cell(text: str) -> str:
    text = escaped(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
