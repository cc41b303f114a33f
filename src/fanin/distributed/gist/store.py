"""Memory for tensors that may be larger than the machine's: the pages of a temporary file."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from fanin.native import memory

Directory = str | os.PathLike[str] | None
Model = TypeVar("Model", bound=nn.Module)


def allocate(model: Model, directory: Directory = None) -> Model:
    """Gives a model that was built on the meta device its initial weights, in place, and returns it.

    They lie in host memory, or in unnamed files in `directory`, of which the operating system keeps in memory
    as much as it has room for. The files last as long as the model. A seed gives the same weights either way.
    """
    if directory is not None:
        _check_room(directory, sum(parameter.nbytes for parameter in model.parameters()))
    state = {
        name: empty(tuple(each.shape), each.dtype, directory) for name, each in model.state_dict().items()
    }
    model.load_state_dict(state, assign=True)
    for layer in model.get_submodule("convs").children():
        layer.reset_parameters()  # type: ignore[operator]
    return model


def empty(shape: tuple[int, ...], dtype: torch.dtype, directory: Directory) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if directory is None or not size:
        return memory.empty(shape, dtype)
    _check_room(directory, size)
    with tempfile.TemporaryFile(dir=directory) as file:  # it lasts as long as its mapping
        mapped = np.memmap(file, np.uint8, "w+", shape=size)
    return torch.from_numpy(mapped).view(dtype).view(shape)


def _check_room(directory: str | os.PathLike[str], size: int) -> None:
    """A page that finds no room on the disk ends the process with a bus error."""
    if size > (free := shutil.disk_usage(directory).free):
        raise OSError(
            f"{size / 2**30:.1f} GiB are needed in {directory}, which has {free / 2**30:.1f} GiB free"
        )
