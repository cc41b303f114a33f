"""Gives Fanin the large matrix products that a traced layer makes in its own `forward`.

They are most of such a layer's time once its message passing is fused.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from fanin.nn.pooled import on_rows
from fanin.nn.stock import Unsupported, check_can_fuse
from fanin.program.tracing import events

# From these sizes the gain outweighs looking at each call of `forward`, and tracing a product.
_FEWEST_ROWS, _FEWEST_VALUES, _FEWEST_MULTIPLICATIONS = 1024, 1 << 17, 1 << 24
_SMALLEST_FAULTING = 1 << 18


def has_large_features(arguments: Iterable[Any]) -> bool:
    """Whether a `forward` with these arguments should run under `OwnProducts`."""
    for value in arguments:
        for x in value if type(value) is tuple else (value,):
            if type(x) in (Tensor, Parameter) and _is_large(x):
                return _may_take_products()
    return False


def without_own_products() -> contextlib.AbstractContextManager[Any] | None:
    """If they are in force: what suspends them for a step of message passing, which a mode only slows."""
    is_in_force = torch._C._len_torch_function_stack() and type(_get_current_function_mode()) is OwnProducts
    return _pop_mode_temporarily() if is_in_force else None


def _is_large(x: Tensor) -> bool:
    return (
        x.numel() >= _FEWEST_VALUES
        and x.is_cpu
        and x.is_floating_point()
        and x.layout is torch.strided
        and not x.is_nested
        and x.shape[0] >= _FEWEST_ROWS
    )


def _may_take_products() -> bool:
    """Not from whatever else is watching torch's calls, `explain` included."""
    try:
        check_can_fuse()
    except Unsupported:
        return False
    is_watched = torch._C._len_torch_function_stack() or torch._C._len_torch_dispatch_stack()
    return not is_watched and events.recorded() is None


class OwnProducts(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs and _repays(*args) and _may_take_products():
            return on_rows(lambda x: F.linear(x, *args[1:]), args[0])
        return func(*args, **(kwargs or {}))


def _repays(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    if not {Tensor, Parameter, type(None)}.issuperset(map(type, (x, weight, bias))) or not _is_large(x):
        return False
    results = x.shape[0] * weight.shape[0] if x.dim() == weight.dim() == 2 else 0
    return results >= _SMALLEST_FAULTING or results * x.shape[1] >= _FEWEST_MULTIPLICATIONS
