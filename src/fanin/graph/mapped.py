"""Tables that may be larger than the machine's memory: the pages of a temporary file."""

from __future__ import annotations

import math
import os
import shutil
import tempfile

import numpy as np
import torch
from torch import Tensor

from fanin.native import memory

Directory = str | os.PathLike[str] | None


def empty(shape: tuple[int, ...], dtype: torch.dtype, directory: Directory) -> Tensor:
    """On the CPU: in an unnamed file in `directory`, or with none, in memory."""
    size = math.prod(shape) * dtype.itemsize
    if directory is None or not size:
        return memory.empty(shape, dtype)
    check_room(directory, size)
    with tempfile.TemporaryFile(dir=directory) as file:  # it lasts as long as its mapping
        mapped = np.memmap(file, np.uint8, "w+", shape=size)
    return torch.from_numpy(mapped).view(dtype).view(shape)


def check_room(directory: str | os.PathLike[str], size: int) -> None:
    """A page that finds no room on the disk ends the process with a bus error."""
    if size > (free := shutil.disk_usage(directory).free):
        raise OSError(
            f"{size / 2**30:.1f} GiB are needed in {directory}, which has {free / 2**30:.1f} GiB free"
        )
