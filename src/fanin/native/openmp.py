"""Finds the OpenMP library that torch runs on, and starts a parallel region in it.

A region always takes all of the calling thread's team, as torch's own do: asked for fewer, GNU's library ends
the spare threads and has to start them again for the next region.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from fanin.native.code import Function
from fanin.native.jit import Kernel

# Takes the address of a `void (void *)` function and its argument, and returns once every thread has.
Region = Callable[[int, int], None]


class _SourceLocation(ctypes.Structure):
    """The `ident_t` of LLVM's and Intel's libraries."""

    _fields_ = (("words", ctypes.c_int32 * 4), ("text", ctypes.c_char_p))


_NOWHERE = _SourceLocation((0, 2, 0, 0), b";fanin;kernel;0;0;;")


def through_gnu_interface(library: ctypes.CDLL) -> Region:
    """LLVM's and Intel's libraries offer it too, except on Windows."""
    parallel = library["GOMP_parallel"]
    parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return lambda function, argument: parallel(function, argument, 0, 0)


def through_intel_interface(library: ctypes.CDLL) -> Region:
    fork = library["__kmpc_fork_call"]
    fork.argtypes = [ctypes.c_void_p, ctypes.c_int32, ctypes.c_void_p]  # the rest is variadic
    fork.restype = None
    code = Function("ptr %thread, ptr %member, ptr %function, ptr %words")
    code.do("call void %function(ptr %words)")
    task, location = Kernel(code), ctypes.addressof(_NOWHERE)
    return lambda function, argument: fork(
        location, 2, task.address, ctypes.c_void_p(function), ctypes.c_void_p(argument)
    )


def _places() -> list[str | None]:
    """Where torch's own calls are looked up, in order. None stands for the process's global symbols."""
    if sys.platform == "win32":
        return ["libiomp5md.dll"]
    folder = Path(torch.__file__).parent / "lib"
    if sys.platform == "darwin":
        return [str(folder / "libtorch_cpu.dylib")]
    # A preloaded library, such as Intel's, takes the place of the one that torch is linked to.
    return [None, str(folder / "libtorch_cpu.so")]


@functools.cache
def region() -> Region | None:
    for place in _places():
        for through in (through_gnu_interface, through_intel_interface):
            with contextlib.suppress(OSError, AttributeError):  # no such library, or no such function in it
                return through(ctypes.CDLL(place))
    return None
