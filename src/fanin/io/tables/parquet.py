"""Parquet files, through DuckDB. Neither a user's path nor a column's name ever reaches it as SQL."""

import contextlib
import glob
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fanin.io import limits
from fanin.io.sources import Source
from fanin.io.tables.cells import ArrayCells
from fanin.io.tables.coded import stripped

MAGIC = b"PAR1"
_INTEGERS = ("tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger")
_REALS = ("float", "double", "decimal")
_BYTES_PER_CELL = 8


@contextlib.contextmanager
def _database(where: object) -> Iterator[tuple[Any, Path]]:
    """A connection, and a file of our own naming: DuckDB takes paths for patterns and addresses."""
    import duckdb

    config: Any = {"autoinstall_known_extensions": False, "temp_directory": ""}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=config) as database:
        file = Path(folder, "table.parquet")
        try:
            yield database, file
        except duckdb.Error as error:
            problem = str(error).splitlines()[0].replace(str(file), str(where))
            raise ValueError(f"{where}: not a complete and valid Parquet table ({problem})") from None


def read_parquet(source: Source) -> ArrayCells:
    """A column of lists of real numbers, all of one length, becomes that many columns."""
    with _database(source) as (database, file):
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
    return kind.id in ("list", "array") and kind.children[0][1].id in _REALS


def _cast(column: str, kind: Any) -> str:
    if kind.id in ("list", "array"):
        return f"{column}::DOUBLE[]" if _is_vector(kind) else f"array_to_string({column}::VARCHAR[], '|')"
    return (
        f"{column}::{'BIGINT' if kind.id in _INTEGERS else 'DOUBLE' if kind.id in _REALS[:2] else 'VARCHAR'}"
    )


def write_parquet(target: Any, columns: Mapping[str, np.ndarray]) -> None:
    """Into an open binary file."""
    import duckdb

    with _database(target.name) as (database, file):
        database.execute("SET pandas_analyze_sample = 0")
        database.register("given", {f"c{i}": values for i, values in enumerate(columns.values())})
        selected = []
        for position, (name, values) in enumerate(columns.items()):
            column = duckdb.ColumnExpression(f"c{position}")
            selected.append(
                (column.cast(database.dtype("VARCHAR")) if values.dtype == object else column).alias(name)
            )
        database.table("given").select(*selected).write_parquet(str(file))
        with file.open("rb") as written:
            shutil.copyfileobj(written, target)
