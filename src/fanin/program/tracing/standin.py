"""The tensor that a vertex program computes with, and the table of torch functions that it understands."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from fanin.program.ir import Node, ShapeError
from fanin.program.tracing import autocast

if TYPE_CHECKING:
    from fanin.program.tracing.trace import Trace

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[Any, Callable[..., Any]] = {}
_NAMESPACES = (torch, F, torch.special, torch.linalg)


class Unfusable(Exception):
    """A rule does not cover this call, so torch runs it on real tensors (and raises, if it is wrong)."""


class StandIn(Tensor):
    """A value that has not been computed. It turns into a real tensor, in place, when one is needed."""

    node: Node
    trace: Trace  # type: ignore[assignment]
    kind: torch.dtype
    # In torch it would share memory with another tensor, so changing it in place would change that too.
    is_aliased = False

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return call(RULES.get(func), func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        find_all((args, kwargs))[0].trace.give_up(f"{func} was called from TorchScript or an extension")


def find_all(tree: Any) -> list[StandIn]:
    if type(tree) is StandIn:
        return [tree]
    if isinstance(tree, dict):
        tree = tuple(tree.values())
    return [found for item in tree for found in find_all(item)] if isinstance(tree, tuple | list) else []


def _widened(x: Any) -> Any:
    is_half = type(x) is StandIn and x.kind in (torch.float16, torch.bfloat16)
    return x.float() if is_half and x.device.type == autocast.WIDENING_DEVICE else x


def call(handler: Callable[..., Any] | None, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if handler is not None:
        try:
            return handler(*(map(_widened, args) if autocast.widens(func) else args), **kwargs)
        except (
            Unfusable,
            ShapeError,
            TypeError,
            AttributeError,
        ):  # the last two: an argument of another type
            pass
    found = find_all((args, kwargs))
    if not found:
        return func(*args, **kwargs)
    for trace in {value.trace for value in found}:
        trace.fall_back(func, [value for value in found if type(value) is StandIn and value.trace is trace])
    if find_all((args, kwargs)):
        raise TypeError(f"{func} hides its operands from Fanin")
    return func(*args, **kwargs)


def method(name: str, handler: Callable[..., Any]) -> None:
    """Lets `handler` serve a method of tensors."""
    func = getattr(Tensor, name)
    RULES[func] = handler
    # A real method is several times quicker than the way round through `__torch_function__`.
    setattr(StandIn, name, lambda *args, **kwargs: call(handler, func, args, kwargs))


def function(name: str, handler: Callable[..., Any]) -> None:
    """Lets `handler` serve the functions of this name."""
    for namespace in _NAMESPACES:
        if callable(func := getattr(namespace, name, None)):
            RULES[func] = handler


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Lets a handler serve the functions and methods of these names, and their in-place forms."""

    def register(handler: Rule) -> Rule:
        for name in names:
            changing = f"__i{name[2:]}" if name.startswith("__") else f"{name}_"
            for spelling, served in (
                (name, handler),
                (changing, lambda x, *a, **k: overwrite(x, handler(x, *a, **k))),
            ):
                if callable(getattr(Tensor, spelling, None)):
                    method(spelling, served)
                if not name.startswith("__"):
                    function(spelling, served)
        return handler

    return register


def overwrite(target: Any, result: StandIn) -> StandIn:
    """An in-place operation: `target` now stands for `result`."""
    if result is target:
        return result
    if type(target) is not StandIn or (target.node.shape, target.kind) != (result.node.shape, result.kind):
        raise Unfusable
    if target.is_aliased or result.is_aliased or torch.is_grad_enabled() != target.trace.has_grad:
        target.trace.give_up("a view was changed in place")
    target.node = result.node
    return target


def standing(x: Any) -> StandIn:
    if type(x) is not StandIn:
        raise Unfusable
    return x


def floating(x: Any) -> StandIn:
    if not standing(x).kind.is_floating_point:
        raise Unfusable
    return x


def feature_axis(dim: Any, rank: int) -> int:
    """The axis of a row that `dim` names in a tensor with `rank` axes after the first."""
    if type(dim) is not int or not (0 < dim <= rank or -rank <= dim < 0):
        raise Unfusable
    return dim - 1 if dim > 0 else dim + rank
