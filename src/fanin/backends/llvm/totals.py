"""Adds up the jobs' shares of a total, in order, so that the thread count does not matter."""

from __future__ import annotations

import functools

import torch

from fanin.backends.llvm.lanes import ELEMENTS
from fanin.backends.llvm.storage import Row
from fanin.native import jit, threads
from fanin.native.code import Function

_VALUES_PER_JOB = 4096


def clearing(address: int, size: int) -> threads.Call:
    return threads.Call(_clearing_kernel(), (address, size))


def adding(
    shares: int,
    count: int,
    stride: int,
    out: int,
    shape: tuple[int, int],
    dtype: torch.dtype,
    target: jit.Target,
    available: int,
) -> threads.Call:
    """Sums `count` matrices, `stride` bytes apart, whose rows are whole vectors of at least 32 bits."""
    rows, width = shape
    rows_per_job = -(-_VALUES_PER_JOB // width)
    jobs = -(-rows // rows_per_job)
    words = (shares, count, stride, out, rows, rows_per_job)
    return threads.Call(_adding_kernel(width, dtype, target), words, jobs, min(jobs, available))


@functools.cache
def _clearing_kernel() -> jit.Kernel:
    code = Function()
    arguments = (("ptr", code.word(0, "ptr")), ("i8", 0), ("i64", code.word(1)), ("i1", 0))
    code.call("void", "llvm.memset.p0.i64", *arguments)
    return jit.Kernel(code)


@functools.lru_cache(maxsize=256)
def _adding_kernel(width: int, dtype: torch.dtype, target: jit.Target) -> jit.Kernel:
    code, wide = Function(), torch.promote_types(dtype, torch.float32)
    lanes, element = target.vector_bytes // wide.itemsize, ELEMENTS[wide]
    pitch = -(-width // lanes) * target.vector_bytes
    shares, count, stride = code.word(0, "ptr"), code.word(1), code.word(2)
    out, rows, rows_per_job = code.word(3, "ptr"), code.word(4), code.word(5)
    with threads.job_loop(code, threads.thread_number(code)) as (job, block):
        start = block.integer("mul", job, rows_per_job)
        stop = block.integer("smin", block.integer("add", start, rows_per_job), rows)
        with block.loop(1, count) as (number, outer):
            ends = (outer.integer("mul", row, pitch) for row in (start, stop))
            with outer.loop(next(ends), next(ends), target.vector_bytes) as (offset, body):
                first, other = (
                    Row(body.address("i8", body.offset(shares, i, stride), offset), wide) for i in (0, number)
                )
                total, share = (each.load(body, 0, lanes, lanes, element) for each in (first, other))
                first.store(body, 0, lanes, total + share)
        with block.loop(start, stop) as (row, outer):
            source, result = outer.offset(shares, row, pitch), outer.offset(out, row, width * dtype.itemsize)
            for body, column, columns in outer.runs(width, lanes):
                total = Row(body.offset(source, column, wide.itemsize), wide).load(
                    body, 0, lanes, lanes, element
                )
                Row(body.offset(result, column, dtype.itemsize), dtype).store(body, 0, columns, total)
    return jit.Kernel(code, target)
