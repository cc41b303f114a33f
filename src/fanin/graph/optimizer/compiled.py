"""Numba, set up the one way that the optimiser's loops use it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

# On a graph with shuffled ids, a loop asks for a neighbour's entry so many edges before it reads it.
AHEAD = 32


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
