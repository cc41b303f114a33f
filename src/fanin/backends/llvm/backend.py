"""The back end for CPUs: which launch runs a sweep, and which kernel a matrix product."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.backends.buffers import in_memory, with_plain_rows
from fanin.backends.llvm import products, tuning, wide_products
from fanin.backends.llvm.arguments import reductions_of
from fanin.backends.llvm.launch import SweepLaunch, whole_launch
from fanin.backends.llvm.parts import parts_of
from fanin.backends.llvm.product_steps import Shape
from fanin.backends.llvm.scripting import bounds_of, script_of
from fanin.backends.llvm.staging import staged
from fanin.backends.plans import KernelBackend, Launch
from fanin.graph import Graph
from fanin.native import jit, memory, threads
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

    def run(
        self, program: Program, graph: Graph, inputs: Sequence[Tensor], scalars: Sequence[float]
    ) -> list[Tensor]:
        if (bounds := bounds_of(graph)) is not None:
            if (script := program.compiled.get((self, bounds), False)) is False:
                script = program.compiled[self, bounds] = script_of(self, program, bounds, self.target)
            if script is not None and (outputs := script.run(graph, inputs, scalars)) is not None:
                return outputs  # type: ignore[no-any-return]
        return super().run(program, graph, inputs, scalars)

    def rows_by_matrix(self, left: Tensor, right: Tensor, addend: Tensor | None, out: Tensor) -> None:
        shape = Shape(left.shape[1], right.shape[1], left.dtype, self.target)
        if products.is_suited(shape, left.shape[0]):
            right = in_memory(right)
            right = right if products.matrix_of(right) else right.contiguous()
            addends = [] if addend is None else [_by_rows(addend)]
            _multiply(products.rows_by_matrix, shape, left.shape[0], [_by_rows(left), right, *addends], out)
        elif wide_products.is_suited(left, right, self.target):
            wide_products.multiply(left, right, addend, out, self.target)
        else:
            super().rows_by_matrix(left, right, addend, out)

    def sum_over_rows(self, left: Tensor, right: Tensor, out: Tensor) -> None:
        shape = Shape(left.shape[1], right.shape[1], left.dtype, self.target)
        is_suited = products.is_suited(shape, left.shape[0])
        if (not is_suited or out.numel() >= _SMALLEST_TILED) and wide_products.is_suited(
            left.t(), right, self.target
        ):
            wide_products.multiply(left.t(), right, None, out, self.target)
        elif is_suited:
            _multiply(products.sum_over_rows, shape, left.shape[0], [_by_rows(left), _by_rows(right)], out)
        else:
            super().sum_over_rows(left, right, out)


def _by_rows(matrix: Tensor) -> Tensor:
    return with_plain_rows(matrix, matrix.shape[1])[0]


def _multiply(
    write: Callable[..., list[threads.Call]], shape: Shape, rows: int, operands: list[Tensor], out: Tensor
) -> None:
    alive, matrices = memory.Alive(), list(map(products.matrix_of, operands))
    for call in write(
        shape, products.Rows(rows, rows), matrices, out.data_ptr(), alive.scratch, torch.get_num_threads()
    ):
        threads.run(*call)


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
    whole = whole_launch(sweep, target)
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
