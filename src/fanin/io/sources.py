"""Files on disk or inside archives, compressed or not. Nothing is ever unpacked to disk."""

import bz2
import contextlib
import gzip
import io
import lzma
import mmap
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from fanin.io import limits

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh\d1AY&SY": bz2.open,
}
_DAMAGE = (
    *(EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile),
    *(zipfile.BadZipFile, tarfile.TarError, NotImplementedError),
)
_HEAD_BYTES, _PIECE_BYTES = 1 << 20, 1 << 24


@dataclass(frozen=True)
class Source:
    """A file. As text, it is the name that messages give it."""

    label: str
    size: int
    open_stored: Callable[[], IO[bytes]]

    @staticmethod
    def at(path: Path) -> "Source":
        if not path.is_file():  # a pipe can be read only once
            return Source.holding(str(path), path.read_bytes())
        resolved = path.resolve()
        return Source(str(path), path.stat().st_size, lambda: resolved.open("rb"))

    @staticmethod
    def holding(label: str, data: bytes) -> "Source":
        return Source(label, len(data), partial(io.BytesIO, data))

    def __str__(self) -> str:
        return self.label

    @property
    def file_name(self) -> str:
        return Path(self.label).name

    @property
    def name(self) -> str:
        return plain_name(self.file_name)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def is_archive(self) -> bool:
        return self.suffix in (".zip", ".tar", ".tgz")

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _reporting_damage(self), self.open_stored() as file:
            start = file.read(10)
            file.seek(0)
            for signature, decompress in _DECOMPRESSORS.items():
                if re.match(signature, start):
                    with decompress(file) as expanded:
                        yield expanded
                    return
            yield file

    def head(self) -> tuple[bytes, bool]:
        """The first bytes, and whether they are all."""
        with self.open() as file:
            data = file.read(_HEAD_BYTES)
        return data, len(data) < _HEAD_BYTES

    def read(self) -> bytes | bytearray | mmap.mmap:
        with self.open() as file:
            if isinstance(file, io.BufferedReader) and self.size > _HEAD_BYTES:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            data = bytearray()
            while piece := file.read(_PIECE_BYTES):
                data += piece
                limits.check_expansion(self, self.size, len(data))
            return data

    def text(self, encoding: str) -> str:
        return self.decoded(self.read(), encoding)

    def decoded(self, data: Any, encoding: str, errors: str = "strict") -> str:
        """Without a byte-order mark, and with every line ending as a line feed."""
        try:
            text = str(data, encoding, errors)
        except UnicodeError as error:
            line = bytes(data[: getattr(error, "start", 0)]).count(b"\n") + 1
            raise ValueError(
                f"{self}, line {line}: not {encoding.upper()} text; save it as 'CSV UTF-8', "
                "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
            ) from None
        return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def first_lines(self, encoding: str, count: int = 300) -> list[str]:
        data, is_whole = self.head()
        # The head may end inside a character. A real fault is reported when the whole file is read.
        text = self.decoded(data, encoding, "strict" if is_whole or b"\0" in data else "replace")
        if "\0" in text:
            line = text.partition("\0")[0].count("\n") + 1
            raise ValueError(
                f"{self}, line {line}: has a NUL character, so it is not {encoding.upper()} text; "
                "if it is UTF-16, pass --encoding utf-16"
            )
        if not text.strip():
            raise ValueError(f"{self}: the file is empty")
        lines = text.split("\n", count)
        return lines if is_whole and len(lines) <= count else lines[:-1] or lines


def plain_name(name: str) -> str:
    """In lower case, and without the suffix of its compression."""
    return re.sub(r"\.(gz|xz|bz2)$", "", name.lower())


def members(archive: Source) -> dict[str, Source]:
    """An archive's regular files by their paths. Links are passed over, and paths are only ever names."""
    with _reporting_damage(archive):
        return dict(_zipped(archive) if archive.suffix == ".zip" else _tarred(archive))


def _zipped(archive: Source) -> Iterator[tuple[str, Source]]:
    @contextlib.contextmanager
    def open_member(entry: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        if entry.flag_bits & 1:
            raise ValueError(f"{archive} needs a password; unpack it first")
        with archive.open_stored() as file, zipfile.ZipFile(file) as zipped, zipped.open(entry) as member:
            yield member

    with archive.open_stored() as file, zipfile.ZipFile(file) as zipped:
        entries = [entry for entry in zipped.infolist() if not entry.is_dir()]
    _check_count(archive, len(entries))
    limits.check_expansion(archive, archive.size, sum(entry.file_size for entry in entries))
    for entry in entries:
        name = str(PurePosixPath(entry.filename.replace("\\", "/")))
        opener: Any = partial(open_member, entry)
        yield name, Source(f"{archive}/{name}", entry.compress_size, opener)


def _tarred(archive: Source) -> Iterator[tuple[str, Source]]:
    with archive.open() as file, tarfile.open(fileobj=_Bounded(archive, file), mode="r|") as tarred:
        total = 0
        for count, entry in enumerate(tarred, 1):
            total += entry.size
            _check_count(archive, count)
            limits.check_expansion(archive, archive.size, total)
            if entry.isfile() and (member := tarred.extractfile(entry)):
                name = str(PurePosixPath(entry.name))
                yield name, Source.holding(f"{archive}/{name}", member.read())


class _Bounded(io.RawIOBase):
    """Counts what is read, since a tar file's extended headers are no member's bytes."""

    def __init__(self, archive: Source, file: IO[bytes]) -> None:
        self._archive, self._file, self._left = archive, file, limits.most_expanded(archive.size)

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self._left -= len(data)
        if self._left < 0:
            limits.check_expansion(self._archive, self._archive.size, self._file.tell())
        return data


def _check_count(archive: Source, count: int) -> None:
    if count > limits.MOST_MEMBERS:
        raise ValueError(f"{archive}: holds more than the limit of {limits.MOST_MEMBERS:,} files")


@contextlib.contextmanager
def _reporting_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 reports damage as an OSError with no number
            raise
        raise ValueError(f"{source}: the file is truncated or damaged ({error})") from None
