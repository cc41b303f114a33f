"""A sign of life that does not need Python's lock.

METIS, a JSON parser and many other libraries hold the lock for as long as they run. A Python thread would
fall silent meanwhile, and its rank would be taken for dead. So this thread runs machine code.
"""

from __future__ import annotations

import ctypes
import socket
import sys
import threading
from collections.abc import Iterable
from typing import Any

from fanin.native.code import Function
from fanin.native.jit import Kernel

# White space, so that it may come between the lines of JSON on the same socket.
_BEAT = ord(" ")


class Pulse:
    """Sends a byte on each non-blocking socket at every interval. They must stay open until `stop`."""

    def __init__(self, sockets: Iterable[socket.socket], seconds: float) -> None:
        self._lock = _python("PyThread_allocate_lock", ctypes.c_void_p)()
        _python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(self._lock, 1)
        send = ctypes.CDLL("ws2_32" if sys.platform == "win32" else None).send
        functions = (send, ctypes.pythonapi.PyThread_acquire_lock_timed)
        numbers = [each.fileno() for each in sockets]
        words: list[Any] = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
        words += [self._lock, int(seconds * 1e6), _BEAT, len(numbers), *numbers]
        self._kernel = Kernel(_loop())
        array = (ctypes.c_int64 * len(words))(*words)
        self._thread = threading.Thread(target=self._kernel.call, args=(array,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        _python("PyThread_release_lock", None, ctypes.c_void_p)(self._lock)
        self._thread.join()


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _loop() -> Function:
    """Sends to every socket, then waits for the lock, until it gets that."""
    code = Function()
    send, acquire, lock = (code.word(position, "ptr") for position in range(3))
    microseconds, beat, count, sockets = (
        code.word(3),
        code.word_address(4),
        code.word(5),
        code.word_address(6),
    )
    with code.loop(0, 1 << 62) as (_, turn):
        with turn.loop(0, count) as (index, each):
            each.let(f"call i32 {send}(i64 {each.read('i64', sockets, index)}, ptr {beat}, i64 1, i32 0)")
        acquired = turn.let(f"call i32 {acquire}(ptr {lock}, i64 {microseconds}, i32 0)")
        with turn.when(turn.let(f"icmp ne i32 {acquired}, 0")) as stopped:
            stopped.do("ret void")
    return code
