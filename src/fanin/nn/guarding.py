"""Runs a layer that keeps its own `forward` on a view, where it must be right or refuse.

A layer that takes a pair of features gets the view as a bipartite graph. Any other runs on all of the view's
sources, and its result is cut. That is right only if it passes messages once and reads the edges nowhere
else: degrees counted on a view, or a second hop over it, would be silently wrong.
"""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from fanin.graph.view import View
from fanin.nn.views import first_rows, fitted, gathered, is_pair_type

HARMLESS = {
    Tensor.size,
    Tensor.dim,
    Tensor.numel,
    *(getattr(Tensor, name).__get__ for name in ("shape", "device", "dtype", "layout", "is_sparse")),
}


class Sealed(Tensor):
    """An `edge_index` that only `propagate` and `edge_updater` can open."""

    layer_name: str
    contents: Tensor
    is_spent: bool

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in HARMLESS:
            leaves = torch.utils._pytree.tree_leaves((args, kwargs))
            name = next(leaf.layer_name for leaf in leaves if isinstance(leaf, Sealed))
            _refuse(name, "reads edge_index outside propagate, to count degrees or add loops perhaps")
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    def opened(self, step: str) -> Tensor:
        if self.is_spent and step == "propagate":
            _refuse(self.layer_name, "passes messages more than once")
        self.is_spent |= step == "propagate"
        return self.contents


def unsealed(step: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments of a step of message passing, with a plain `edge_index`."""
    if args and type(args[0]) is Sealed:
        return (args[0].opened(step), *args[1:]), kwargs
    if type(kwargs.get("edge_index")) is Sealed:
        return args, kwargs | {"edge_index": kwargs["edge_index"].opened(step)}
    return args, kwargs


def on_view(
    layer: MessagePassing,
    forward: Callable[..., Any],
    on_graph: Callable[..., Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`forward(layer, ...)` on a view. `on_graph` is the same for a bipartite `Graph` and a pair."""
    name, call = type(layer).__name__, fitted(layer, forward, *args, **kwargs)
    arguments = call.arguments
    arguments.update({key: gathered(value) for key, value in arguments.items()})
    key, view = next((key, value) for key, value in arguments.items() if isinstance(value, View))
    if forward.__module__.startswith("torch_geometric."):
        _make_pairs(call, view)
    if any(_is_pair(value) for value in arguments.values()):
        return on_graph(*call.args, **call.kwargs)

    if {"edge_index", "edge_index_j"} & set().union(*step_arguments(layer).values()):
        _refuse(name, "reads the edges' sources in a step of message passing")
    edge_index = view.edge_index
    sealed = arguments[key] = edge_index.as_subclass(Sealed)
    sealed.layer_name, sealed.contents, sealed.is_spent = name, edge_index, False
    out = forward(*call.args, **call.kwargs)
    if not isinstance(out, Tensor) or layer.node_dim not in (0, -2) or len(out) < view.num_sources:
        _refuse(name, "returns something other than a row for each vertex")
    return out.narrow(0, 0, view.num_destinations)


def step_arguments(layer: MessagePassing) -> dict[str, list[str]]:
    """The names that each step of message passing takes."""
    steps = filter(layer.inspector.implements, ("message", "aggregate", "update", "edge_update"))
    return {step: layer.inspector.get_param_names(step) for step in steps}


def _make_pairs(call: inspect.BoundArguments, view: View) -> None:
    for key, value in call.arguments.items():
        if isinstance(value, Tensor) and is_pair_type(call.signature.parameters[key].annotation):
            call.arguments[key] = tuple(first_rows(value, rows) for rows in view.sizes)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[0], Tensor)


def _refuse(name: str, reason: str) -> NoReturn:
    raise ValueError(
        f"{name} {reason}, so it could be wrong on one of a batch's layers. Give it batch.edge_index, or, if "
        "it is right on a bipartite graph, a pair of features: (x, x[: graph.num_destinations])"
    )
