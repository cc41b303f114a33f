"""Adds up the jobs' shares of a total, in order, so that the thread count does not matter."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from fanin.backends.llvm.lanes import ELEMENTS
from fanin.native import jit, threads
from fanin.native.code import Function

_COLUMNS_PER_JOB = 4096


@functools.cache
def _kernel(dtype: torch.dtype) -> jit.Kernel:
    code, element = Function(), ELEMENTS[dtype]
    first, lines, stride = code.word(0, "ptr"), code.word(1), code.word(2)
    out, columns = code.word(3, "ptr"), code.word(4)
    with threads.job_loop(code, threads.thread_number(code)) as (job, block):
        start = block.integer("mul", job, _COLUMNS_PER_JOB)
        stop = block.integer("smin", block.integer("add", start, _COLUMNS_PER_JOB), columns)
        with block.loop(start, stop) as (column, body):
            body.do(f"store {element} 0.0, ptr {body.address(element, out, column)}")
        with block.loop(0, lines) as (number, outer):
            line = outer.offset(first, number, stride)
            with outer.loop(start, stop) as (column, body):
                target, share = (body.address(element, base, column) for base in (out, line))
                left, right = (body.let(f"load {element}, ptr {address}") for address in (target, share))
                body.do(f"store {element} {body.let(f'fadd {element} {left}, {right}')}, ptr {target}")
    return jit.Kernel(code, vectorise=True)


def add_lines(address: int, lines: int, stride: int, out: Tensor) -> None:
    columns = out.numel()
    words = (address, lines, stride, out.data_ptr(), columns)
    threads.run(_kernel(out.dtype), words, -(-columns // _COLUMNS_PER_JOB))
