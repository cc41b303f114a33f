"""Finds the OpenMP library that torch runs on, and starts a parallel region in it.

A region always takes all of the calling thread's team, as torch's own do: asked for fewer, GNU's library ends
the spare threads and has to start them again for the next region.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from pathlib import Path

import torch

from fanin.native.code import Function
from fanin.native.jit import Kernel

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)


class Region:
    """`call(function, argument, 0, 0)` runs a `void (void *)` function on every thread, and waits for all."""

    def __init__(self, address: int, *kept: Kernel) -> None:
        self.address, self.call, self._kept = address, _ENTRY(address), kept


class _SourceLocation(ctypes.Structure):
    """The `ident_t` of LLVM's and Intel's libraries."""

    _fields_ = (("words", ctypes.c_int32 * 4), ("text", ctypes.c_char_p))


_NOWHERE = _SourceLocation((0, 2, 0, 0), b";fanin;kernel;0;0;;")


def through_gnu_interface(library: ctypes.CDLL) -> Region:
    """LLVM's and Intel's libraries offer it too, except on Windows."""
    return Region(_address(library, "GOMP_parallel"))


def through_intel_interface(library: ctypes.CDLL) -> Region:
    fork, location = _address(library, "__kmpc_fork_call"), ctypes.addressof(_NOWHERE)
    code = Function("ptr %thread, ptr %member, ptr %function, ptr %words")
    code.do("call void %function(ptr %words)")
    task, code = Kernel(code), Function("ptr %function, ptr %words, i32 %threads, i32 %flags")
    start, place, member = (code.let(f"inttoptr i64 {at} to ptr") for at in (fork, location, task.address))
    code.do(
        f"call void (ptr, i32, ptr, ...) {start}(ptr {place}, i32 2, ptr {member}, ptr %function, ptr %words)"
    )
    entry = Kernel(code)
    return Region(entry.address, entry, task)


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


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
