"""Skips the tracing of Fanin's own programs when all that they could read is as it was before.

A user's function may read anything, so it is traced at every call. These read only their arguments, and
each call describes those in full: modules by their settings and parts, and tensors by all but their values.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules import module as modules

from fanin.compiler import Runner, as_program, run_trace
from fanin.graph import Graph, as_graph
from fanin.program.ir import Node

PURE_PACKAGES = [
    f"torch.nn.modules.{name}" for name in ("activation", "container", "dropout", "linear", "normalization")
]
"""Where the modules are defined that read nothing but their own public attributes and parts."""

_MOST_RECORDED = 256
_SETTINGS = frozenset({type(None), bool, int, float, str})
_LISTED_SETTINGS = _SETTINGS | {list, tuple}
_HOOKS = ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")
_own_hooks = operator.itemgetter(*(f"_{name}" for name in _HOOKS))
_global_hooks = operator.attrgetter(*(f"_global_{name}" for name in _HOOKS))
_traits = operator.attrgetter("dtype", "layout", "device", "requires_grad")


class _Opaque(Exception):
    """An argument that cannot be described."""


class _Recorded(NamedTuple):
    outputs: tuple[Node, ...]
    dtypes: tuple[torch.dtype, ...]
    picks: list[int]
    scalars: list[float]


def pure_program(function: Callable[..., Any]) -> Callable[..., Any]:
    """`vertex_program` for a function that reads only its arguments, and on a square graph not its sizes.

    With an `edge_index`, its first argument must have a row for each source.
    """
    return as_program(_Replayer(function))


class _Replayer(Runner):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.recorded: dict[tuple[Any, ...], _Recorded | None] = {}

    def call(self, edges: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            graph, key, tensors = _described(edges, args, kwargs)
        except _Opaque:
            return self.traced(edges, args, kwargs, run_trace)
        if recorded := self.recorded.get(key):
            outputs, dtypes, picks, scalars = recorded
            return run_trace(outputs, dtypes, graph, [tensors[pick] for pick in picks], scalars)[0]
        if key in self.recorded:
            return self.traced(graph, args, kwargs, run_trace)
        places, runs = {id(tensor): i for i, tensor in enumerate(tensors)}, []

        def run(
            outputs: Any, dtypes: Any, on: Graph, read: list[Tensor], scalars: list[float]
        ) -> Sequence[Tensor]:
            results = run_trace(outputs, dtypes, on, read, scalars)
            picks = [places.get(id(tensor), -1) for tensor in read]
            runs.append((_Recorded(outputs, dtypes, picks, list(scalars)), results[0]))
            return results

        result = self.traced(graph, args, kwargs, run)
        # Otherwise torch did part of the work, before the program or after it.
        is_whole = (
            len(runs) == 1 and runs[0][1] is result and -1 not in runs[0][0].picks and not result._version
        )
        if len(self.recorded) >= _MOST_RECORDED:
            self.recorded.clear()
        self.recorded[key] = runs[0][0] if is_whole else None
        return result


def _described(
    graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Graph, tuple[Any, ...], list[Tensor]]:
    """The graph, all that a trace can depend on, and the tensors that it can read."""
    if (
        kwargs
        or torch._C._len_torch_function_stack()
        or torch._C._is_any_autocast_enabled()
        or any(_global_hooks(modules))
    ):
        raise _Opaque
    if type(graph) is Tensor and type(args[0]) is Tensor:
        try:
            graph = as_graph(graph, args[0].shape[0])
        except (IndexError, RuntimeError, TypeError, ValueError):
            raise _Opaque from None  # the tracer says more about the cause
    if type(graph) is not Graph:
        raise _Opaque
    (vertices, destinations), edges = graph._sizes, graph.num_edges
    if vertices != destinations or vertices < 2 or edges < 2:  # one row would broadcast
        raise _Opaque
    key: list[Any] = [torch.is_grad_enabled()]
    tensors: list[Tensor] = []
    pending = list(args)
    for value in pending:
        if (kind := type(value)) is Tensor or kind is Parameter:
            if value.is_nested or not (shape := value.shape):
                raise _Opaque
            rows = (shape[0] == vertices, shape[0] == edges)
            key += (_traits(value), shape[1:] if True in rows else shape, rows)
            tensors.append(value)
        elif kind in _SETTINGS or value is graph:
            key.append(kind if value is graph else value)
        elif isinstance(value, tuple):
            key.append((kind, len(value)))
            pending += value
        else:
            _describe_module(value, key, tensors)
    ids = list(map(id, tensors))
    return graph, (*key, *map(ids.index, ids)), tensors


def _describe_module(module: Any, key: list[Any], tensors: list[Tensor]) -> None:
    if not isinstance(module, Module):
        raise _Opaque
    state = module.__dict__
    kind: Any = type(module)
    if (read := _settings_reader(kind, kind.forward, *state)) is None or any(_own_hooks(state)):
        raise _Opaque
    settings = read(state)
    if not _SETTINGS.issuperset(map(type, settings)):
        if not _LISTED_SETTINGS.issuperset(map(type, settings)):
            raise _Opaque
        settings = repr(settings)
    key += (read, settings)
    for name, tensor in (*state["_parameters"].items(), *state["_buffers"].items()):
        if tensor is None:
            continue
        if type(tensor) is not Parameter and type(tensor) is not Tensor:
            raise _Opaque
        key += (name, _traits(tensor), tensor.shape)
        tensors.append(tensor)
    for name, part in state["_modules"].items():
        if part is not None:
            key.append(name)
            _describe_module(part, key, tensors)
    key.append(None)


@functools.lru_cache(maxsize=256)
def _settings_reader(kind: type, forward: Any, *names: str) -> Callable[[Any], Any] | None:
    """For modules of one class with these attributes, if they are pure."""
    homes = (kind.__module__, getattr(forward, "__module__", None) or "")
    is_known = [home.startswith(tuple(PURE_PACKAGES)) for home in homes]
    if not is_known[0] or not (is_known[1] or forward is Module.forward) or "_compiled_call_impl" in names:
        return None
    public = [name for name in names if not name.startswith("_") and name != "inspector"]
    return operator.itemgetter("training", *public)
