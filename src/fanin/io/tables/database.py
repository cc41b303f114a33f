"""DuckDB, which reads Parquet and writes tables. No user's path or column name ever reaches it as SQL."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def database_and_file(fault: Callable[[str, Path], Exception]) -> Iterator[tuple[Any, Path]]:
    """A connection, and a file of our own naming, since DuckDB takes paths for patterns and addresses.

    `fault` makes the error to raise from DuckDB's message and that file.
    """
    import duckdb

    config: Any = {"autoinstall_known_extensions": False, "temp_directory": ""}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=config) as database:
        file = Path(folder, "table")
        try:
            yield database, file
        except duckdb.Error as error:
            raise fault(str(error).splitlines()[0], file) from None
