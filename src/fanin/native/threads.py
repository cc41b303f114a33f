"""Runs a kernel on torch's own threads: a second pool would fight them for the cores."""

from __future__ import annotations

import functools
import os
import struct
import threading
from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import torch

from fanin.native import openmp
from fanin.native.code import Block, Function
from fanin.native.jit import Kernel

# Before a kernel's own words lie these, and before them each thread's counter, on a cache line of its own.
_TICKET, _TEAM, _JOBS = -3, -2, -1
_SPACING = 16
_forked = False


class Call(NamedTuple):
    """The arguments of `run`."""

    kernel: Kernel
    words: Sequence[int]
    jobs: int = 1
    team: int = 1


def _after_fork() -> None:
    # OpenMP's threads do not survive a fork, and it would wait for them for ever.
    global _forked
    _forked = True
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fanin")


def team_for(jobs: int) -> int:
    return 1 if jobs <= 1 else min(torch.get_num_threads(), jobs)


def region() -> openmp.Region | None:
    return None if _forked else openmp.region()


@functools.lru_cache(maxsize=1024)
def _block_format(team: int, words: int) -> struct.Struct:
    return struct.Struct(f"{8 * _SPACING * team}x{words - _TICKET}q")


def block_of(words: Sequence[int], jobs: int, team: int) -> tuple[array[int], int]:
    """What a team's threads share, and the position in it of the kernel's own words."""
    return array("q", _block_format(team, len(words)).pack(0, team, jobs, *words)), _SPACING * team - _TICKET


def run(kernel: Kernel, words: Sequence[int], jobs: int = 1, team: int | None = None) -> None:
    """Calls `kernel(words)` on a team of threads at once. They share the jobs through `job_loop`."""
    team = team or team_for(jobs)
    block, position = block_of(words, jobs, team)
    address = block.buffer_info()[0] + 8 * position
    if team == 1:
        kernel.call(address)
    elif (parallel := region()) is not None:
        parallel.call(kernel.address, address, 0, 0)
    else:
        _run_in_pool(kernel, address, team)


def job_count(code: Function) -> str:
    return code.word(_JOBS)


def thread_number(code: Function) -> str:
    """From 0 to the size of the team; any further thread returns here. A kernel asks once, at its start."""
    number = code.let(f"atomicrmw add ptr {code.word_address(_TICKET)}, i64 1 monotonic")
    code.leave_if(code.integer("icmp sge", number, code.word(_TEAM)))
    return number


@contextmanager
def job_loop(code: Function, thread: str) -> Iterator[tuple[str, Block]]:
    """Runs each job once. A thread does its own run of them, then helps the others with theirs.

    One counter for all would move between cores at every job, and scatter each core's rows over the caches.
    """
    team, jobs = code.word(_TEAM), code.word(_JOBS)
    with code.loop(0, team) as (turn, block):
        owner = block.integer("urem", block.integer("add", thread, turn), team)
        first, stop = (
            block.integer("udiv", block.integer("mul", block.integer("add", owner, i), jobs), team)
            for i in (0, 1)
        )
        counter = block.offset(code.word_address(_TICKET - _SPACING), owner, -8 * _SPACING)
        with block.shared_loop(counter, block.integer("sub", stop, first)) as (number, body):
            yield body.integer("add", first, number), body


def _run_in_pool(kernel: Kernel, address: int, threads: int) -> None:
    others = []
    try:
        # Once the main thread has ended, as in an `atexit` function, a pool takes no more work.
        for _ in range(threads - 1 if threading.main_thread().is_alive() else 0):
            others.append(_pool().submit(kernel.call, address))
        kernel.call(address)
    finally:
        # Even Ctrl-C must wait: the other threads are still writing to the caller's buffers.
        interrupt = None
        while not all(other.done() for other in others):
            try:
                for other in others:
                    other.result()
            except KeyboardInterrupt as error:
                interrupt = error
        if interrupt is not None:
            raise interrupt
