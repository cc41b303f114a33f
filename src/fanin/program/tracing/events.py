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


class Unfused(NamedTuple):
    """Stand-ins became real tensors, `edge_values` numbers of them on edges."""

    reason: str
    file: str
    line: int
    edge_values: int


_record: ContextVar[list[Ran | Unfused] | None] = ContextVar("fanin_record", default=None)


@contextmanager
def recording() -> Iterator[list[Ran | Unfused]]:
    events: list[Ran | Unfused] = []
    token = _record.set(events)
    try:
        yield events
    finally:
        _record.reset(token)


def note_run(program: Program, graph: Graph, backend: str, reason: str | None) -> None:
    if (events := _record.get()) is not None:
        events.append(Ran(program, graph, backend, reason))


def note_unfused(reason: str, file: str, line: int, edge_values: int = 0) -> None:
    if (events := _record.get()) is not None:
        events.append(Unfused(reason, file, line, edge_values))


def note_fallback(func: Any, operands: Sequence[Node], edges: int) -> None:
    if _record.get() is None:
        return
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_INTERNAL):
        frame = frame.f_back
    name = (
        getattr(getattr(func, "__self__", None), "__name__", None)
        if func.__name__ == "__get__"
        else func.__name__
    )
    stored = edges * sum(node.size for node in operands if node.domain == EDGE and node.op != "input")
    note_unfused(f"{name} runs in torch", frame.f_code.co_filename, frame.f_lineno, stored)
