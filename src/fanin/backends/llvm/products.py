"""The two matrix products of a layer: many rows by a small matrix, and that matrix's gradient.

On these shapes torch's BLAS reaches less than half of an AMD processor's rate, and its results depend on the
thread count.
"""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from fanin.backends.buffers import in_memory, with_plain_rows
from fanin.backends.llvm.product_kernel import ROWS_PER_BLOCK, Generator, Shape
from fanin.backends.llvm.storage import SMALLEST_STREAMED
from fanin.backends.llvm.totals import add_lines
from fanin.native import jit, memory, threads

_LARGEST_MATRIX, _DEEPEST = 1 << 21, 4096
_SMALLEST_PRODUCT = 1 << 18  # multiplications; under this, compiling and launching cost more than they save
_MULTIPLICATIONS_PER_JOB = 1 << 20
_WHOLE_BLOCKS = 24  # rows; a multiple of either height of a block
_MOST_PARTIAL_MATRICES, _LARGEST_PARTIALS = 32, 1 << 23


@functools.lru_cache(maxsize=256)
def _rows_by_matrix_kernel(
    width: int, dtype: torch.dtype, target: jit.Target, has_addend: bool, streams: bool
) -> jit.Kernel:
    generator = Generator(Shape(width, dtype, target))
    generator.rows_by_matrix(has_addend, streams)
    return jit.Kernel(generator.code, target)


@functools.lru_cache(maxsize=256)
def _sum_over_rows_kernel(width: int, dtype: torch.dtype, target: jit.Target) -> jit.Kernel:
    generator = Generator(Shape(width, dtype, target))
    generator.sum_over_rows()
    return jit.Kernel(generator.code, target)


@functools.lru_cache(maxsize=256)
def _padded_width(width: int, dtype: torch.dtype, target: jit.Target) -> int:
    return Shape(width, dtype, target).padded_width


def is_suited(left: Tensor, right: Tensor, target: jit.Target) -> bool:
    """Elsewhere torch does better: it has matrix units for half precision and on Apple's processors."""
    (rows, depth), width = left.shape, right.shape[1]
    fits = depth * width <= _LARGEST_MATRIX and depth <= _DEEPEST
    is_worth_it = rows >= ROWS_PER_BLOCK and rows * depth * width >= _SMALLEST_PRODUCT
    return fits and is_worth_it and left.itemsize >= 4 and target.vector_bytes >= 32


def rows_by_matrix(
    left: Tensor, right: Tensor, addend: Tensor | None, out: Tensor, target: jit.Target
) -> None:
    """`out = left @ right + addend`, where `addend` may be one row, or `out` itself."""
    (rows, depth), width, dtype = left.shape, right.shape[1], left.dtype
    usual = ROWS_PER_BLOCK * min(max(_MULTIPLICATIONS_PER_JOB // (ROWS_PER_BLOCK * depth * width), 2), 64)
    team, size = threads.team_for(rows // usual), dtype.itemsize
    # Equal runs of rows for each thread, as in the sweeps, so that rows stay in one core's cache.
    jobs = -(-rows // (usual * team)) * team
    per_job = -(-rows // (jobs * _WHOLE_BLOCKS)) * _WHOLE_BLOCKS
    packed = memory.scratch(team * depth * _padded_width(width, dtype, target) * size)
    (left, stride), right = with_plain_rows(left, depth), in_memory(right)
    down, across = right.stride()
    words = [rows, per_job, depth, left.data_ptr(), stride, right.data_ptr(), down * size, out.data_ptr()]
    words += (across * size, packed.data_ptr())
    is_in_place = addend is not None and addend.data_ptr() == out.data_ptr()
    if addend is not None:
        addend, stride = with_plain_rows(addend, width)
        words += (addend.data_ptr(), stride if addend.shape[0] > 1 else 0)
    streams = rows * width * size >= SMALLEST_STREAMED and not is_in_place
    threads.run(_rows_by_matrix_kernel(width, dtype, target, addend is not None, streams), words, jobs, team)


def sum_over_rows(left: Tensor, right: Tensor, out: Tensor, target: jit.Target) -> None:
    """`out = left.T @ right`"""
    (rows, depth), width, dtype = left.shape, right.shape[1], left.dtype
    matrix = depth * width
    # Adding up the jobs' matrices must stay a small part of the work, and of the memory.
    jobs = min(max(rows // 1024, 2), rows * matrix // _MULTIPLICATIONS_PER_JOB, _LARGEST_PARTIALS // matrix)
    jobs = min(jobs, _MOST_PARTIAL_MATRICES) // 2 * 2 or 1
    partials = out if jobs == 1 else memory.scratch(jobs * matrix * dtype.itemsize)
    (left, left_stride), (right, right_stride) = with_plain_rows(left, depth), with_plain_rows(right, width)
    words = (rows, -(-rows // jobs), depth, left.data_ptr(), left_stride, right.data_ptr(), right_stride)
    threads.run(_sum_over_rows_kernel(width, dtype, target), (*words, partials.data_ptr()), jobs)
    if jobs > 1:
        add_lines(partials.data_ptr(), jobs, matrix * dtype.itemsize, out)
