"""Runs a Numba function on torch's threads. Numba's own pool would fight them, and not survive a fork."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from fanin.native import threads

_intrinsic: Any = intrinsic  # its stubs count the typing context among the arguments
_HEADER = 2  # the next job's number, and the number of jobs
_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

if hasattr(os, "register_at_fork"):
    # A loader's threads compile in the background. A child forked meanwhile could never compile anything.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@_intrinsic
def next_job(typing: Any, words: Any) -> Any:
    """A job that no other thread has, or -1 once all are taken."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = context.get_constant(types.int64, 1)
        job = builder.atomic_rmw("add", args[0], one, "monotonic")
        is_open = builder.icmp_signed("<", job, builder.load(builder.gep(args[0], [one])))
        return builder.select(is_open, job, context.get_constant(types.int64, -1))

    return types.int64(words), generate


@_intrinsic
def argument(typing: Any, words: Any, position: Any, kind: Any) -> Any:
    """A kernel's argument: an integer if `kind` is None, or else a pointer to an array of that dtype."""
    result = types.int64 if kind is types.none else types.CPointer(kind.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.load(builder.gep(args[0], [builder.add(args[1], args[1].type(_HEADER))]))
        return word if kind is types.none else builder.inttoptr(word, context.get_value_type(result))

    return result(words, types.int64, kind), generate


@_intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Starts to load the cache line at an address, which need not be valid."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, number = context.get_value_type(types.voidptr), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(args[0], pointer), number(0), number(3), number(1)])
        return context.get_dummy_value()

    return types.void(types.int64), generate


class Parallel:
    """Decorates a function of `words`, which loops over `next_job`. It is compiled at its first call."""

    def __init__(self, function: Callable[[Any], None]) -> None:
        self._function = function
        self._compiled: Any = None

    @property
    def address(self) -> int:
        if self._compiled is None:
            with global_compiler_lock:
                compile_ = numba.cfunc(types.void(types.CPointer(types.int64)), error_model="numpy")
                self._compiled = self._compiled or compile_(self._function)
        return self._compiled.address

    def call(self, words: int) -> None:
        _ENTRY(self.address)(words)

    def __call__(self, jobs: int, *arguments: int | np.ndarray) -> None:
        """The arrays must be contiguous, and of the dtypes that the function reads."""
        words = [value.ctypes.data if isinstance(value, np.ndarray) else value for value in arguments]
        # OpenMP would give each worker thread a team of its own, on top of the model's.
        is_worker = threading.current_thread() is not threading.main_thread()
        threads.run(self, (0, jobs, *words), jobs, 1 if is_worker else None)  # type: ignore[arg-type]
