"""The back end for CPUs: which launch runs a sweep, and which kernel a matrix product."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.backends.llvm import products, tuning, wide_products
from fanin.backends.llvm.arguments import reductions_of
from fanin.backends.llvm.launch import SweepLaunch
from fanin.backends.llvm.parts import parts_of
from fanin.backends.llvm.staging import staged
from fanin.backends.plans import KernelBackend, Launch
from fanin.graph import Graph
from fanin.native import jit, memory
from fanin.program.plan import Sweep
from fanin.program.program import Program

# `products` passes over the whole of a gradient for every few rows, which is slower once it leaves the cache.
_SMALLEST_TILED = 1 << 20


class LlvmBackend(KernelBackend):
    name = "llvm"
    reads_joined = True

    def __init__(self, target: jit.Target | None = None) -> None:
        self.target = target or jit.host()

    def runs_on(self, device: torch.device) -> bool:
        return device.type == "cpu"

    def refusal(self, program: Program) -> str | None:
        dtypes = {
            *program.dtypes,
            *(node.attr.dtype if node.op == "input" else node.attr for node in program.nodes),
        }
        if torch.float16 in dtypes and self.target.is_x86 and not self.target.has("f16c"):
            return "this processor cannot convert float16"
        return super().refusal(program)

    def compile(self, sweep: Sweep) -> Launch:
        return _launch(sweep, self.target)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
        return memory.empty(shape, dtype)

    def rows_by_matrix(self, left: Tensor, right: Tensor, addend: Tensor | None, out: Tensor) -> None:
        if products.is_suited(left, right, self.target):
            products.rows_by_matrix(left, right, addend, out, self.target)
        elif wide_products.is_suited(left, right, self.target):
            wide_products.multiply(left, right, addend, out, self.target)
        else:
            super().rows_by_matrix(left, right, addend, out)

    def sum_over_rows(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        is_tiled = wide_products.is_suited(left.t(), right, self.target)
        if products.is_suited(left, right, self.target) and not (is_tiled and out.numel() >= _SMALLEST_TILED):
            products.sum_over_rows(left, right, out, self.target)
        elif is_tiled:
            wide_products.multiply(left.t(), right, None, out, self.target)
        else:
            super().sum_over_rows(left, right, out)


def _in_turn(sweep: Sweep, launches: Sequence[Launch]) -> Launch:
    """Launches that together do a sweep, and pass values on in buffers numbered after its own."""
    temporaries = [None] * (1 + len(reductions_of(sweep)))

    def run(graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> None:
        own = buffers[: sweep.first_unused] + temporaries
        for launch in launches:
            launch(graph, own, scalars)
        for node in sweep.targets:
            buffers[node.attr.number] = own[node.attr.number]

    return run


def _either(suits: Callable[[Graph], bool], special: Launch, usual: Launch) -> Launch:
    return lambda graph, buffers, scalars: (special if suits(graph) else usual)(graph, buffers, scalars)


def _in_parts(sweep: Sweep, target: jit.Target) -> Launch:
    whole = SweepLaunch(sweep, target)
    if (parts := parts_of(sweep, target)) is None:
        return whole
    launches = [SweepLaunch(parts.edges, target)] if parts.edges else []
    launches.append(SweepLaunch(parts.vertices, target, across_rows=True))
    return _either(functools.partial(tuning.has_many_rows, sweep), _in_turn(sweep, launches), whole)


@functools.lru_cache(maxsize=1024)
def _launch(sweep: Sweep, target: jit.Target) -> Launch:
    usual = _in_parts(sweep, target)
    if (stages := staged(sweep)) is None:
        return usual
    special = _in_turn(sweep, [_in_parts(stage, target) for stage in stages])
    return _either(functools.partial(tuning.repays_staging, stages[1]), special, usual)
