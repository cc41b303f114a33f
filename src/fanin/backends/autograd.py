"""Joins programs to torch's autograd. A backward pass is a program too, and so has its own gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fanin.backends.evaluate import row_counts
from fanin.backends.selection import Backend
from fanin.graph import Graph
from fanin.program.ir import SHARED
from fanin.program.program import Program


def run(
    backend: Backend, program: Program, graph: Graph, tensors: Sequence[Any], scalars: Sequence[float]
) -> Sequence[Tensor]:
    """The program's outputs, given the tensors that it picks its inputs from."""
    inputs = _checked(program, graph, tensors)
    refuse_transforms()
    if torch.is_grad_enabled():
        wanted = tuple([tensor.requires_grad for tensor in inputs])
        if True in wanted:
            derivative = program.derivative(wanted)
            return _apply((backend, derivative, graph, scalars), *inputs)[: derivative.visible]
    return backend.run(program, graph, inputs, scalars)


def refuse_transforms() -> None:
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        raise NotImplementedError(
            "Fanin does not support torch.func transforms or forward-mode derivatives; use "
            "torch.autograd.grad, or fanin.restore(model) for plain PyG"
        )


def _checked(program: Program, graph: Graph, tensors: Sequence[Any]) -> list[Tensor]:
    """The last guard before a kernel: `.data` can change a tensor at any time, even after it was saved."""
    inputs = [tensors[pick] for pick in program.picks]
    rows, device = row_counts(graph), graph.device
    for node, tensor in zip(program.inputs, inputs, strict=True):
        shape = node.shape if node.domain == SHARED else (rows[node.domain], *node.shape)
        if tensor.shape != shape or tensor.dtype != node.attr.dtype or tensor.device != device:
            raise RuntimeError(
                f"expected a {node.attr.dtype} tensor of shape {shape} on the graph's device, {device}, but "
                f"got a {tensor.dtype} tensor of shape {tuple(tensor.shape)} on device {tensor.device}"
            )
    return inputs


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        backend, derivative, graph, scalars = ctx.call = call
        outputs = backend.run(derivative.forward, graph, inputs, scalars)
        available = (*inputs, *outputs[derivative.visible :])
        ctx.available = len(available)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*[available[i] for i in derivative.saved])
        if derivative.constant_outputs:
            ctx.mark_non_differentiable(*[outputs[i] for i in derivative.constant_outputs])
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        backend, derivative, graph, scalars = ctx.call
        program, owners = derivative.backward(tuple([seed is not None for seed in seeds]))
        tensors: list[Tensor | None] = [None] * ctx.available
        for i, tensor in zip(derivative.saved, ctx.saved_tensors, strict=True):
            tensors[i] = tensor
        tensors += [
            seed if seed is None or seed.layout is torch.strided else seed.to_dense() for seed in seeds
        ]
        results: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        for owner, gradient in zip(owners, run(backend, program, graph, tensors, scalars), strict=True):
            results[owner + 1] = gradient
        return tuple(results)


# `Function.apply` only adds checks for torch.func, which `run` has refused by then.
_apply = super(torch.autograd.Function, _Differentiable).apply  # type: ignore[misc]
