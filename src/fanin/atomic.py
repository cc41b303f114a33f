"""Files that appear whole or not at all: tensors, and JSON that carries a format version."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

VERSION = 1
_KEY = "fanin_format"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is on the disk. One process may write at once.

    It lies in the folder `.NAME.part`, along with any file that a library makes on the way. So all that a
    kill leaves can be found.
    """
    scratch = path.with_name(f".{path.name}.part")
    unfinished = scratch / path.name
    try:
        scratch.mkdir(exist_ok=True)
        yield unfinished
        unfinished.chmod(scratch.stat().st_mode & 0o666)  # as the user's umask says
        with unfinished.open("r+b") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """As `replacing`, for a path that a user names: it may be a link, and several processes may write it."""
    target = Path(path).resolve()
    unfinished = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with unfinished.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):  # it may never have been made, for the reason raised above
            unfinished.unlink()


def _sync_folder(folder: Path) -> None:
    """So that a power cut cannot undo this renaming and keep a later one."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with replacing(path) as unfinished:
        try:
            safetensors.torch.save_file(
                {name: each.contiguous() for name, each in tensors.items()}, unfinished
            )
        except SafetensorError as error:
            raise OSError(str(error)) from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    """They are mapped, so only the parts that are used are read. Changing them does not change the file."""
    try:
        return safetensors.torch.load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged ({error})") from error


def write_json(path: Path, contents: dict[str, Any], indent: int | None = None) -> None:
    text = json.dumps({_KEY: VERSION} | contents, indent=indent)
    with replacing(path) as unfinished:
        unfinished.write_text(f"{text}\n", encoding="utf-8")


def is_versioned(path: Path) -> bool:
    """Whether there is a file that starts as those of `write_json` do."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _KEY.encode() in file.read(64)


@contextmanager
def reading_json(path: Path) -> Iterator[dict[str, Any]]:
    """What `write_json` was given. Whatever the block finds amiss in it is reported with the file's name."""
    try:
        contents = json.loads(path.read_text(encoding="utf-8"))
        if (version := contents.pop(_KEY)) == VERSION:
            yield contents
            return
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"{path} is damaged, or not from Fanin ({type(error).__name__}: {error})") from error
    raise ValueError(f"{path} has format version {version}, but this Fanin reads version {VERSION}")
