"""Times a model on this CPU, and finds the passes over edges that it makes."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from fanin.backends.llvm import LlvmBackend
from fanin.backends.plans import KernelBackend, Launch
from fanin.backends.selection import use_backend
from fanin.graph import Graph
from fanin.program.plan import Sweep
from fanin.traffic.workload import Workload

_REPEATS = 3
_passes: ContextVar[list[tuple[Graph, Sweep, float]]] = ContextVar("fanin_passes")


@dataclass(frozen=True)
class Profile:
    """One call of a model: its kernels that loop over edges, their measured time, and the whole call's.

    `unmodelled` names the layers that do some work on edges in torch, which counts as dense.
    """

    workloads: tuple[Workload, ...]
    aggregation_seconds: float
    seconds: float
    unmodelled: tuple[str, ...] = ()

    @property
    def dense_seconds(self) -> float:
        return self.seconds - self.aggregation_seconds


class _TimedBackend(LlvmBackend):
    # Step by step on small graphs too, since a script cannot be timed in parts.
    run = KernelBackend.run

    def compile(self, sweep: Sweep) -> Launch:
        launch = super().compile(sweep)

        def timed(graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> None:
            start = time.perf_counter()
            launch(graph, buffers, scalars)
            _passes.get([]).append((graph, sweep, time.perf_counter() - start))

        return timed if sweep.phases else launch


# Programs keep their kernels for each back end object.
_timed_backend = functools.cache(_TimedBackend)


def measure(model: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Profile:
    """The quickest of a few calls of `model(*inputs, **keywords)`, accelerated and without gradients.

    As in `explain`, `model` is a module, of which a copy runs, or a vertex program. It runs on the CPU.
    """
    from fanin.nn.explanation import explain, trial_copy

    with torch.no_grad(), use_backend(_timed_backend()):
        layers = explain(model, *inputs, **keywords).layers
        with trial_copy(model) as copy:
            calls = [_timed_call(lambda: copy(*inputs, **keywords)) for _ in range(_REPEATS)]
    seconds, passes = min(calls, key=lambda call: call[0])
    return Profile(
        tuple(Workload.of_sweep(graph, sweep) for graph, sweep, _ in passes),
        sum(spent for _, _, spent in passes),
        seconds,
        tuple(
            layer.name or layer.type
            for layer in layers
            if layer.unfused or any("[torch" in summary for summary in layer.fused)
        ),
    )


def _timed_call(call: Callable[[], object]) -> tuple[float, list[tuple[Graph, Sweep, float]]]:
    token = _passes.set([])
    try:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start, _passes.get()
    finally:
        _passes.reset(token)
