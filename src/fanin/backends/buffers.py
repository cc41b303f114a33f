"""Tensors as kernels need them."""

from __future__ import annotations

from torch import Tensor

from fanin.native import memory


def _copied(tensor: Tensor) -> Tensor:
    shape = tuple(tensor.shape)
    return (memory.empty(shape, tensor.dtype) if tensor.is_cpu else tensor.new_empty(shape)).copy_(tensor)


def in_memory(tensor: Tensor, alignment: int = 1) -> Tensor:
    """Undoes torch's lazy negation and its zeros that have no memory, and copies what starts out of line."""
    address = tensor.data_ptr()
    if not address and tensor.numel() and not tensor._is_zerotensor():
        raise RuntimeError(f"the memory of a tensor of shape {tuple(tensor.shape)} has been freed")
    return _copied(tensor) if tensor.is_neg() or not address or address % alignment else tensor


def with_plain_rows(
    tensor: Tensor, width: int, alignment: int = 1, may_skip: bool = True
) -> tuple[Tensor, int]:
    """The tensor or a copy whose rows are contiguous, and the bytes from one row to the next.

    A `width` of 0 means that the whole tensor is one row. Unless `may_skip`, each row follows the last.
    """
    tensor = in_memory(tensor, alignment)
    if tensor.is_contiguous():
        return tensor, width * tensor.itemsize
    if may_skip and width and tensor[0].is_contiguous():
        return tensor, tensor.stride(0) * tensor.itemsize
    if may_skip and width and tensor.stride(0) == 0:
        return tensor[:1].contiguous(), 0
    return _copied(tensor), width * tensor.itemsize


def in_panels(tensor: Tensor, width: int) -> tuple[Tensor, int]:
    """A copy with the first `width` columns of every row together, then the next; and a row's bytes in it."""
    columns = tensor.reshape(len(tensor), -1).split(width, 1)
    panels = memory.empty((len(columns), len(tensor), width), tensor.dtype)
    for panel, part in zip(panels, columns, strict=True):
        panel[:, : part.shape[1]] = part.detach()
    return panels, width * tensor.itemsize
