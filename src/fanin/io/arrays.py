"""NumPy's `.npy` and `.npz` files. Sizes are checked before they are allocated, and nothing is unpickled."""

import contextlib
import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import scipy.sparse

from fanin.io import limits
from fanin.io.sources import Source

SUFFIXES = (".npy", ".npz")
_LONE = "array"
_FAULTS = (ValueError, TypeError, LookupError, EOFError, RuntimeError, OverflowError, SyntaxError, TokenError)
_COMPRESSED = {"csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_array, "bsr": scipy.sparse.bsr_array}


class Arrays:
    """The arrays of a file by name, each read when it is asked for. A `.npy` file holds one."""

    def __init__(self, source: Source) -> None:
        self.source, self._data = source, source.read()
        self._zipped: zipfile.ZipFile | None = None
        self.names = [_LONE]
        if source.suffix != ".npy":
            try:
                self._zipped = zipfile.ZipFile(io.BytesIO(self._data))
            except zipfile.BadZipFile:
                raise ValueError(
                    f"{source}: not a complete .npz file; write it with numpy.savez or scipy.sparse.save_npz"
                ) from None
            self.names = [name[:-4] for name in self._zipped.namelist() if name.endswith(".npy")]
            limits.check_bytes(
                source, "its arrays", sum(entry.file_size for entry in self._zipped.infolist())
            )

    def first(self, *names: str) -> str | None:
        return next((name for name in names if name in self.names), None)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise ValueError(f"{self.source}: has no array named {name!r}, only {self.names}")
        with self._reporting(), self._open(name) as (file, size):
            shape, dtype = _header(file)
            if (claimed := math.prod(shape) * dtype.itemsize) > size and not dtype.hasobject:
                raise ValueError(
                    f"truncated: the shape {shape} needs {claimed:,} bytes, and there are {size:,}"
                )
            if not dtype.itemsize:
                raise ValueError(f"arrays of the type {dtype} are not read")
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)

    def holds_objects(self, name: str) -> bool:
        with self._reporting(), self._open(name) as (file, _):
            return _header(file)[1].hasobject

    def matrix(self) -> np.ndarray | scipy.sparse.sparray:
        """The one array, or the matrix that `scipy.sparse.save_npz` wrote."""
        if len(self.names) == 1:
            return self[self.names[0]]
        if "format" not in self.names:
            raise ValueError(
                f"{self.source}: expected one array or a SciPy sparse matrix, found the arrays {self.names}"
            )
        layout = self["format"].ravel().astype(str)
        return self.sparse("", "".join(layout))

    def sparse(self, prefix: str, layout: str = "csr") -> scipy.sparse.sparray:
        """From the arrays whose names are SciPy's after a prefix."""
        if layout not in (*_COMPRESSED, "coo", "dia"):
            raise ValueError(f"{self.source}: unknown sparse format {layout!r}")
        data, shape = self[f"{prefix}data"], self[f"{prefix}shape"]
        if shape.shape != (2,) or shape.dtype.kind not in "iu":
            raise ValueError(f"{self.source}: expected a matrix, got shape {shape.tolist()}")
        limits.check_graph(self.source, int(shape[0]))
        limits.check_bytes(self.source, f"{shape[1]:,} columns", 8 * int(shape[1]))
        parts: Any
        if layout == "coo":
            parts = tuple(self["coords"]) if "coords" in self.names else (self["row"], self["col"])
        else:
            parts = (
                (self["offsets"],) if layout == "dia" else (self[f"{prefix}indices"], self[f"{prefix}indptr"])
            )
        with self._reporting():
            if any(part.dtype.kind not in "iu" for part in parts):
                raise ValueError("the sparse matrix's indices are not integers")
            if layout == "coo":
                return scipy.sparse.coo_array((data, parts), shape=tuple(shape))
            if layout == "dia":
                return scipy.sparse.dia_array((data, *parts), shape=tuple(shape))
            # SciPy's compiled routines trust the indices, so they are checked before any conversion.
            if (parts[1][1:] < parts[1][:-1]).any():
                raise ValueError("the sparse matrix's offsets decrease")
            matrix = _COMPRESSED[layout]((data, *parts), shape=tuple(shape))
            matrix.check_format(full_check=True)
            return matrix

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        if self._zipped is None:
            yield io.BytesIO(self._data), len(self._data)
        else:
            with self._zipped.open(f"{name}.npy") as file:
                yield file, self._zipped.getinfo(f"{name}.npy").file_size

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (*_FAULTS, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{self.source}: {error}") from None


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype
