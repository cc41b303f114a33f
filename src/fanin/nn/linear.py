"""Linear maps of features that may be sparse: X·W is a sum over the graph of X's entries."""

from collections.abc import Callable
from typing import TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import Linear

from fanin.aggregation import aggregate


def project(lin: Module, x: Tensor, place: Callable[[Tensor], Tensor]) -> Tensor:
    """`lin(x)` inside a vertex program, where `place` is `v.sources` or `v.vertices`."""
    if x.layout is torch.strided:
        return lin(place(x))
    if is_plain(lin):
        return add_bias(place(multiply(x, lin.weight)), lin.bias)
    return place(lin(x))


def multiply(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` for a dense or sparse `x`."""
    if x.layout is torch.strided:
        return F.linear(x, weight)
    if x.shape[1] != weight.shape[1]:
        raise ValueError(f"the features have {x.shape[1]} columns, but the layer takes {weight.shape[1]}")
    return aggregate(x, weight.t())


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def is_plain(lin: Module) -> TypeGuard[Linear]:
    """Whether the weight and bias say all that `lin` does. A lazy layer has a hook until its first call."""
    return type(lin) is Linear and not has_hooks(lin)


def has_hooks(module: Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )
