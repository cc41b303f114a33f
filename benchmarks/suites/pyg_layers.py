"""The layers that are timed, as PyG defines them, and each way of running a PyG layer."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks import checking, formats
from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import Case, Task, Trial

HEADS = 4
WITH_SELF_LOOPS = ("GCN", "GAT", "GATv2")


def build(name: str, width: int, dataset: Dataset, prepared: bool = False) -> nn.Module:
    """A stock layer. A `prepared` one expects its graph to have the self-loops and normalisation already."""
    import torch_geometric.nn as pyg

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
    layer = build(case.group, case.width, dataset, prepared=case.group == "GCN").to(case.torch_dtype).double()
    sample = checking.Sample.of(dataset)
    arguments: tuple[Tensor, ...] = (sample.edge_index,)
    if case.group == "GCN":  # its degrees are the whole graph's
        pairs = formats.with_self_loops(sample.edge_index, len(sample.nodes))
        arguments = pairs, _gcn_weights(gcn_scale(dataset)[sample.nodes], pairs)
    return checking.weights_of(layer) | sample.reference(case, dataset, lambda x: layer(x, *arguments))


def layer_for(task: Task, prepared: bool) -> nn.Module:
    return checking.with_weights(build(task.case.group, task.case.width, task.dataset, prepared), task)


@lru_cache(maxsize=1)
def _prepared_graph(dataset: Dataset, self_loops: bool, gcn_dtype: torch.dtype | None) -> tuple[Tensor, ...]:
    pairs = formats.edge_index(dataset, self_loops)
    return (pairs, _gcn_weights(gcn_scale(dataset), pairs).to(gcn_dtype)) if gcn_dtype else (pairs,)


def _graph_key(task: Task) -> tuple[Dataset, bool, torch.dtype | None]:
    case = task.case
    return task.dataset, case.group in WITH_SELF_LOOPS, case.torch_dtype if case.group == "GCN" else None


@lru_cache(maxsize=1)
def _sparse_tensor(dataset: Dataset, self_loops: bool, gcn_dtype: torch.dtype | None) -> Any:
    from torch_sparse import SparseTensor

    pairs, *weights = _prepared_graph.__wrapped__(dataset, self_loops, gcn_dtype)
    sizes = dataset.nodes, dataset.nodes
    return SparseTensor.from_edge_index(
        pairs.flip(0), *weights, sparse_sizes=sizes, is_sorted=True
    ).fill_cache_()


def prepared_graph(task: Task) -> list[Tensor]:
    return [tensor.to(task.device) for tensor in _prepared_graph(*_graph_key(task))]


def accelerated(task: Task) -> Trial:
    import fanin

    layer, graph = (
        fanin.accelerate(layer_for(task, prepared=False)),
        formats.for_fanin(task.dataset, task.graph_as).to(task.device),
    )
    return checking.trial(task, lambda x: layer(x, graph), layer.parameters())


def eager(task: Task) -> Trial:
    layer, graph = layer_for(task, prepared=True), prepared_graph(task)
    return checking.trial(task, lambda x: layer(x, *graph), layer.parameters())


def with_torch_sparse(task: Task) -> Trial:
    layer, adjacency = layer_for(task, prepared=True), _sparse_tensor(*_graph_key(task))
    return checking.trial(task, lambda x: layer(x, adjacency), layer.parameters())


def compiled(task: Task) -> Trial:
    # With dynamic shapes, a layer is compiled once a width and serves every graph.
    torch._dynamo.config.recompile_limit = 256
    layer, graph = layer_for(task, prepared=True), prepared_graph(task)
    forward = torch.compile(layer.forward, dynamic=True, fullgraph=True)
    return checking.trial(task, lambda x: forward(x, *graph), layer.parameters())
