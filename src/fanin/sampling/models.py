"""Runs a model that was written for one `edge_index` with each of its layers on its own view."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn import Module, ModuleDict, ModuleList
from torch.utils._pytree import tree_map
from torch_geometric.nn import HeteroConv, JumpingKnowledge, MessagePassing
from torch_geometric.nn.models.basic_gnn import BasicGNN

from fanin.nn.acceleration import accelerate
from fanin.nn.models import LayerStack
from fanin.nn.views import gathered, hops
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
    with contextlib.ExitStack() as hooks:
        for conv, group in zip(convs, groups, strict=True):
            for module, edges in _edges_of_modules(conv, group):
                hook = functools.partial(_replace_edges, edges)
                hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        for module in model.modules():
            if isinstance(module, JumpingKnowledge):
                hooks.enter_context(module.register_forward_pre_hook(_cut_to_last))
        return model(x, groups[0][0], **arguments)


def parts(conv: Module) -> list[Module]:
    """The layers of one step of a model: itself, or one for each edge type."""
    if isinstance(conv, HeteroConv | ModuleDict):
        return list((conv.convs if isinstance(conv, HeteroConv) else conv).values())
    return [conv]


def _span(conv: Module) -> int:
    if not all(isinstance(layer, MessagePassing) for layer in parts(conv)):
        raise TypeError(f"convs holds a {type(conv).__name__}, whose number of hops is not known")
    spans = {hops(layer) for layer in parts(conv)}
    if spans != {1} and not isinstance(conv, MessagePassing):
        raise TypeError("each layer of a heterogeneous model must span one hop")
    return spans.pop()


def _edges_of_modules(conv: Module, views: list[Any]) -> Iterator[tuple[Module, Any]]:
    if isinstance(conv, ModuleDict):
        by_name = {"__".join(key): view for key, view in views[0].items()}
        yield from ((layer, by_name[name]) for name, layer in conv.items())
    else:
        yield conv, views[0] if len(views) == 1 else views


def _features(model: Module, batch: Batch | HeteroBatch) -> Any:
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.get_default_dtype())
    x = batch.table_rows("x", dtype)
    return x if _hands_on_its_input(model) else tree_map(gathered, x)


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
