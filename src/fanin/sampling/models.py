"""Runs a model that was written for one `edge_index` with each of its layers on its own view."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter
from torch.nn import Module, ModuleDict, ModuleList, ReLU
from torch_geometric.nn import HeteroConv, JumpingKnowledge, MessagePassing
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.nn.to_hetero_transformer import key2str

from fanin.graph.table import TableRows
from fanin.nn.acceleration import accelerate
from fanin.nn.models import LayerStack
from fanin.nn.pooled import pooled
from fanin.nn.views import gathered, hops, takes_pairs, with_first_rows
from fanin.sampling.batch import Batch, HeteroBatch


def run_trimmed(model: Module, batch: Batch | HeteroBatch, x: Any = None, **arguments: Any) -> Any:
    """`model(batch.x, batch.edge_index, **arguments)[: batch.batch_size]`, computing only what that needs.

    The model is accelerated, in place. A norm over the vertices, such as BatchNorm, sees only those that are
    left at its layer.

    Args:
        model: keeps its layers in a list named `convs` and calls them in order, as PyG's `GraphSAGE`, `GCN`,
            `GAT`, `GIN`, `PNA` and `EdgeCNN` do. For a `HeteroBatch`: such a model after `to_hetero`, or a
            list of `HeteroConv`; it takes and returns a dictionary by vertex type.
        x: the input, if not the batch's `x`. That is read from the graph's table without being gathered.
        arguments: for the model, such as `edge_weight=batch.edge_weight`.
    """
    convs = getattr(model, "convs", None)
    if not isinstance(convs, ModuleList) or not len(convs):
        raise TypeError(
            f"{type(model).__name__} has no ModuleList named convs; loop over its layers and batch.layers(k)"
        )
    accelerate(model)
    spans = [_span(conv) for conv in convs]
    views = iter(batch.layers(sum(spans)))
    groups = [list(itertools.islice(views, span)) for span in spans]
    if x is None:
        x = _features(model, batch)
    with contextlib.ExitStack() as changes:
        for conv, group in zip(convs, groups, strict=True):
            for module, hook in _hooks(conv, group):
                changes.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        for module in set(model.modules()) - set(convs.modules()):
            if isinstance(module, JumpingKnowledge):
                changes.enter_context(module.register_forward_pre_hook(_cut_to_last))
            elif type(module) is ReLU and not module.inplace:
                changes.enter_context(_with_forward(module, functools.partial(pooled, torch.relu)))
        if isinstance(model, GraphModule):
            changes.enter_context(_with_forward(model, _with_pooled_sums(model)))
        return model(x, groups[0][0], **arguments)


@contextlib.contextmanager
def _with_forward(module: Module, forward: Callable[..., Any]) -> Iterator[None]:
    is_ours = vars(module).setdefault("forward", forward) is forward
    try:
        yield
    finally:
        if is_ours:
            del module.forward


class _Pooling(Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        is_sum = target is torch.add and not kwargs and all(isinstance(arg, Tensor) for arg in args)
        return pooled(target, *args) if is_sum else target(*args, **kwargs)


def _with_pooled_sums(model: GraphModule) -> Callable[..., Any]:
    """The `forward` that `to_hetero` wrote, which adds up the edge types' results with `torch.add`."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(type(model).forward).bind(model, *args, **kwargs)
        call.apply_defaults()
        return _Pooling(model).run(*call.args[1:])

    return forward


def _parts(conv: Module) -> list[Module]:
    """The layers of one step of a model: itself, or one for each edge type."""
    if isinstance(conv, HeteroConv | ModuleDict):
        return list((conv.convs if isinstance(conv, HeteroConv) else conv).values())
    return [conv]


def _span(conv: Module) -> int:
    if not all(isinstance(layer, MessagePassing) for layer in _parts(conv)):
        raise TypeError(f"convs holds a {type(conv).__name__}, whose number of hops is not known")
    spans = {hops(layer) for layer in _parts(conv)}
    if spans != {1} and not isinstance(conv, MessagePassing):
        raise TypeError("each layer of a heterogeneous model must span one hop")
    return spans.pop()


def _hooks(conv: Module, views: list[Any]) -> Iterator[tuple[Module, Callable[..., Any]]]:
    """What gives each layer of one step its edges."""
    if not isinstance(conv, ModuleDict):
        yield conv, functools.partial(_replace_edges, views[0] if len(views) == 1 else views)
        return
    destinations = {key[-1]: view.num_destinations for key, view in views[0].items()}
    ends: dict[tuple[str, int], tuple[Any, ...]] = {}

    def at_ends(kind: str, x: Any) -> tuple[Any, ...]:
        """One cut for all edge types: each would gather its rows again, and pad their gradient with zeros."""
        if (kind, id(x)) not in ends:
            rows = destinations.get(kind, 0)
            both = (x, x[:rows].gather()) if isinstance(x, TableRows) else with_first_rows(x, rows)
            ends[kind, id(x)] = (*both, x)
        return ends[kind, id(x)]

    def hook(key: Any, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        x = args[0] if isinstance(args[0], tuple) else (args[0], args[0])
        if takes_pairs(type(module)):
            args = ((at_ends(key[0], x[0])[0], at_ends(key[-1], x[1])[1]), *args[1:])
        return _replace_edges(views[0][key], module, args, kwargs)

    for key in views[0]:
        if key2str(key) in conv:
            yield conv[key2str(key)], functools.partial(hook, key)


def _features(model: Module, batch: Batch | HeteroBatch) -> Any:
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.get_default_dtype())
    stays_in_table, x = _hands_on_its_input(model), batch.table_rows()

    def prepared(rows: Any) -> Any:
        rows = rows.to(dtype) if rows.dtype.is_floating_point else rows
        return rows if stays_in_table else gathered(rows)

    return {kind: prepared(rows) for kind, rows in x.items()} if isinstance(x, dict) else prepared(x)


def _hands_on_its_input(model: Module) -> bool:
    """Whether only layers read `x`, so that it need not be a tensor."""
    if not isinstance(model, GraphModule):
        return type(model).forward in (BasicGNN.forward, LayerStack.forward)
    first = next(node for node in model.graph.nodes if node.op == "placeholder")
    readers = [reader for mapping in first.users for part in mapping.users for reader in part.users]
    return bool(readers) and all(
        node.op == "call_module" and node.target.startswith("convs.") for node in readers
    )


def _replace_edges(edges: Any, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if len(args) > 1:
        return (args[0], edges, *args[2:]), kwargs
    return args, kwargs | {"edge_index_dict" if isinstance(module, HeteroConv) else "edge_index": edges}


def _cut_to_last(module: Module, args: tuple[list[Tensor]]) -> tuple[list[Tensor]]:
    return ([x[: len(args[0][-1])] for x in args[0]],)
