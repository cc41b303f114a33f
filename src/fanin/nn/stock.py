"""Ties each Fanin layer to the PyG layer that it defines, and hands PyG the calls that it cannot serve.

A definition is a subclass that overrides `forward` and keeps no state of its own, so a stock layer becomes
one, and stops being one, by a change of `__class__`.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch_geometric
from torch import Tensor
from torch.autograd import forward_ad
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import is_torch_sparse_tensor

from fanin.graph import Graph, as_graph, edge_values
from fanin.graph.shard import Shard
from fanin.nn.shards import definition_on_shard
from fanin.nn.views import fitted, gathered, is_sampled, takes_pairs
from fanin.replay import PURE_PACKAGES

# The definitions, and the parts that PyG builds them from.
PURE_PACKAGES += [
    "fanin.nn.",
    *(f"torch_geometric.nn.{name}" for name in ("aggr.", "dense.linear", "models.mlp")),
]

Layer = TypeVar("Layer", bound=type[MessagePassing])

DEFINITIONS: dict[type[MessagePassing], type[MessagePassing]] = {}
"""The Fanin class for each PyG class that has one."""

HANDOVER_OBSERVERS: list[Callable[[MessagePassing, str], None]] = []
"""Each is called with the layer and the reason when a call goes to PyG's own `forward`."""

PYG_RELEASE = ".".join(torch_geometric.__version__.split(".")[:2])
TESTED_RELEASES = ("2.7", "2.8")

_STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update")
_hooks = operator.itemgetter(
    *(
        f"_{step}_forward_{kind}"
        for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
        for kind in ("pre_hooks", "hooks")
    )
)


class Unsupported(Exception):
    """Raised by a definition, before it has changed anything, to hand the call to PyG. The text says why."""


def definition(cls: Layer) -> Layer:
    """Register a subclass of a PyG layer as its definition, and guard its `forward`."""
    stock: type[MessagePassing] = cls.__bases__[0]
    forward = cls.forward

    @functools.wraps(forward)
    def guarded(self: MessagePassing, x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # building a graph is no more traceable than a kernel
            return torch.compiler.disable(guarded)(self, x, edge_index, *args, **kwargs)
        if is_on_views := is_sampled(edge_index):
            call = fitted(self, forward, x, edge_index, *args, **kwargs)
            (_, x, edge_index, *rest), kwargs = call.args, call.kwargs
            args = tuple(rest)
        try:
            check_can_fuse()
            _check_steps_are_stock(self, cls)
            if type(edge_index) is Shard:
                return definition_on_shard(self, forward, x, edge_index, *args, **kwargs)
            return forward(self, x, edge_index, *args, **kwargs)
        except Unsupported as unsupported:
            reason = str(unsupported)
        if type(edge_index) is Shard:
            raise ValueError(
                f"PyG's {stock.__name__} would be wrong on a shard, but has to run, since {reason}"
            )
        if is_on_views and not takes_pairs(stock):
            raise ValueError(
                f"PyG's {stock.__name__} would be wrong on a view, but has to run, since {reason}"
            )
        for observer in HANDOVER_OBSERVERS:
            observer(self, reason)
        call = inspect.signature(forward).bind(self, x, edge_index, *args, **kwargs)
        call.apply_defaults()
        _spell_for_pyg(self, call.arguments)
        return stock.forward(**call.arguments)

    def set_templates(self: MessagePassing, raise_on_error: bool = False) -> None:
        # PyG generates a class's `propagate` from source that it looks up by class name, and ours shares
        # the name. The stock class gets the generated code instead, and the definition inherits it.
        own_class = type(self)
        self.inspector.get_source(stock)
        if own_class is cls:
            self.__class__ = self.inspector._cls = stock
        try:
            MessagePassing._set_jittable_templates(self, raise_on_error)
        finally:
            self.__class__ = own_class

    cls.forward = guarded
    cls._set_jittable_templates = set_templates
    DEFINITIONS[stock] = cls
    return cls


def check_can_fuse() -> None:
    """Where no kernel can run, PyG's own code still does."""
    if PYG_RELEASE not in TESTED_RELEASES:
        raise Unsupported(f"Fanin is tested with PyG {' and '.join(TESTED_RELEASES)} only")
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        raise Unsupported("a torch.func transform is active")
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        raise Unsupported("the model is being exported")


def _check_steps_are_stock(layer: MessagePassing, cls: type[MessagePassing]) -> None:
    """A definition skips `propagate` and its steps, so nothing may watch or change them."""
    state = layer.__dict__
    if state["_explain"]:
        raise Unsupported("the layer is being explained, which masks each message")
    if state["_decomposed_layers"] != 1:
        raise Unsupported("decomposed_layers is set")
    if any(_hooks(state)):
        raise Unsupported("a hook watches a step of message passing")
    if not state.keys().isdisjoint(_STEPS):
        raise Unsupported("a step of message passing is replaced on the instance")
    if type(layer) is not cls:
        for step in (*_STEPS, "propagate", "edge_updater"):
            if _overrides(type(layer), cls, step):
                raise Unsupported(f"{type(layer).__name__} overrides {step}")


def _overrides(subclass: type, cls: type, step: str) -> bool:
    method = getattr(subclass, step)
    is_generated = method is getattr(subclass, f"_jinja_{step}", None) and method.__module__.endswith(step)
    return method is not getattr(cls, step) and not is_generated


def _spell_for_pyg(layer: MessagePassing, arguments: dict[str, Any]) -> None:
    """Rewrite the arguments of `forward` that PyG would refuse or misread."""
    x = arguments["x"] = gathered(arguments["x"])
    edges = arguments["edge_index"]
    if isinstance(edges, Graph):
        arguments["edge_index"] = edges.edge_index
        if edges.num_sources != edges.num_destinations:
            if layer.flow != "source_to_target":
                raise ValueError(f"a bipartite Graph needs flow='source_to_target', not {layer.flow!r}")
            if isinstance(x, Tensor):
                arguments["x"] = (x, x.narrow(layer.node_dim, 0, edges.num_destinations))
        if arguments.get("size", ()) is None:
            arguments["size"] = (edges.num_sources, edges.num_destinations)
    elif is_torch_sparse_tensor(edges) and edges.dim() == 2 and "edge_weight" in arguments:
        # From a sparse matrix, PyG's GCN normalisation would add a second loop to a vertex that has one.
        graph = as_graph(edges)
        adds_loops = getattr(layer, "add_self_loops", False) and layer.flow == "source_to_target"
        if adds_loops and graph.non_loop_edges is not None:
            arguments.update(edge_index=graph.edge_index, edge_weight=edge_values(edges))
