"""Runs several kernels in turn from one call, since Python takes longer to start a small one than it runs."""

from __future__ import annotations

import functools
from array import array
from collections.abc import Iterable

import torch

from fanin.native import memory, threads
from fanin.native.code import Function
from fanin.native.jit import Kernel

# A word's top bits number a value that is known only at each run, and the rest is added to that value.
_SHIFT = 48
_ZERO, _CALLS, _COUNT, _REGION, _BLOCK, _SCRATCH, _FIRST_GIVEN = range(7)
# A line of the table of calls.
_KERNEL, _TEAM, _TEMPLATE, _LENGTH, _POSITION, _LINE = range(6)

SCRATCH = _SCRATCH << _SHIFT
"""Stands for the address of a run's own memory."""


def given(number: int) -> int:
    """Stands for one of the values that each run is given. An offset may be added to it."""
    return _FIRST_GIVEN + number << _SHIFT


def available_threads() -> int:
    """Only OpenMP's threads can be started from machine code."""
    return torch.get_num_threads() if threads.region() else 1


class Sequence:
    def __init__(self, calls: Iterable[threads.Call], scratch_bytes: int) -> None:
        self._kept, self._table, longest, is_parallel = [], array("q"), 0, False
        for kernel, words, jobs, team in calls:
            block, position = threads.block_of(words, jobs, team)
            self._kept.append((kernel, block))
            self._table.extend((kernel.address, team, block.buffer_info()[0], len(block), position))
            longest, is_parallel = max(longest, len(block)), is_parallel or team > 1
        self._region = threads.region() if is_parallel else None
        region = self._region.address if self._region else 0
        self._start = array("q", (0, self._table.buffer_info()[0], len(self._kept), region))
        self._block_at, self._bytes, self._kernel = (
            scratch_bytes,
            scratch_bytes + memory.kept_apart(8 * longest),
            _driver(),
        )

    def run(self, values: array[int]) -> None:
        scratch = memory.scratch(self._bytes)
        address = scratch.data_ptr()
        words = self._start + array("q", (address + self._block_at, address)) + values
        self._kernel.call(words.buffer_info()[0])


@functools.cache
def _driver() -> Kernel:
    code = Function()
    block = code.word(_BLOCK, "ptr")
    with code.loop(0, code.word(_COUNT)) as (number, call):
        line = call.offset(code.word(_CALLS, "ptr"), number, 8 * _LINE)
        kernel, template = (
            call.let(f"load ptr, ptr {call.address('i64', line, i)}") for i in (_KERNEL, _TEMPLATE)
        )
        with call.loop(0, call.read("i64", line, _LENGTH)) as (i, body):
            word = body.read("i64", template, i)
            value = body.read("i64", code.word_address(_ZERO), body.integer("lshr", word, _SHIFT))
            body.write(
                "i64", block, i, body.integer("add", value, body.integer("and", word, (1 << _SHIFT) - 1))
            )
        words, team = (
            call.address("i64", block, call.read("i64", line, _POSITION)),
            call.read("i64", line, _TEAM),
        )
        with call.when(call.integer("icmp eq", team, 1)) as alone:
            alone.do(f"call void {kernel}(ptr {words})")
        with call.when(call.integer("icmp ne", team, 1)) as together:
            together.do(f"call void {code.word(_REGION, 'ptr')}(ptr {kernel}, ptr {words}, i32 0, i32 0)")
    return Kernel(code)
