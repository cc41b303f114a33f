"""Brings stand-ins, tensors and numbers that meet in one operation into the IR, by torch's rules."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.program import ir
from fanin.program.ir import SHARED, Node
from fanin.program.tracing.standin import StandIn, Unfusable
from fanin.program.tracing.trace import Trace

# What kernels read. Other tensors are converted by torch first, or stay in torch.
LOADABLE = frozenset({torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.bool})


def is_plain(tensor: Any) -> bool:
    """Whether its values lie in memory that a kernel can read."""
    return (
        isinstance(tensor, Tensor)
        and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        and tensor.layout is torch.strided
        and not tensor.is_nested
    )


def lead_of(operands: Sequence[Any]) -> StandIn:
    for operand in operands:
        if type(operand) is StandIn:
            return operand
    raise Unfusable


def promoted(operands: Sequence[Any]) -> torch.dtype:
    """The dtype of arithmetic on these. Numbers and 0-d tensors count only if nothing else is floating."""
    kinds: list[torch.dtype] = []
    weak: list[torch.dtype] = []
    for operand in operands:
        if type(operand) is StandIn:
            kinds.append(operand.kind)
        elif isinstance(operand, Tensor):
            (kinds if operand.dim() else weak).append(operand.dtype)
        elif not isinstance(operand, bool):
            weak.append(torch.int64 if isinstance(operand, numbers.Integral) else torch.get_default_dtype())
    kind = functools.reduce(torch.promote_types, kinds) if len(set(kinds)) > 1 else kinds[0]
    return kind if kind.is_floating_point else functools.reduce(torch.promote_types, weak, kind)


def shared(trace: Trace, tensor: Any, kind: torch.dtype | None = None) -> Node:
    return _loaded(trace, tensor, SHARED, kind)


def _loaded(trace: Trace, tensor: Any, domain: int, kind: torch.dtype | None) -> Node:
    if not is_plain(tensor) or tensor.is_complex():
        raise Unfusable
    if tensor.device != trace.extent.device:
        if tensor.dim() or not tensor.is_cpu:
            raise Unfusable
        # A copy to the device would make the host wait, and could not be captured in a CUDA graph.
        device = trace.extent.device
        tensor = (
            tensor.to(device) if tensor.requires_grad else tensor.new_full((), tensor.item(), device=device)
        )
    if tensor.dtype not in LOADABLE:
        if kind is None or not kind.is_floating_point:
            raise Unfusable
        tensor = tensor.to(kind)
    return trace.load(tensor, domain)


def rowwise(lead: StandIn, operand: Any, kind: torch.dtype | None = None) -> Node:
    """An operand whose first axis is that of `lead`."""
    trace, domain = lead.trace, lead.node.domain
    if type(operand) is StandIn:
        if operand.trace is not trace:
            raise Unfusable
        return operand.node
    if (
        not isinstance(operand, Tensor)
        or not operand.dim()
        or not trace.extent.has_rows(domain, operand.shape[0])
    ):
        raise Unfusable
    return _loaded(trace, operand, domain, kind)


def broadcast_nodes(lead: StandIn, operands: Sequence[Any], kind: torch.dtype) -> list[Node]:
    trace, rank = lead.trace, len(lead.node.shape)
    nodes = []
    for operand in operands:
        if type(operand) is StandIn:
            if operand.trace is not trace or len(operand.node.shape) != rank:
                raise Unfusable
            nodes.append(operand.node)
        elif not isinstance(operand, Tensor):
            if not isinstance(operand, float | int | numbers.Real):
                raise Unfusable
            nodes.append(trace.scalar(operand))
        elif operand.dim() <= rank:
            nodes.append(shared(trace, operand, kind))
        elif operand.dim() > rank + 1:
            raise Unfusable
        elif operand.shape[0] == 1:
            node = shared(trace, operand, kind)
            nodes.append(ir.reshape(node, node.shape[1:]))
        else:
            nodes.append(rowwise(lead, operand, kind))
    return nodes


def view_of(base: StandIn, node: Node) -> StandIn:
    value = base.trace.make(node, base.kind)
    value.is_aliased = base.is_aliased = True
    return value
