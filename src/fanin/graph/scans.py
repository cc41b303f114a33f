"""Questions about a whole index array, each answered in one pass that stops soon after it knows."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import torch
from torch import Tensor

from fanin.native import threads
from fanin.native.code import Block, Function
from fanin.native.jit import Kernel

INTEGER = {torch.int32: "i32", torch.int64: "i64"}
_JOB_LENGTH, _FEW_JOBS = 1 << 14, 4


def is_scannable(array: Tensor) -> bool:
    return array.is_cpu and array.dtype in INTEGER and array.is_contiguous()


def same_values(given: Tensor, kept: Tensor) -> bool:
    """Whether two integer arrays are equal, whatever their widths."""
    if given.shape != kept.shape or given.device != kept.device:
        return False
    if not (is_scannable(given) and is_scannable(kept)):
        return bool((given == kept).all())
    kernel = _pair_kernel("ne", INTEGER[given.dtype], INTEGER[kept.dtype])
    return not _finds(kernel, given.numel(), given.data_ptr(), kept.data_ptr())


def is_ascending(keys: Tensor) -> bool:
    """Whether no element of a scannable vector is below the one before it."""
    index, start = INTEGER[keys.dtype], keys.data_ptr()
    return not _finds(_pair_kernel("sgt", index, index), keys.numel() - 1, start, start + keys.itemsize)


def has_loops(ends: Tensor) -> bool:
    """Whether an edge ends where it starts. Each row must be contiguous."""
    if not ends.is_cpu:
        return bool(torch.eq(*ends).any())
    index, start = INTEGER[ends.dtype], ends.data_ptr()
    return _finds(
        _pair_kernel("eq", index, index), ends.shape[1], start, start + ends.stride(0) * ends.itemsize
    )


def copy_if_in_range(edge_index: Tensor, sizes: tuple[int, int], out: Tensor) -> bool:
    """Whether each row of a scannable `edge_index` lies within its size. If so, `out` now holds a copy."""
    kernel = _stray_kernel(INTEGER[edge_index.dtype], INTEGER[out.dtype])
    return not _finds(kernel, out.numel(), edge_index.data_ptr(), out.data_ptr(), out.shape[1], *sizes)


@functools.cache
def _pair_kernel(comparison: str, left: str, right: str) -> Kernel:
    """Compares two arrays, element by element."""

    def holds(block: Block, at: str) -> str:
        first, second = block.function.word(2, "ptr"), block.function.word(3, "ptr")
        return block.integer(f"icmp {comparison}", block.read(left, first, at), block.read(right, second, at))

    return _search_kernel(holds)


@functools.cache
def _stray_kernel(given: str, kept: str) -> Kernel:
    def strays(block: Block, at: str) -> str:
        word = block.function.word
        value = block.read(given, word(2, "ptr"), at)
        block.write(kept, word(3, "ptr"), at, value)
        size = block.choose(block.integer("icmp slt", at, word(4)), word(5), word(6))
        return block.integer("icmp uge", value, size)  # without its sign, a negative index is huge

    return _search_kernel(strays)


def _search_kernel(holds: Callable[[Block, str], str]) -> Kernel:
    """Sets a flag if `holds` at any position. The words from 2 on are those of `holds`."""
    code = Function()
    length, flag, found = code.word(0), code.word(1, "ptr"), code.variable("i1")
    with threads.job_loop(code, threads.thread_number(code)) as (job, block):
        is_open = block.integer("icmp eq", block.let(f"load atomic i64, ptr {flag} monotonic, align 8"), 0)
        start = block.integer("mul", job, _JOB_LENGTH)
        stop = block.integer("smin", block.integer("add", start, _JOB_LENGTH), length)
        block.do(f"store i1 0, ptr {found}")
        with block.loop(start, block.choose(is_open, stop, start)) as (at, body):
            so_far = body.let(f"or i1 {body.let(f'load i1, ptr {found}')}, {holds(body, at)}")
            body.do(f"store i1 {so_far}, ptr {found}")
        with block.when(block.let(f"load i1, ptr {found}")) as raising:
            raising.do(f"store atomic i64 1, ptr {flag} monotonic, align 8")
    return Kernel(code, vectorise=True)


def _finds(kernel: Kernel, length: int, *words: int) -> bool:
    flag, jobs = ctypes.c_int64(0), -(-length // _JOB_LENGTH)
    threads.run(kernel, (length, ctypes.addressof(flag), *words), jobs, 1 if jobs <= _FEW_JOBS else None)
    return bool(flag.value)
