"""Numba, set up the one way that the optimiser's loops use it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import intrinsic


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # no folder that Numba may cache in is writable
        return numba.njit(function, nogil=True)


def _count_bits(_: Any, word: Any) -> Any:
    return numba.int64(numba.int64), lambda _, builder, __, args: builder.ctpop(args[0])


count_bits: Any = intrinsic(_count_bits)
