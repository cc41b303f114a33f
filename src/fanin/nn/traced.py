"""For a layer that has no definition: a subclass that keeps its `forward` and traces its message passing.

The subclass holds no state, so a layer joins it, and leaves it, by a change of `__class__`.
"""

import contextlib
import copyreg
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn, SupportsIndex

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from fanin.graph import Graph
from fanin.graph.convert import edge_index_of
from fanin.graph.shard import Shard
from fanin.nn.guarding import on_view, unsealed
from fanin.nn.products import OwnProducts, has_large_features
from fanin.nn.propagation import FusedAggregate, run_step
from fanin.nn.shards import traced_on_shard
from fanin.nn.views import is_sampled

# PyG keeps a generic and a generated form of each, and switches a layer between them to explain it.
STEP_FORMS = {step: (step, f"_orig_{step}", f"_jinja_{step}") for step in ("propagate", "edge_updater")}
_ORDINARY = {Tensor, type(None)}


class Traced:
    """The first base of every such subclass."""

    _plain_class: ClassVar[type[MessagePassing]]

    # These two install PyG's generated methods on the layer's class, which must be the plain one.
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with self._as_plain() as plain:
            plain.__init__(*args, **kwargs)

    def __setstate__(self, state: Any) -> None:
        with self._as_plain() as plain:
            plain.__setstate__(state)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """The subclass has no name to import it by, so it is made again from the plain class."""
        recipe: Any = super().__reduce_ex__(2)
        if recipe[0] is copyreg.__newobj__:  # type: ignore[attr-defined]
            return _blank_layer, (self._plain_class,), *recipe[2:]
        return recipe

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError("TorchScript cannot compile an accelerated layer; call fanin.restore(model) first")

    @contextlib.contextmanager
    def _as_plain(self) -> Iterator[Any]:
        own_class, self.__class__ = self.__class__, self._plain_class
        try:
            yield self
        finally:
            self.__class__ = own_class


@functools.cache
def traced_class(plain: Any) -> type[MessagePassing]:
    members = {
        "__module__": plain.__module__,
        "__qualname__": plain.__qualname__,
        "__doc__": plain.__doc__,
        "_plain_class": plain,
        "forward": _forward(plain),
        **{form: _step(plain, step, form) for step, forms in STEP_FORMS.items() for form in forms},
    }
    bases = (Traced, FusedAggregate) if plain is MessagePassing else (Traced, plain, FusedAggregate)
    return type(plain.__name__, bases, members)


def _blank_layer(plain: Any) -> MessagePassing:
    """Saved models refer to this function by name."""
    return object.__new__(traced_class(plain))


def _step(plain: type[MessagePassing], step: str, form: str) -> Callable[..., Any]:
    def method(self: MessagePassing, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = unsealed(step, args, kwargs)
        run = torch.compiler.disable(run_step) if torch.compiler.is_compiling() else run_step
        return run(self, step, getattr(plain, form, None) or getattr(plain, step), args, kwargs)

    method.__name__ = step
    return method


def _forward(plain: type[MessagePassing]) -> Callable[..., Any]:
    @functools.wraps(plain.forward)
    def forward(self: MessagePassing, *args: Any, **kwargs: Any) -> Any:
        if _ORDINARY.issuperset(map(type, (*args, *kwargs.values()))):
            return own_forward(self, args, kwargs)
        if any(map(is_sampled, (*args, *kwargs.values()))):
            return torch.compiler.disable(on_view)(self, plain.forward, on_graphs, *args, **kwargs)
        if Shard in map(type, (*args, *kwargs.values())):
            return torch.compiler.disable(traced_on_shard)(self, plain.forward, args, kwargs)
        return on_graphs(self, *args, **kwargs)

    def on_graphs(self: MessagePassing, /, *args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if isinstance(value, Graph) or (isinstance(value, dict) and _holds_graph(value)):
                spell = torch.compiler.disable(_spelled) if torch.compiler.is_compiling() else _spelled
                args, kwargs = spell(self, plain.forward, args, kwargs)
                break
        return own_forward(self, args, kwargs)

    def own_forward(self: MessagePassing, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_compiling() or not has_large_features((*args, *kwargs.values())):
            return plain.forward(self, *args, **kwargs)
        with OwnProducts():
            return plain.forward(self, *args, **kwargs)

    return forward


def _holds_graph(values: dict[Any, Any]) -> bool:
    return any(isinstance(value, Graph) for value in values.values())


def _spelled(
    layer: MessagePassing, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same arguments with an `edge_index` for each `Graph`, since PyG skips steps for anything else."""
    values = (*args, *kwargs.values())
    for graph in values:
        if isinstance(graph, Graph) and graph.num_sources != graph.num_destinations:
            args, kwargs = _with_size(layer, forward, args, kwargs, graph)
    return tuple(map(_without_graphs, args)), {key: _without_graphs(value) for key, value in kwargs.items()}


def _without_graphs(value: Any) -> Any:
    if isinstance(value, dict) and _holds_graph(value):
        if any(map(is_sampled, value.values())):
            raise ValueError("a layer over all edge types at once cannot be trimmed; give it edge_index_dict")
        if Shard in map(type, value.values()):
            raise ValueError("a layer over several edge types cannot run on shards")
        return {key: _without_graphs(item) for key, item in value.items()}
    return edge_index_of(value) if isinstance(value, Graph) else value


def _with_size(
    layer: MessagePassing,
    forward: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    graph: Graph,
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """An `edge_index` does not say how many destinations there are, so another argument must."""
    pairs = [
        value for value in (*args, *kwargs.values()) if isinstance(value, tuple | list) and len(value) == 2
    ]
    if any(isinstance(source, Tensor) and isinstance(own, Tensor) for source, own in pairs):
        return args, kwargs
    call = inspect.signature(forward).bind(layer, *args, **kwargs)
    if not pairs or "size" not in call.signature.parameters:
        raise ValueError(
            f"{type(layer).__name__} keeps its own forward, so on the bipartite {graph!r} it needs a pair of "
            "features: (sources, destinations)"
        )
    call.arguments["size"] = call.arguments.get("size") or graph.sizes
    return call.args[1:], call.kwargs
