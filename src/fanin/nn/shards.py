"""Runs a layer on a shard, where it must be right or refuse."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch_geometric.nn import ChebConv, MessagePassing

from fanin.graph.shard import Shard
from fanin.nn.global_norm import spanning_ranks
from fanin.nn.guarding import step_arguments
from fanin.nn.shard_index import ShardIndex, with_halo_along
from fanin.nn.views import EDGE_ARGUMENTS


def definition_on_shard(
    layer: MessagePassing, forward: Callable[..., Any], x: Any, shard: Shard, *args: Any, **kwargs: Any
) -> Any:
    """The `forward` of a Fanin layer, whose programs do the exchanges."""
    args = (layer, x, shard, *args)
    if layer.flow != "source_to_target":
        call = inspect.signature(forward).bind(*args, **kwargs)
        for key in EDGE_ARGUMENTS:
            if isinstance(call.arguments.get(key), Tensor):
                call.arguments[key] = shard.for_reversed(call.arguments[key])
        args, kwargs = call.args, call.kwargs
    with spanning_ranks(layer, shard._team.group):
        return forward(*args, **kwargs)


def traced_on_shard(
    layer: MessagePassing, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A layer's own `forward`, with a `ShardIndex` for each shard."""
    name = type(layer).__name__
    if layer.flow != "source_to_target":
        raise ValueError(f"a shard holds incoming edges, so {name} needs flow='source_to_target'")
    is_unscaled = isinstance(layer, ChebConv) and layer.normalization is None
    if is_unscaled and kwargs.get("lambda_max", args[4] if len(args) > 4 else None) is None:
        raise ValueError(f"{name} needs lambda_max on a shard, where it would see one rank's degrees only")

    def spelled(value: Any) -> Any:
        return ShardIndex.of(value.edge_index, value, name) if type(value) is Shard else value

    shard = next(value for value in (*args, *kwargs.values()) if type(value) is Shard)
    with spanning_ranks(layer, shard._team.group):
        return forward(layer, *map(spelled, args), **{key: spelled(value) for key, value in kwargs.items()})


class _Pair(tuple):
    """Stands for one tensor, as its rows at the sources and at the destinations."""

    given: Any


@contextlib.contextmanager
def on_local_graph(
    layer: MessagePassing, index: ShardIndex, lifted: dict[str, list[str]], arguments: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """The arguments of a step of message passing, for the shard's bipartite graph."""
    taken = step_arguments(layer)
    if not index.is_whole or {"edge_index", "edge_index_j", "size", "size_j"} & set().union(*taken.values()):
        index.refuse("reads the edges' sources in a step of message passing")
    arguments = arguments | {"size": index.shard.local.sizes}
    for key, ends in lifted.items():
        given = arguments.get(key)
        source, own = given if isinstance(given, tuple | list) else (given, given)
        if isinstance(source, Tensor):
            source = with_halo_along(index.shard, source, layer.node_dim) if "j" in ends else None
            pair = arguments[key] = _Pair((source, own))
            pair.given = given
    # A step that takes such an argument whole must get it as it was.
    with contextlib.ExitStack() as undo:
        for step, keys in taken.items():
            if any(type(arguments.get(key)) is _Pair for key in keys):
                state = vars(layer)
                undo.callback(
                    *((state.__setitem__, step, state[step]) if step in state else (state.pop, step))
                )
                state[step] = functools.partial(_without_pairs, getattr(layer, step))
        yield arguments


def _without_pairs(step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return step(*args, **{key: x.given if type(x) is _Pair else x for key, x in kwargs.items()})
