"""Elementwise work between layers. On a large tensor, torch spends most of it faulting in fresh memory."""

from collections.abc import Callable

import torch
from torch import Tensor

from fanin.compiler import vertex_program
from fanin.graph import Graph
from fanin.program.tracing import Vertex

_SMALLEST_FAULTING = 1 << 22


def pooled(function: Callable[..., Tensor], *rows: Tensor) -> Tensor:
    """`function(*rows)` for tensors of one shape, with its result and gradients in reused memory."""
    if any(x.numel() < _SMALLEST_FAULTING or not x.is_cpu or x.shape != rows[0].shape for x in rows):
        return function(*rows)
    return on_rows(function, *rows)


def on_rows(function: Callable[..., Tensor], *rows: Tensor) -> Tensor:
    """`function(*rows)` as a program on a graph without edges."""
    return _program(Graph(rows[0].new_empty((2, 0), dtype=torch.int32), len(rows[0])), function, rows)


@vertex_program
def _program(v: Vertex, function: Callable[..., Tensor], rows: tuple[Tensor, ...]) -> Tensor:
    return function(*map(v.vertices, rows))
