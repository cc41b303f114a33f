"""Writing a table of results."""

import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from fanin.io.options import File
from fanin.io.tables.coded import as_objects
from fanin.io.tables.formulas import escaped
from fanin.io.tables.parquet import write_parquet

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*_SEPARATORS, ".parquet")
# Other separators are quoted too: a spreadsheet that splits at one would start a new cell there.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^[#% ]| $|^$')
_CELLS_AT_ONCE = 1 << 18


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

    target = Path(path).resolve()
    unfinished = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with unfinished.open("xb") as file:
            if suffix == ".parquet":
                write_parquet(file, arrays)
            else:
                _write_text(file, arrays, _SEPARATORS[suffix])
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        unfinished.unlink(missing_ok=True)


def _as_column(values: Any) -> np.ndarray:
    is_text = isinstance(values, list | tuple) and any(isinstance(value, str) for value in values)
    array = as_objects(values) if is_text else np.asarray(values)
    if array.dtype.kind in "biuf":
        return np.ascontiguousarray(array, np.float32 if array.dtype == np.float16 else None)
    texts: Any = [None if value is None or value != value else str(value) for value in array.ravel().tolist()]
    return as_objects(texts).reshape(array.shape)


def _write_text(file: IO[bytes], columns: dict[str, np.ndarray], separator: str) -> None:
    file.write(f"{separator.join(map(_text_cell, columns))}\n".encode())
    step = max(_CELLS_AT_ONCE // len(columns), 1)
    for start in range(0, len(next(iter(columns.values()))), step):
        cells = [_cells(values[start : start + step]) for values in columns.values()]
        file.write("".join(f"{separator.join(row)}\n" for row in zip(*cells, strict=True)).encode())


def _cells(values: np.ndarray) -> list[str]:
    if values.dtype == object:
        return ["" if text is None else _text_cell(text) for text in values.tolist()]
    texts = values.astype(str)
    if values.dtype.kind == "f":
        # A spreadsheet takes -inf for a formula. This overflows to the same value.
        texts[np.isnan(values)], texts[np.isneginf(values)] = "", "-1e999"
    return texts.tolist()


def _text_cell(text: str) -> str:
    text = escaped(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
