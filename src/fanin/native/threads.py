"""Runs a kernel on torch's own threads: a second pool would fight them for the cores."""

from __future__ import annotations

import ctypes
import functools
import os
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from fanin.native.jit import Kernel

_forked = False


def _after_fork() -> None:
    # OpenMP's threads do not survive a fork, and it would wait for them for ever.
    global _forked
    _forked = True
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _openmp_parallel() -> Callable[[int, int, int, int], None] | None:
    """`GOMP_parallel` of whichever OpenMP library torch is linked to, if it has one."""
    for library in Path(torch.__file__).parent.glob("lib/libtorch_cpu.*"):
        if library.suffix in (".so", ".dylib"):
            parallel = getattr(ctypes.CDLL(str(library)), "GOMP_parallel", None)
            if parallel is not None:
                parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
                parallel.restype = None
            return parallel
    return None


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fanin")


def run(kernel: Kernel, words: Sequence[int], threads: int = 1) -> array[int]:
    """Calls `kernel(words)` on so many threads at once, and returns the words as it left them."""
    block = array("q", words)
    address = block.buffer_info()[0]
    if threads <= 1:
        kernel.call(address)
    elif not _forked and (parallel := _openmp_parallel()) is not None:
        parallel(kernel.address, address, threads, 0)
    else:
        _run_in_pool(kernel, address, threads)
    return block


def _run_in_pool(kernel: Kernel, address: int, threads: int) -> None:
    others = []
    try:
        for _ in range(threads - 1):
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
