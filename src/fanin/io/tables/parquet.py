"""Reading Parquet files."""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from fanin.io import limits
from fanin.io.sources import Source
from fanin.io.tables.cells import ArrayCells
from fanin.io.tables.coded import stripped
from fanin.io.tables.database import database_and_file

MAGIC = b"PAR1"
_INTEGERS = ("tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger")
_FLOATS = ("float", "double")
_BYTES_PER_CELL = 8


def read_parquet(source: Source) -> ArrayCells:
    """A column of lists of real numbers, all of one length, becomes that many columns."""

    def fault(problem: str, file: Path) -> ValueError:
        problem = problem.replace(str(file), str(source))
        return ValueError(f"{source}: not a complete and valid Parquet table ({problem})")

    with database_and_file(fault) as (database, file):
        file.write_bytes(source.read())
        pattern = glob.escape(str(file))
        query = "SELECT sum(num_values), sum(total_uncompressed_size) FROM parquet_metadata(?)"
        cells, size = (count or 0 for count in database.execute(query, [pattern]).fetchall()[0])
        limits.check_bytes(source, f"{cells:,} cells", max(size, cells * _BYTES_PER_CELL))
        table = database.read_parquet(pattern, hive_partitioning=False)
        casts = [f"{_cast(f'#{i + 1}', kind)} AS c{i}" for i, kind in enumerate(table.types)]
        arrays = table.project(", ".join(casts)).fetchnumpy().values()
        names, columns = [], []
        for name, kind, values in zip(table.columns, table.types, arrays, strict=True):
            if _is_vector(kind) and len(values):
                parts = _unstacked(source, name, np.ma.asarray(values))
                names += [f"{name} {position}" for position in range(len(parts))]
                columns += parts
            else:
                names.append("" if name.startswith("__index_level_") else stripped(name))
                columns.append(values)
    return ArrayCells(columns, names)


def _unstacked(source: Source, name: str, lists: np.ma.MaskedArray) -> list[np.ndarray]:
    lengths = np.array([-1 if row is None else len(row) for row in lists.tolist()])
    if (is_odd := (lengths != lengths[0]) | (lengths < 0)).any():
        raise ValueError(
            f"{source}, row {is_odd.argmax() + 1}: the lists in {name!r} are not all of one length"
        )
    return list(np.ma.stack(list(lists.data)).T)


def _is_vector(kind: Any) -> bool:
    return kind.id in ("list", "array") and kind.children[0][1].id in (*_FLOATS, "decimal")


def _cast(column: str, kind: Any) -> str:
    if kind.id in ("list", "array"):
        return f"{column}::DOUBLE[]" if _is_vector(kind) else f"array_to_string({column}::VARCHAR[], '|')"
    sql_type = "BIGINT" if kind.id in _INTEGERS else "DOUBLE" if kind.id in _FLOATS else "VARCHAR"
    return f"{column}::{sql_type}"
