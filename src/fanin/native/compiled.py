"""Numba, set up the one way that Fanin's loops use it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from fanin.native import jit  # noqa: F401  # a fork must take its lock after Numba's, so it registers first

# On a graph with shuffled ids, a loop asks for a neighbour's entry so many edges before it reads it.
AHEAD = 32

if hasattr(os, "register_at_fork"):
    # A child that was forked while another thread compiled could never compile anything.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # no folder that Numba may cache in is writable
        return numba.njit(function, nogil=True)


def _count_bits(_: Any, word: Any) -> Any:
    return numba.int64(numba.int64), lambda _, builder, __, args: builder.ctpop(args[0])


count_bits: Any = intrinsic(_count_bits)


def _prefetch(_: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        view, word = context.make_array(array)(context, builder, args[0]), ir.IntType(32)
        stride = cgutils.unpack_tuple(builder, view.strides)[0]
        address = cgutils.pointer_add(builder, view.data, builder.mul(args[1], stride), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])

    return numba.void(array, numba.intp), generate


prefetch: Any = intrinsic(_prefetch)
