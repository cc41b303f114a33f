"""A record of what programs did: the kernels that ran, and the work that stayed in torch."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from fanin.graph import Graph
from fanin.program.ir import EDGE, Node
from fanin.program.program import Program

_INTERNAL = ("torch.", "fanin.program.", "fanin.compiler")


class Ran(NamedTuple):
    """A program ran. `reason` says why, if it ran on the torch back end without being asked to."""

    program: Program
    graph: Graph
    backend: str
    reason: str | None
    # The outputs before any rewrite: what plain gather and scatter would compute.
    traced: tuple[Node, ...]


class Unfused(NamedTuple):
    """Stand-ins became real tensors, `edge_values` numbers of them on edges."""

    reason: str
    file: str
    line: int
    edge_values: int


_record: ContextVar[list[Ran | Unfused] | None] = ContextVar("fanin_record", default=None)
_libraries: ContextVar[tuple[str, ...]] = ContextVar("fanin_libraries", default=_INTERNAL)


@contextmanager
def recording(libraries: tuple[str, ...] = ()) -> Iterator[list[Ran | Unfused]]:
    """Work in a module whose name starts with one of `libraries` is put down to the line that called it."""
    events: list[Ran | Unfused] = []
    token, libraries_token = _record.set(events), _libraries.set(_INTERNAL + libraries)
    try:
        yield events
    finally:
        _record.reset(token)
        _libraries.reset(libraries_token)


def recorded() -> list[Ran | Unfused] | None:
    """The events so far, if they are being recorded."""
    return _record.get()


def note_run(
    program: Program, graph: Graph, backend: str, reason: str | None, traced: tuple[Node, ...]
) -> None:
    if (events := _record.get()) is not None:
        events.append(Ran(program, graph, backend, reason, traced))


def note_unfused(reason: str, file: str, line: int, edge_values: int = 0) -> None:
    if (events := _record.get()) is not None:
        events.append(Unfused(reason, file, line, edge_values))


def calling_line() -> tuple[str, int]:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_libraries.get()):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def note_fallback(func: Any, operands: Sequence[Node], edges: int) -> None:
    if _record.get() is None:
        return
    name = (
        getattr(getattr(func, "__self__", None), "__name__", None)
        if func.__name__ == "__get__"
        else func.__name__
    )
    stored = edges * sum(node.size for node in operands if node.domain == EDGE and node.op != "input")
    note_unfused(f"{name} runs in torch", *calling_line(), stored)
