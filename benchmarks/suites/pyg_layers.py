"""The layers that are timed, as PyG defines them, and each way of running a PyG layer."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks import checking, formats
from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import Case, Task, Trial

HEADS = 4
NORMALISED = ("GCN", "APPNP")
WITH_SELF_LOOPS = (*NORMALISED, "GAT", "GATv2")
APPNP_STEPS, APPNP_ALPHA = 2, 0.1


def build(
    name: str, width: int, dataset: Dataset, prepared: bool, library: str = "torch_geometric.nn"
) -> nn.Module:
    """A stock layer. A `prepared` one expects its graph to have the self-loops and normalisation already."""
    from benchmarks.own_layers import EdgeNetwork

    pyg = import_module(library)

    def mlp() -> nn.Module:
        return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def pna() -> nn.Module:
        aggregators, scalers = ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"]
        return pyg.PNAConv(width, width, aggregators, scalers, torch.tensor(dataset.in_degree).bincount())

    per_head = max(width // HEADS, 1)
    layers: dict[str, Callable[[], nn.Module]] = {
        "GCN": lambda: pyg.GCNConv(width, width, normalize=not prepared),
        "SAGE": lambda: pyg.SAGEConv(width, width),
        "GIN": lambda: pyg.GINConv(mlp()),
        "GAT": lambda: pyg.GATConv(width, per_head, HEADS, add_self_loops=not prepared),
        "GATv2": lambda: pyg.GATv2Conv(width, per_head, HEADS, add_self_loops=not prepared),
        "Transformer": lambda: pyg.TransformerConv(width, per_head, HEADS),
        "EdgeConv": lambda: pyg.EdgeConv(nn.Linear(2 * width, width)),
        "PNA": pna,
        "GINE": lambda: pyg.GINEConv(mlp()),
        "GraphConv": lambda: pyg.GraphConv(width, width),
        "APPNP": lambda: pyg.APPNP(APPNP_STEPS, APPNP_ALPHA, normalize=not prepared),
        "ResGated": lambda: pyg.ResGatedGraphConv(width, width),
        "EdgeMLP": lambda: EdgeNetwork(width),
    }
    return layers[name]()


@lru_cache(maxsize=1)
def gcn_scale(dataset: Dataset) -> Tensor:
    """Each vertex's degree to the power -1/2, with exactly one self-loop."""
    return torch.from_numpy(dataset.in_degree - dataset.adjacency().diagonal().astype(int) + 1.0).rsqrt()


def _gcn_weights(scale: Tensor, pairs: Tensor) -> Tensor:
    return scale[pairs[0]] * scale[pairs[1]]


def reference(case: Case, dataset: Dataset) -> Arrays:
    torch.manual_seed(0)
    layer = build(case.group, case.width, dataset, case.group in NORMALISED).to(case.torch_dtype).double()
    sample = checking.Sample.of(dataset, APPNP_STEPS if case.group == "APPNP" else 1)
    arguments: tuple[Tensor, ...] = (sample.edge_index,)
    if case.group == "GINE":
        arguments += (sample.edge_values(case, dataset, case.width),)
    if case.group in NORMALISED:  # its degrees are the whole graph's
        pairs = formats.with_self_loops(sample.edge_index, len(sample.nodes))
        arguments = pairs, _gcn_weights(gcn_scale(dataset)[sample.nodes], pairs)
    return checking.weights_of(layer) | sample.reference(case, dataset, lambda x: layer(x, *arguments))


def layer_for(task: Task, prepared: bool, **options: str) -> nn.Module:
    layer = build(task.case.group, task.case.width, task.dataset, prepared, **options)
    return checking.with_weights(layer, task)


@lru_cache(maxsize=1)
def _prepared_graph(dataset: Dataset, self_loops: bool, gcn_dtype: torch.dtype | None) -> tuple[Tensor, ...]:
    pairs = formats.edge_index(dataset, self_loops)
    return (pairs, _gcn_weights(gcn_scale(dataset), pairs).to(gcn_dtype)) if gcn_dtype else (pairs,)


def _graph_key(task: Task) -> tuple[Dataset, bool, torch.dtype | None]:
    case = task.case
    return task.dataset, case.group in WITH_SELF_LOOPS, case.torch_dtype if case.group in NORMALISED else None


@lru_cache(maxsize=1)
def sparse_tensor(dataset: Dataset, self_loops: bool, gcn_dtype: torch.dtype | None) -> Any:
    from torch_sparse import SparseTensor

    pairs, *weights = _prepared_graph.__wrapped__(dataset, self_loops, gcn_dtype)
    sizes = dataset.nodes, dataset.nodes
    return SparseTensor.from_edge_index(
        pairs.flip(0), *weights, sparse_sizes=sizes, is_sorted=True
    ).fill_cache_()


def prepared_graph(task: Task) -> list[Tensor]:
    return [tensor.to(task.device) for tensor in _prepared_graph(*_graph_key(task))]


def layer_trial(
    task: Task, layer: nn.Module, *graph: Any, forward: Callable[..., Tensor] | None = None
) -> Trial:
    edge_attr = [checking.edge_values(task, task.case.width)] if task.case.group == "GINE" else []
    call, arguments = forward or layer, (*graph, *edge_attr)
    return checking.trial(task, lambda x: call(x, *arguments), layer.parameters())


def accelerated(task: Task) -> Trial:
    import fanin

    layer = fanin.accelerate(layer_for(task, prepared=False))
    return layer_trial(task, layer, formats.for_fanin(task.dataset, task.graph_as).to(task.device))


def eager(task: Task) -> Trial:
    return layer_trial(task, layer_for(task, prepared=True), *prepared_graph(task))


def with_torch_sparse(task: Task) -> Trial:
    return layer_trial(task, layer_for(task, prepared=True), sparse_tensor(*_graph_key(task)))


def compiled(task: Task) -> Trial:
    # With dynamic shapes, a layer is compiled once a width and serves every graph.
    torch._dynamo.config.recompile_limit = 256
    layer = layer_for(task, prepared=True)
    forward = torch.compile(layer.forward, dynamic=True, fullgraph=True)
    return layer_trial(task, layer, *prepared_graph(task), forward=forward)
