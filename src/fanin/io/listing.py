"""The files at a path, be it a folder or an archive."""

import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fanin.io.options import File
from fanin.io.sources import Source, members, plain_name

_KNOWN_FOLDERS = ("raw/*", "split/*/*")
_PROSE = (
    "readme", "license", "licence", "copying", "changelog", "release", "requirements", "notes", "citation",
)  # fmt: skip
_NOT_DATA = (
    ".md", ".rst", ".html", ".pdf", ".doc", ".docx", ".png", ".jpg", ".jpeg", ".svg", ".bib", ".log", ".bak",
    ".py", ".ipynb", ".r", ".m", ".sh", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".db", ".safetensors",
    ".part",
)  # fmt: skip


@dataclass(frozen=True)
class Listing:
    label: str
    files: dict[str, Source]
    """By path within it, in lower case and without the suffix of a compression."""
    folders: list[str]
    on_disk: Path | None

    @property
    def top_files(self) -> list[Source]:
        """Those that may hold data."""
        return [
            source for name, source in sorted(self.files.items()) if "/" not in name and _may_be_data(name)
        ]

    def find(self, file: File) -> Source:
        """A file that the user names: in here, or else from the working folder."""
        path = Path(file).expanduser()
        if self.on_disk is not None and (self.on_disk / path).is_file():
            return _sole(Source.at(self.on_disk / path))
        if source := self.files.get(plain_name(path.as_posix())):
            return _sole(source)
        if path.exists() and not path.is_dir():
            return _sole(Source.at(path))
        raise FileNotFoundError(
            f"there is no file {os.fspath(file)} in {self.label} or in the working folder"
        )


def list_folder(folder: Path) -> Listing:
    """It goes down into a lone folder or archive."""
    entries = [entry for entry in sorted(folder.iterdir()) if not _is_hidden(entry.name)]
    deeper = [path for pattern in _KNOWN_FOLDERS for path in sorted(folder.glob(pattern))]
    files = {
        path.relative_to(folder).as_posix(): Source.at(path) for path in (*entries, *deeper) if path.is_file()
    }
    listing = Listing(
        str(folder), _by_plain_name(files), [entry.name for entry in entries if entry.is_dir()], folder
    )
    top = listing.top_files
    if len(top) == 1 and top[0].is_archive and not deeper:
        return list_archive(top[0], folder)
    if (
        not top
        and not deeper
        and len(listing.folders) == 1
        and not (folder / listing.folders[0]).is_symlink()
    ):
        return list_folder(folder / listing.folders[0])
    return listing


def list_archive(archive: Source, beside: Path | None = None) -> Listing:
    """Without the folders that all its data is in."""
    parts = {PurePosixPath(name).parts: source for name, source in members(archive).items()}
    parts = {path: source for path, source in parts.items() if path and not any(map(_is_hidden, path))}
    data = [path[:-1] for path in parts if _may_be_data(plain_name(path[-1]))]
    levels = itertools.takewhile(lambda level: len(set(level)) == 1, zip(*data, strict=False))
    shared = tuple(level[0] for level in levels)
    files = {"/".join(path[len(shared) :]): s for path, s in parts.items() if path[: len(shared)] == shared}
    folders = sorted({name.partition("/")[0] for name in files if "/" in name})
    return Listing(str(archive), _by_plain_name(files), folders, beside)


def _sole(source: Source) -> Source:
    """A file, or the one that an archive holds."""
    if not source.is_archive:
        return source
    inside = list_archive(source).top_files
    if len(inside) != 1:
        raise ValueError(f"{source}: holds {len(inside)} files where one is needed; unpack it first")
    return inside[0]


def _by_plain_name(files: dict[str, Source]) -> dict[str, Source]:
    """Of two copies, the one that is not compressed is kept, since it is the one that people edit."""
    in_order = sorted(files, key=lambda name: (plain_name(name) == name.lower(), plain_name(name) == name))
    return {plain_name(name): files[name] for name in in_order}


def _is_hidden(name: str) -> bool:
    return name != ".." and (name.startswith((".", "~$", "__")) or name.endswith("~"))


def _may_be_data(name: str) -> bool:
    is_named_as_data = name.endswith((".csv", ".tsv", ".parquet")) or re.search("edge|^citations", name)
    is_prose = name.startswith(_PROSE) and not is_named_as_data
    return not (is_prose or name.startswith("meta.") or name.endswith(_NOT_DATA) or name == "makefile")
