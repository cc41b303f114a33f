"""The two matrix products of a layer: many rows by a small matrix, and that matrix's gradient.

On these shapes torch's BLAS reaches less than half of an AMD processor's rate, and its results depend on the
thread count.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fanin.backends.llvm import totals
from fanin.backends.llvm.product_kernel import STEPS_PER_BLOCK, RowsByMatrix, SumOverRows
from fanin.backends.llvm.product_steps import Shape
from fanin.backends.llvm.storage import SMALLEST_STREAMED
from fanin.native import jit, threads

_LARGEST_MATRIX, _DEEPEST = 1 << 21, 4096
_SMALLEST_PRODUCT = (
    1 << 18
)  # multiplications; under this, starting a kernel from Python costs more than it saves
_MULTIPLICATIONS_PER_JOB = 1 << 20
_MOST_PARTIAL_MATRICES, _LARGEST_PARTIALS = 32, 1 << 23


class Matrix(NamedTuple):
    """The values of a row lie together, or if it is turned those of a column. The stride is in bytes."""

    address: int
    stride: int
    is_turned: bool = False


def matrix_of(tensor: Tensor) -> Matrix | None:
    (rows, columns), (down, across) = tensor.shape, tensor.stride()
    if across == 1 or columns == 1:
        return Matrix(tensor.data_ptr(), down * tensor.itemsize if rows > 1 else 0)
    return Matrix(tensor.data_ptr(), across * tensor.itemsize, is_turned=True) if down == 1 else None


class Rows(NamedTuple):
    """How many there are, and the number for which the work is divided."""

    actual: int
    most: int


def is_quicker(shape: Shape) -> bool:
    """Elsewhere torch does better: it has matrix units on Intel's recent servers and Apple's processors."""
    has_matrix_unit = shape.dtype == torch.bfloat16 and shape.target.has("amx-bf16")
    fits = shape.depth * shape.width <= _LARGEST_MATRIX and shape.depth <= _DEEPEST
    return fits and shape.target.vector_bytes >= 32 and not has_matrix_unit


def is_small(shape: Shape, rows: int) -> bool:
    return rows * shape.depth * shape.width < _SMALLEST_PRODUCT


def is_suited(shape: Shape, rows: int) -> bool:
    return rows >= STEPS_PER_BLOCK and not is_small(shape, rows) and is_quicker(shape)


@functools.lru_cache(maxsize=256)
def _rows_by_matrix(shape: Shape, *options: bool) -> tuple[jit.Kernel, int]:
    return jit.Kernel(RowsByMatrix(shape).generate(*options), shape.target), RowsByMatrix.scratch_bytes(shape)


@functools.lru_cache(maxsize=256)
def _sum_over_rows(shape: Shape) -> tuple[jit.Kernel, int, int]:
    partial = shape.depth * shape.in_vectors(shape.width) * shape.wide.itemsize
    return jit.Kernel(SumOverRows(shape).generate(), shape.target), SumOverRows.scratch_bytes(shape), partial


def rows_by_matrix(
    shape: Shape, rows: Rows, operands: list[Matrix], out: int, scratch: Callable[[int], int], available: int
) -> list[threads.Call]:
    """`out = left @ right + addend`, where the third operand may be missing, one row, or `out` itself."""
    (left, right, *addends), stride = operands, shape.width * shape.dtype.itemsize
    blocks = _MULTIPLICATIONS_PER_JOB // (STEPS_PER_BLOCK * shape.depth * shape.width)
    usual = STEPS_PER_BLOCK * min(max(blocks, 2), 64)
    team = min(rows.most // usual, available) or 1
    # Equal runs of rows for each thread, as in the sweeps, so that rows stay in one core's cache.
    jobs = -(-rows.most // (usual * team)) * team
    streams = rows.most * stride >= SMALLEST_STREAMED and all(each.address != out for each in addends)
    kernel, size = _rows_by_matrix(shape, right.is_turned, bool(addends), streams)
    words = [rows.actual, scratch(team * size), *left[:2], *right[:2], out, stride]
    return [threads.Call(kernel, words + [word for each in addends for word in each[:2]], jobs, team)]


def sum_over_rows(
    shape: Shape, rows: Rows, operands: list[Matrix], out: int, scratch: Callable[[int], int], available: int
) -> list[threads.Call]:
    """`out = left.T @ right`"""
    (left, right), matrix, most = operands, shape.depth * shape.width, rows.most
    # Adding up the jobs' matrices must stay a small part of the work, and of the memory.
    jobs = min(max(most // 1024, 2), most * matrix // _MULTIPLICATIONS_PER_JOB, _LARGEST_PARTIALS // matrix)
    jobs = min(jobs, _MOST_PARTIAL_MATRICES) // 2 * 2 or 1
    team, (kernel, size, partial) = min(jobs, available), _sum_over_rows(shape)
    partials = scratch(jobs * partial + team * size)
    words = (rows.actual, partials + jobs * partial, *left[:2], *right[:2], partials)
    adding = totals.adding(partials, jobs, partial, out, shape[:2], shape.dtype, shape.target, available)
    return [threads.Call(kernel, words, jobs, team), adding]
