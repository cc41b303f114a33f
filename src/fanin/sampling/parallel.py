"""Runs a Numba function on torch's threads. Numba's own pool would fight them, and not survive a fork."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from fanin.native import threads
from fanin.native.code import Function
from fanin.native.jit import Kernel

_ROWS_PER_JOB = 256


class Parallel:
    """Decorates `function(low, high, *arguments)`, which threads call for the rows from `low` up to `high`.

    Its arguments are integers, and pointers to the contiguous arrays that are given. It is compiled for their
    dtypes at its first call.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, rows: int, *arguments: int | np.ndarray) -> None:
        dtypes = tuple([x.dtype if isinstance(x, np.ndarray) else None for x in arguments])
        function = self._compiled.get(dtypes) or self._compile(dtypes)
        words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments]
        # OpenMP would give each worker thread a team of its own, on top of the model's.
        team = None if threading.current_thread() is threading.main_thread() else 1
        threads.run(
            _job_kernel(len(words)), (function.address, rows, *words), -(-rows // _ROWS_PER_JOB), team
        )

    def _compile(self, dtypes: tuple[Any, ...]) -> Any:
        kinds = [numba.int64 if x is None else numba.types.CPointer(numba.from_dtype(x)) for x in dtypes]
        with global_compiler_lock:
            if dtypes not in self._compiled:
                signature = numba.void(numba.int64, numba.int64, *kinds)
                self._compiled[dtypes] = numba.cfunc(signature, error_model="numpy")(self._function)
        return self._compiled[dtypes]


@functools.cache
def _job_kernel(arguments: int) -> Kernel:
    """Calls a function for each job's rows. A pointer is passed as any other 64-bit word is."""
    code = Function()
    function, rows, *words = code.word(0, "ptr"), *(code.word(i) for i in range(1, 2 + arguments))
    with threads.job_loop(code, threads.thread_number(code)) as (job, block):
        first = block.integer("mul", job, _ROWS_PER_JOB)
        stop = block.integer("smin", block.integer("add", first, _ROWS_PER_JOB), rows)
        block.do(f"call void {function}({', '.join(f'i64 {word}' for word in (first, stop, *words))})")
    return Kernel(code)
