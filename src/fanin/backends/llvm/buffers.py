"""Tensors as the kernels need them."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from fanin.native import memory


def _copied(tensor: Tensor) -> Tensor:
    return memory.empty(tuple(tensor.shape), tensor.dtype).copy_(tensor)


def in_memory(tensor: Tensor) -> Tensor:
    """Undoes torch's lazy negation, and its zeros that have no memory."""
    return _copied(tensor) if tensor.is_neg() or not tensor.data_ptr() else tensor


def with_plain_rows(tensor: Tensor, width: int) -> tuple[Tensor, int]:
    """The tensor or a copy whose rows are contiguous, and the bytes from one row to the next.

    A `width` of 0 means that the whole tensor is one row.
    """
    tensor = in_memory(tensor)
    if tensor.is_contiguous():
        return tensor, width * tensor.itemsize
    if width and tensor[0].is_contiguous():
        return tensor, tensor.stride(0) * tensor.itemsize
    if width and tensor.stride(0) == 0:
        return tensor[:1].contiguous(), 0
    return _copied(tensor), width * tensor.itemsize


def add_lines(lines: Tensor, out: Tensor) -> None:
    """Adds up the jobs' shares of a total. NumPy does so in order; torch's order would follow its threads."""
    with np.errstate(all="ignore"):
        np.add.reduce(lines.numpy()[:, : out.numel()], 0, out=out.numpy().reshape(-1))
