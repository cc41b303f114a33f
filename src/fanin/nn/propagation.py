"""Runs a layer's own `propagate` or `edge_updater` as a vertex program.

PyG's code runs unchanged, on an `edge_index` whose rows record gathers and scatters. So sizes, pairs, flow,
hooks and edge masks mean what they mean in PyG, and only the cost differs.
"""

import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from fanin.compiler import vertex_program
from fanin.graph import Graph, as_graph, edge_values
from fanin.nn.aggregation import aggregate, has_rule, is_linear
from fanin.nn.direct import Scatter
from fanin.nn.inputs import is_matrix
from fanin.nn.products import without_own_products
from fanin.nn.shard_index import ShardIndex
from fanin.nn.shards import on_local_graph
from fanin.nn.small import is_left_unfused, is_small_step
from fanin.nn.stock import HANDOVER_OBSERVERS, Unsupported, check_can_fuse
from fanin.nn.watching import watching_edges
from fanin.program.ir import DESTINATION, SOURCE
from fanin.program.tracing import Vertex
from fanin.program.tracing.indexing import Indices, side_of
from fanin.program.tracing.operands import LOADABLE, is_plain

Step = Callable[..., Any]

_ARGUMENT_LISTS = {"propagate": "_user_args", "edge_updater": "_edge_user_args"}
_MATRIX_VALUES = ("edge_weight", "edge_attr", "edge_type")

# Whether the step in progress runs on real tensors, since its graph is small.
_is_small: ContextVar[bool] = ContextVar("fanin_small_step", default=False)

# A program remembers what stopped it, so each layer has its own. They are kept off the layers, which pickle.
_programs = WeakIdKeyDictionary()


class FusedAggregate(MessagePassing):
    """Comes after a layer's own classes in the order of bases, so `super().aggregate` finds it too."""

    def aggregate(
        self, inputs: Tensor, index: Any, ptr: Tensor | None = None, dim_size: int | None = None
    ) -> Tensor:
        if _is_small.get() and type(inputs) is type(index) is Tensor and ptr is None and dim_size is not None:
            module, shape = self._modules["aggr_module"], inputs.shape
            is_usual = (
                self.node_dim in (0, -len(shape)) and index.shape == shape[:1] and index.dtype is torch.int64
            )
            if is_usual and inputs.is_floating_point() and has_rule(module):
                try:
                    return aggregate(Scatter(index, dim_size), module, inputs)
                except RuntimeError:
                    pass  # PyG says more about the cause
        if (
            side_of(index, inputs, self.node_dim) == DESTINATION
            and has_rule(self.aggr_module)
            and inputs.is_floating_point()
            and index.shape == inputs.shape[:1]
            and dim_size == index.owner.v.graph.num_destinations
        ):
            return aggregate(index.owner.v, self.aggr_module, inputs)
        return super().aggregate(inputs, index, ptr, dim_size)


