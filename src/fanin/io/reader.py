"""From a path to a `Dataset`."""

from typing import Any

from fanin.io.dataset import Dataset
from fanin.io.options import File, Options


def read_dataset(path: File, **options: Any) -> Dataset:
    """Read a file, a folder or an archive. The keywords are the fields of `Options`."""
    Options(**options)
    raise NotImplementedError(f"{path}: only read_folder reads files so far")
