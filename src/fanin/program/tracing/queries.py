"""What a stand-in can tell about itself without being computed."""

from __future__ import annotations

from typing import Any

import torch

from fanin.program.tracing.standin import StandIn, Unfusable, function, method


def _shape(x: StandIn) -> torch.Size:
    if not torch.is_grad_enabled():
        x.trace.check_autograd_context()
    return torch.Size((x.trace.extent.size(x.node.domain), *x.node.shape))


def _size(x: StandIn, dim: int | None = None) -> Any:
    rank = len(x.node.shape)
    if dim is None:
        return _shape(x)
    if not -rank - 1 <= dim <= rank:
        raise Unfusable
    # Only the first size needs the graph, which may not be known yet.
    return _shape(x)[0] if dim in (0, -rank - 1) else x.node.shape[dim - 1 if dim > 0 else dim]


def _factory(name: str) -> Any:
    def handler(x: StandIn, *args: Any, **kwargs: Any) -> Any:
        return getattr(torch.empty(0, dtype=x.dtype, device=x.device), name)(*args, **kwargs)

    return handler


for _name, _getter in {
    "shape": _shape,
    "ndim": lambda x: len(x.node.shape) + 1,
    "dtype": lambda x: x.kind,
    "device": lambda x: x.trace.extent.device,
    "is_cpu": lambda x: x.device.type == "cpu",
    "is_cuda": lambda x: x.device.type == "cuda",
    "layout": lambda x: torch.strided,
    "is_sparse": lambda x: False,
    "is_nested": lambda x: False,
    "mT": lambda x: x.transpose(-1, -2) if x.ndim > 1 else super(StandIn, x).mT,
}.items():
    setattr(StandIn, _name, property(_getter))

StandIn.requires_grad = property(  # type: ignore[assignment]
    lambda x: x.node.needs_grad, lambda x, value: x.requires_grad_(value)
)

for _name, _handler in {
    "size": _size,
    "dim": lambda x: x.ndim,
    "numel": lambda x: x.shape.numel(),
    "__len__": lambda x: x.shape[0],
    "is_floating_point": lambda x: x.dtype.is_floating_point,
    "is_complex": lambda x: False,
    "element_size": lambda x: x.dtype.itemsize,
    **{name: _factory(name) for name in ("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor")},
}.items():
    method(_name, _handler)
    function(_name, _handler)
