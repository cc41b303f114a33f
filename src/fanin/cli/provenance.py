"""Noting where data was read from, so that a later command finds it from any working folder."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fanin.io import Dataset

_FILE_OPTIONS = ("edges", "features", "labels", "splits", "relations")


def described(path: str, options: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """For `Problem.source`."""
    path = os.path.abspath(os.path.expanduser(path))

    def absolute(text: str) -> str:
        kind, equals, file = _parts(text)
        is_here = os.path.exists(file) and not os.path.exists(_beside(path, file))
        return f"{kind}{equals}{os.path.abspath(file)}" if is_here else text

    files = {
        name: absolute(value) if isinstance(value, str) else [*map(absolute, value)]
        for name in _FILE_OPTIONS
        if (value := options.get(name))
    }
    return {
        "path": path,
        "options": options | files,
        "detected": dataset.detected,
        "unlabelled": dataset.target is None,
        "label_columns": list(dataset.target.columns) if dataset.target else [],
    }


def includes(source: dict[str, Any], file: Path) -> bool:
    """Whether the file is one of those that were read."""
    if not source or not file.exists():
        return False
    path, values = source["path"], map(source.get("options", {}).get, _FILE_OPTIONS)
    texts = [text for value in values for text in ([value] if isinstance(value, str) else value or [])]
    found = " ".join(text for key, text in source.get("detected", {}).items() if key != "unused files")
    if re.search(rf"(?<![\w.-]){re.escape(file.name)}(?![\w.-])", found):
        texts.append(file.name)
    read = [path, *(_beside(path, _parts(text)[2]) for text in texts)]
    return any(os.path.exists(each) and file.samefile(each) for each in read)


def _parts(text: str) -> tuple[str, str, str]:
    """Of "TYPE=FILE", or of a plain name."""
    return ("", "", text) if os.path.exists(text) or "=" not in text else text.partition("=")


def _beside(data: str, file: str) -> str:
    """Where the readers look first."""
    return os.path.join(data if os.path.isdir(data) else os.path.dirname(data), file)
