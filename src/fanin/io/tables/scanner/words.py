"""What the loops share, to handle text in words of eight bytes."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

GAVE_UP = -1
LINE_FEED = ord("\n")
U = np.uint64
"""For words, and for indices too: Numba checks a signed one for counting from the end."""
ONES = U(0x0101010101010101)
"""Times a byte, it gives that byte in every place of a word."""
MIXER = U(0x9E3779B97F4A7C15)
"""The multiplier of the hash functions."""

# LLVM inlines such a function, and then drops the counting of references to its arrays.
inlined: Any = numba.njit(forceinline=True, _nrt=False)  # type: ignore[call-overload]


def _word_at(_: Any, text: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(text)(context, builder, args[0]).data, [args[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return numba.uint64(text, numba.int64), generate


def _low_zeros(_: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(0))


word_at: Any = intrinsic(_word_at)
low_zeros: Any = intrinsic(_low_zeros)
