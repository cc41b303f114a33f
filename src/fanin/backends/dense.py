"""Runs a plan's dense steps: matrix products, and work on shared values alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fanin.backends.evaluate import as_matrix, evaluate, full_shape, leaf, rows_of, with_rank
from fanin.graph import Graph
from fanin.program.ir import SHARED, Node
from fanin.program.plan import Dense
from fanin.program.walk import in_order

if TYPE_CHECKING:
    from fanin.backends.plans import KernelBackend

Reader = Callable[[Graph, list[Any], Sequence[float]], Tensor]


def reader(root: Node, dtype: torch.dtype) -> Reader:
    """Evaluates `root`, with a leading axis."""
    nodes = in_order([root])

    def read(graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> Tensor:
        values: dict[Node, Tensor] = {}
        for node in nodes:
            if node.args:
                args = [values[arg] for arg in node.args]
                values[node] = evaluate(node, args, rows_of(node.domain, graph), dtype)
            else:
                values[node] = leaf(node, graph, buffers, scalars, dtype)
        return values[root]

    return read


def _matrix_reader(root: Node, dtype: torch.dtype, stored: torch.dtype) -> Reader:
    """Evaluates `root` as a matrix of `stored`. Most operands are buffers as they stand, or transposed."""
    is_turned = root.op == "permute" and root.domain == SHARED and len(root.shape) == 2
    node = root.args[0] if is_turned else root
    while node.op == "reshape":
        node = node.args[0]
    if node.op != "input" or node.attr.dtype != stored:
        read = reader(root, dtype)
        return lambda *context: as_matrix(read(*context).to(stored))
    number, width = node.attr.number, root.shape[0 if is_turned else -1]

    def read_buffer(graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> Tensor:
        tensor = buffers[number]
        tensor = tensor if tensor.shape[1:] == (width,) else tensor.reshape(-1, width)
        return tensor.t() if is_turned else tensor

    return read_buffer


class DenseLaunch:
    def __init__(self, backend: KernelBackend, step: Dense, frees: list[int], dtype: torch.dtype) -> None:
        self.backend, self.value, self.target = backend, step.value, step.target
        self.reused: int | None = None
        if not step.is_product:
            self.readers = [reader(step.value, dtype)]
            return
        self.readers = [_matrix_reader(arg, dtype, step.value.attr) for arg in step.value.args[:2]]
        if len(step.value.args) == 3:
            self.readers.append(self._addend_reader(step, frees, dtype))

    def _addend_reader(self, step: Dense, frees: list[int], dtype: torch.dtype) -> Reader:
        value, addend = step.value, step.value.args[2]
        if not step.has_bias and (addend.domain, addend.shape) != (value.domain, value.shape):
            read = reader(addend, dtype)

            def read_expanded(graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> Tensor:
                tensor = with_rank(read(graph, buffers, scalars).to(value.attr), len(value.shape))
                return as_matrix(tensor.expand(rows_of(value.domain, graph), *value.shape))

            return read_expanded
        # An addend that nothing else will read can take the result.
        if addend.op == "input" and addend.attr.dtype == value.attr and addend.attr.number in frees:
            operands = {node.attr.number for node in in_order(value.args[:2]) if node.op == "input"}
            self.reused = None if addend.attr.number in operands else addend.attr.number
        return _matrix_reader(addend, dtype, value.attr)

    def __call__(self, graph: Graph, buffers: list[Any], scalars: Sequence[float]) -> None:
        left, *others = [read(graph, buffers, scalars) for read in self.readers]
        shape = full_shape(self.target, graph)
        if self.reused is not None and buffers[self.reused].shape == shape:
            out = buffers[self.reused]
        else:
            out = self.backend.empty(shape, self.target.attr.dtype, graph.device)
        buffers[self.target.attr.number] = out
        if not others:
            out.copy_(left.reshape(shape))
            return
        right, addend = others[0], others[1] if len(others) == 2 else None
        size = (left.shape[1 if self.value.op == "outer" else 0], right.shape[1])
        out = out if shape == size else out.view(size)
        if self.value.op == "outer":
            self.backend.sum_over_rows(left, right, out)
        else:
            self.backend.rows_by_matrix(left, right, addend, out)
