"""Decides which graphs get a `Script`, and writes a plan as one."""

from __future__ import annotations

import math

import torch

from fanin.backends.dense import DenseLaunch, Reader
from fanin.backends.evaluate import as_matrix, evaluate, rows_of
from fanin.backends.llvm import products, tuning
from fanin.backends.llvm.launch import whole_launch
from fanin.backends.llvm.parts import parts_of
from fanin.backends.llvm.product_steps import Shape
from fanin.backends.llvm.script import Bounds, Script, Unscriptable
from fanin.backends.plans import KernelBackend, Launch, plan_of
from fanin.graph import Graph
from fanin.graph.shard import Local
from fanin.native import jit, sequence
from fanin.program import ir
from fanin.program.ir import SHARED, Node
from fanin.program.plan import Dense, Exchange, Sweep
from fanin.program.program import Program
from fanin.program.walk import behind, in_order


def bounds_of(graph: Graph) -> Bounds | None:
    """Powers of two, so that batches of like size share a script."""
    available = sequence.available_threads()
    if (key := (Bounds, available)) not in graph._derived:
        counts, bounds = (*graph._sizes, graph.num_edges, 1), None
        if (
            graph._layout is None
            and type(graph) is not Local
            and 0 < min(counts) <= max(counts) < tuning.MANY_EDGES
        ):
            bounds = Bounds(tuple([1 << (n - 1).bit_length() for n in counts]), graph._ends.dtype, available)
        graph._derived[key] = bounds
    return graph._derived[key]  # type: ignore[no-any-return]


def script_of(backend: KernelBackend, program: Program, bounds: Bounds, target: jit.Target) -> Script | None:
    plan = plan_of(program)
    if any(isinstance(step, Exchange) for step in plan.steps):
        return None
    copies = [step for step in plan.steps if isinstance(step, Dense) and not step.is_product]
    real = [*plan.outputs, *(node for step in copies for node in step.reads if node.op == "input")]
    closing: list[Launch] = [DenseLaunch(backend, step, [], program.dtype) for step in copies]
    script = Script(plan, bounds, closing, {node.attr.number for node in real})
    try:
        for step, frees in zip(plan.steps, plan.frees, strict=True):
            if isinstance(step, Sweep):
                if bounds.rows[step.side] > tuning.MANY_ROWS and parts_of(step, target):
                    raise Unscriptable
                whole_launch(step, target).add_to(script)
            elif isinstance(step, Dense) and step.is_product:
                _add_product(script, step, DenseLaunch(backend, step, [], program.dtype).readers, target)
            script.end_step(frees)
    except Unscriptable:
        return None
    script.end()
    return script


def _add_product(script: Script, step: Dense, readers: list[Reader], target: jit.Target) -> None:
    value, (left, right, *addends) = step.value, step.value.args
    shape = Shape(left.shape[-1], right.shape[-1], value.attr, target)
    domain, each = left.domain, math.prod(left.shape[:-1])
    most = script.bounds.rows[domain] * each
    if not products.is_quicker(shape) and not products.is_small(shape, most):
        raise Unscriptable
    rows = products.Rows(script.from_graph((domain, each), lambda graph: rows_of(domain, graph) * each), most)
    operands = []
    for i, node in enumerate([left, right, *(ir.expand(x, value.domain, value.shape) for x in addends)]):
        matrix = _where_it_lies(script, node, value.attr)
        if matrix is None or (matrix.is_turned and (value.op, i) != ("matmul", 1)):
            if any(x.op == "input" and x.attr.number >= script.plan.inputs for x in in_order([node])):
                raise Unscriptable
            matrix = _computed(script, step, i, readers[i])
        operands.append(matrix)
    write = products.sum_over_rows if value.op == "outer" else products.rows_by_matrix
    script.calls += write(
        shape, rows, operands, script.address(step.target), script.scratch, script.bounds.threads
    )


def _computed(script: Script, step: Dense, position: int, read: Reader) -> products.Matrix:
    node, size = step.value.args[position], step.value.attr.itemsize
    if position == 2:
        return products.Matrix(script.computed(read), 0 if step.has_bias else step.value.shape[-1] * size)
    if (step.value.op, position) == ("matmul", 1) and any(x.op == "permute" for x in in_order([node])):
        # Work on transposed weights leaves its result transposed in memory.
        return products.Matrix(
            script.computed(lambda *given: read(*given).t()), node.shape[0] * size, is_turned=True
        )
    return products.Matrix(script.computed(read), node.shape[-1] * size)


def _where_it_lies(script: Script, root: Node, dtype: torch.dtype) -> products.Matrix | None:
    """An operand that is a view of a buffer. Torch works out the strides, on a model with two rows."""
    buffer = behind(root, tuple(ir.VIEWS))
    if buffer.op != "input" or buffer.attr.dtype != dtype:
        return None
    model = view = torch.empty(1 if buffer.domain == SHARED else 2, *buffer.shape, dtype=dtype, device="cpu")
    for node in in_order([root])[1:]:
        view = evaluate(node, [view], 1 if node.domain == SHARED else 2, dtype)
    view = as_matrix(view)
    if view.untyped_storage().data_ptr() != model.data_ptr() or (matrix := products.matrix_of(view)) is None:
        return None
    return matrix._replace(address=script.address(buffer) + matrix.address - model.data_ptr())
