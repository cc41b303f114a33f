"""Linear passes over index arrays. Their indices have been checked; on the CPU they are generated code."""

from __future__ import annotations

import ctypes
import functools

import torch
from torch import Tensor

from fanin.native import memory, threads
from fanin.native.code import Block, Function, Operand
from fanin.native.jit import Kernel

INTEGER = {torch.int32: "i32", torch.int64: "i64"}
_COMPARED_AT_ONCE = 1 << 14
# From here on the result outgrows a core's cache, and its places are asked for so many edges ahead.
_LARGE_SORT, _AHEAD = 1 << 20, 24


@functools.cache
def _count_kernel(index: str) -> Kernel:
    code = Function()
    keys, counts = code.word(1, "ptr"), code.word(2, "ptr")
    with code.loop(0, code.word(0)) as (edge, body):
        key = body.read(index, keys, edge)
        body.write(index, counts, key, body.integer("add", body.read(index, counts, key), 1))
    return Kernel(code)


def count(keys: Tensor, size: int) -> Tensor:
    """How often each of `range(size)` occurs."""
    counts = keys.new_zeros(size)
    if not keys.is_cpu:
        return counts.index_add_(0, keys, torch.ones_like(keys))
    threads.run(_count_kernel(INTEGER[keys.dtype]), (len(keys), keys.data_ptr(), counts.data_ptr()))
    return counts


@functools.cache
def _place_kernel(index: str, has_values: bool, is_large: bool) -> Kernel:
    """For a large array, job 0 fills each run from its start and job 1, with the last edges, from its end."""
    code = Function()
    edges, forward = code.word(0), code.word(1)
    keys, values, placed, starts, stops = (code.word(position, "ptr") for position in range(2, 7))

    def place(block: Block, cursors: str, first: Operand, count: Operand, step: int) -> None:
        def edge_at(turn: Operand) -> str:
            return body.integer("add", first, body.integer("mul", turn, step))

        def key_ahead(turns: int) -> str:
            later = body.integer("smin", body.integer("add", turn, turns), body.integer("sub", count, 1))
            return body.read(index, keys, edge_at(later))

        with block.loop(0, count) as (turn, body):
            if is_large:
                body.prefetch(body.address(index, cursors, key_ahead(2 * _AHEAD)))
                body.prefetch(body.address(index, placed, body.read(index, cursors, key_ahead(_AHEAD))))
            edge = edge_at(turn)
            key, value = body.read(index, keys, edge), body.read(index, values, edge) if has_values else edge
            cursor = body.read(index, cursors, key)
            moved = body.integer("add", cursor, step)
            body.write(index, cursors, key, moved)
            body.write(index, placed, cursor if step > 0 else moved, value)

    if not is_large:
        place(code, starts, 0, edges, 1)
        return Kernel(code)
    with threads.job_loop(code, threads.thread_number(code)) as (job, block):
        with block.when(block.integer("icmp eq", job, 0)) as half:
            place(half, starts, 0, forward, 1)
        with block.when(block.integer("icmp eq", job, 1)) as half:
            place(half, stops, half.integer("sub", edges, 1), half.integer("sub", edges, forward), -1)
    return Kernel(code)


def sort_by_key(keys: Tensor, pointers: Tensor, values: Tensor | None) -> Tensor:
    """`values` (by default their positions) in stable order of `keys`, whose runs start at `pointers`."""
    if not keys.is_cpu:
        order = keys.argsort(stable=True)
        return order.to(keys.dtype) if values is None else values[order]
    is_large, placed = len(keys) >= _LARGE_SORT, memory.empty((len(keys),), keys.dtype)
    jobs = threads.team_for(2) if is_large else 1
    starts = pointers.clone()
    stops = pointers[1:].clone() if jobs > 1 else starts
    source = 0 if values is None else values.data_ptr()
    addresses = (keys.data_ptr(), source, placed.data_ptr(), starts.data_ptr(), stops.data_ptr())
    kernel = _place_kernel(INTEGER[keys.dtype], values is not None, is_large)
    threads.run(kernel, (len(keys), len(keys) // jobs, *addresses), jobs)
    return placed


@functools.cache
def _compare_kernel(left: str, right: str) -> Kernel:
    code = Function()
    size, first, second, differs = code.word(0), *(code.word(i, "ptr") for i in range(1, 4))
    difference = code.variable("i64")
    with threads.job_loop(code, threads.thread_number(code)) as (job, block):
        is_open = block.integer("icmp eq", block.let(f"load atomic i64, ptr {differs} monotonic, align 8"), 0)
        start = block.integer("mul", job, _COMPARED_AT_ONCE)
        stop = block.integer("smin", block.integer("add", start, _COMPARED_AT_ONCE), size)
        block.write("i64", difference, 0, 0)
        with block.loop(start, block.choose(is_open, stop, start)) as (at, body):
            bits = body.integer("xor", body.read(left, first, at), body.read(right, second, at))
            body.write("i64", difference, 0, body.integer("or", body.read("i64", difference), bits))
        with block.when(block.integer("icmp ne", block.read("i64", difference), 0)) as found:
            found.do(f"store atomic i64 1, ptr {differs} monotonic, align 8")
    return Kernel(code, vectorise=True)


def same_values(given: Tensor, kept: Tensor) -> bool:
    """Whether two integer arrays are equal, whatever their widths."""
    if given.shape != kept.shape or given.device != kept.device:
        return False
    if not given.is_cpu or given.dtype not in INTEGER or not (given.is_contiguous() and kept.is_contiguous()):
        return bool((given == kept).all())
    size = given.numel()
    blocks = -(-size // _COMPARED_AT_ONCE)
    kernel = _compare_kernel(INTEGER[given.dtype], INTEGER[kept.dtype])
    differs = ctypes.c_int64(0)
    words = (size, given.data_ptr(), kept.data_ptr(), ctypes.addressof(differs))
    threads.run(kernel, words, blocks, team=1 if blocks <= 4 else None)
    return not differs.value