def run_step(
    layer: MessagePassing, name: str, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`step(layer, *args, **kwargs)`, where `step` is the layer's plain method of this name."""
    if (suspension := without_own_products()) is not None:
        with suspension:
            return run_step(layer, name, step, args, kwargs)
    if type(index := args[0] if args else kwargs.get("edge_index")) is ShardIndex:
        return _run_on_shard(layer, name, step, index, args[1:], kwargs)
    try:
        check_can_fuse()
        is_small = is_small_step(
            index, kwargs, is_linear(layer._modules.get("aggr_module"))
        ) and is_left_unfused(layer)
        if not is_small:
            graph, edge_index, arguments = _read_call(layer, name, step, args, kwargs)
    except Unsupported as unsupported:
        reason = str(unsupported)
    else:
        if is_small:
            token = _is_small.set(True)
            try:
                return step(layer, *args, **kwargs)
            finally:
                _is_small.reset(token)
        programs = _programs.get(layer) or _programs.setdefault(layer, {})
        is_inference = torch.is_inference_mode_enabled()
        if (name, is_inference) not in programs:
            programs[name, is_inference] = vertex_program(_traced)
        return programs[name, is_inference](graph, layer, name, step, edge_index, arguments, is_inference)
    for observer in HANDOVER_OBSERVERS:
        observer(layer, reason)
    return step(layer, *args, **kwargs)


def _run_on_shard(
    layer: MessagePassing,
    name: str,
    step: Step,
    index: ShardIndex,
    rest: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """The halo is fetched first, so that each rank is free to fuse the step or not."""
    if _is_overridden(name, step):
        index.refuse(f"has a {name} of its own")
    if len(rest) > 1 or not all(map(_is_size, rest)):
        index.refuse(f"gives {name} its arguments by position")
    given = {key: value for key, value in kwargs.items() if key != "edge_index"}
    with on_local_graph(layer, index, _lifted(layer, name), given) as arguments:
        return run_step(layer, name, step, (index.plain,), arguments)


def _is_overridden(name: str, step: Step) -> bool:
    return step is not getattr(MessagePassing, name) and not step.__module__.endswith(f"_{name}")


def _traced(
    v: Vertex,
    layer: MessagePassing,
    name: str,
    step: Step,
    edge_index: Tensor,
    arguments: dict[str, Any],
    is_inference: bool,
) -> Any:
    if not v._trace.is_lazy:
        with torch.inference_mode() if is_inference else contextlib.nullcontext():
            return step(layer, edge_index, **arguments)
    sides = (SOURCE, DESTINATION) if layer.flow == "source_to_target" else (DESTINATION, SOURCE)
    lifted, graph = _lifted(layer, name), v.graph
    # A program runs outside inference mode, where changing an inference tensor is an error. Changing
    # its stand-in is only an obstacle.
    updated = layer.inspector.get_param_names("update") if is_inference else ()
    with Indices(v, edge_index, sides) as indices, watching_edges(graph):
        joined = dict(arguments)
        for key, value in arguments.items():
            if key in updated and _has_rows(value, graph.num_destinations, graph):
                joined[key] = v.vertices(value)
            elif key not in lifted:
                is_on_edges = _has_rows(value, graph.num_edges, graph)
                joined[key] = v.edges(value) if is_on_edges else indices.recognise(value)
        return step(layer, indices.edge_index, **joined)


def _has_rows(value: Any, rows: int, graph: Graph) -> bool:
    """Whether it is a tensor of features, with so many rows, that a program can read."""
    return (
        is_plain(value)
        and value.shape[:1] == (rows,)
        and value.dtype in LOADABLE
        and value.is_floating_point()
        and value.device == graph.device
    )


def _read_call(
    layer: MessagePassing, name: str, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Graph, Tensor, dict[str, Any]]:
    """The graph along which messages flow, and the same call in terms of a plain `edge_index`."""
    arguments = dict(kwargs)
    if len(args) == 2 and "size" not in kwargs and _is_size(args[1]):
        arguments["size"] = args[1]
    elif len(args) > 1:
        raise Unsupported(f"{name} is given its arguments by position")
    edges = args[0] if args else arguments.pop("edge_index", None)
    if layer.decomposed_layers != 1:
        raise Unsupported("decomposed_layers is set")
    try:
        if is_matrix(edges) or isinstance(edges, EdgeIndex):
            _check_takes_plain_edges(layer, name, step)
        if is_matrix(edges):
            graph = _read_matrix(layer, name, edges, arguments)
            edges = graph.edge_index
            _sizes(layer, name, arguments)
        elif isinstance(edges, Tensor):
            if isinstance(edges, EdgeIndex):
                edges, arguments["size"] = edges.as_tensor(), edges.sparse_size()
            graph = as_graph(edges, _sizes(layer, name, arguments))
        else:
            raise Unsupported(f"{name} is not given an edge_index")
    except (IndexError, TypeError, ValueError) as error:
        raise Unsupported(f"the edges are not those of a graph on the features' rows: {error}") from None
    if not graph.num_edges:
        raise Unsupported("the graph has no edges")
    return graph if layer.flow == "source_to_target" else graph.reversed(), edges, arguments


def _is_size(value: Any) -> bool:
    return value is None or (
        isinstance(value, tuple | list) and all(n is None or type(n) is int for n in value)
    )


def _lifted(layer: MessagePassing, name: str) -> dict[str, list[str]]:
    """The arguments that PyG reads at the ends of each edge, and the ends: "i", "j" or both."""
    ends: dict[str, list[str]] = {}
    for argument in getattr(layer, _ARGUMENT_LISTS[name]):
        if argument.endswith(("_i", "_j")):
            ends.setdefault(argument[:-2], []).append(argument[-1])
    return ends


def _sizes(layer: MessagePassing, name: str, arguments: dict[str, Any]) -> tuple[int | None, int | None]:
    """The number of vertices for each row of the `edge_index`, as PyG will work it out."""
    first, second = arguments.get("size") or (None, None)
    sizes = [first, second]
    rows = {"j": 0, "i": 1} if layer.flow == "source_to_target" else {"j": 1, "i": 0}
    for key, ends in _lifted(layer, name).items():
        value = arguments.get(key)
        given = enumerate(value) if isinstance(value, tuple | list) else [(rows[end], value) for end in ends]
        for row, x in given:
            if isinstance(x, Tensor):
                if layer.node_dim not in (0, -x.dim()) or not x.dim():
                    raise Unsupported(f"the vertices are not on the first axis of {key}")
                sizes[row] = x.shape[0] if sizes[row] is None else sizes[row]
    first, second = sizes
    return (second if first is None else first, first if second is None else second)


def _read_matrix(layer: MessagePassing, name: str, adj_t: Any, arguments: dict[str, Any]) -> Graph:
    """Also puts the matrix's size and values into `arguments`, where PyG would."""
    if name == "propagate" and layer.fuse and not layer.explain:
        raise Unsupported("the layer multiplies by the sparse matrix itself; pass a Graph or an edge_index")
    is_unordered = isinstance(adj_t, Tensor) and (
        not adj_t.is_coalesced() if adj_t.is_sparse else adj_t.layout is not torch.sparse_csr
    )
    if is_unordered or layer.flow != "source_to_target":
        raise Unsupported("PyG reads only a CSR or coalesced COO matrix, from source to target")
    graph, values = as_graph(adj_t), edge_values(adj_t)
    takers = [key for key in _MATRIX_VALUES if key in getattr(layer, _ARGUMENT_LISTS[name])]
    unset = [key for key in takers if arguments.get(key, ()) is None]
    if unset and values is not None:
        # PyG's generated and generic methods differ on these.
        if len(takers) > 1 or (
            unset == ["edge_attr"] and values.dim() == 1 and not isinstance(adj_t, Tensor)
        ):
            raise Unsupported("it is not clear which argument the matrix's values are for")
        if unset != ["edge_attr"] or values.dim() > 1:
            arguments[unset[0]] = values
    arguments["size"] = graph.sizes
    return graph


def _check_takes_plain_edges(layer: MessagePassing, name: str, step: Step) -> None:
    """A matrix or an `EdgeIndex` is replaced by a plain tensor, so no step may rely on the difference."""
    if _is_overridden(name, step):
        raise Unsupported(f"the layer's own {name} is given more than a plain edge_index")
    hooked = "propagate" if name == "propagate" else "edge_update"
    if getattr(layer, f"_{hooked}_forward_pre_hooks") or getattr(layer, f"_{hooked}_forward_hooks"):
        raise Unsupported("a hook watches edges that are more than a plain edge_index")
    for part in ("message", "aggregate", "update") if name == "propagate" else ("edge_update",):
        taken = layer.inspector.get_param_names(part)
        if "adj_t" in taken or "edge_index" in taken or ("ptr" in taken and "index" not in taken):
            raise Unsupported(f"{part} reads more of the edges than a plain edge_index holds")
