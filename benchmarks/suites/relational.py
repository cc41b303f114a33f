"""RGCN on a knowledge graph: a weight matrix for each relation, and a mean within each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import checking, formats
from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import FANIN, Case, Contender, Suite, Task, Trial


def _edge_type(dataset: Dataset) -> Tensor:
    return torch.from_numpy(dataset.arrays["edge_type"].astype(np.int64))


def _build(case: Case, dataset: Dataset) -> nn.Module:
    from torch_geometric.nn import RGCNConv

    return RGCNConv(case.width, case.width, int(_edge_type(dataset).max()) + 1)


def reference(case: Case, dataset: Dataset) -> Arrays:
    torch.manual_seed(0)
    layer, sample = _build(case, dataset).to(case.torch_dtype).double(), checking.Sample.of(dataset)
    arguments = sample.edge_index, _edge_type(dataset)[sample.edges]
    return checking.weights_of(layer) | sample.reference(case, dataset, lambda x: layer(x, *arguments))


def _by_relation(task: Task) -> tuple[Tensor, Tensor, Tensor]:
    """Edges and their types sorted by type, and each edge's share of its mean."""
    types, order = _edge_type(task.dataset).sort(stable=True)
    pairs = task.dataset.edge_index()[:, order]
    _, group, sizes = (types * task.dataset.nodes + pairs[1]).unique(return_inverse=True, return_counts=True)
    return pairs, types, (1 / sizes[group, None].double()).to(task.case.torch_dtype)


def _stock(task: Task, graph: Any, wrap: Callable[[nn.Module], nn.Module] = lambda layer: layer) -> Trial:
    layer, types = (
        wrap(checking.with_weights(_build(task.case, task.dataset), task)),
        _edge_type(task.dataset),
    )
    return checking.trial(task, lambda x: layer(x, graph, types), layer.parameters())


def accelerated(task: Task) -> Trial:
    import fanin

    return _stock(task, formats.for_fanin(task.dataset, task.graph_as), fanin.accelerate)


def eager(task: Task) -> Trial:
    return _stock(task, task.dataset.edge_index())


def segment_matmul(task: Task) -> Trial:
    """RGCNConv's path with pyg-lib, plus the division by the degree that it leaves out."""
    import pyg_lib
    from torch_geometric.utils import scatter

    weights = {name: nn.Parameter(value) for name, value in checking.stored_weights(task).items()}
    (sources, destinations), types, shares = _by_relation(task)
    bounds = torch.searchsorted(types, torch.arange(len(weights["weight"]) + 1))

    def forward(x: Tensor) -> Tensor:
        messages = pyg_lib.ops.segment_matmul(x.index_select(0, sources), bounds, weights["weight"]) * shares
        return scatter(messages, destinations, dim_size=len(x)) + x @ weights["root"] + weights["bias"]

    return checking.trial(task, forward, weights.values())


def dgl_layer(task: Task) -> Trial:
    from dgl.nn import RelGraphConv

    weights, (pairs, types, shares) = checking.stored_weights(task), _by_relation(task)
    layer = RelGraphConv(task.case.width, task.case.width, len(weights["weight"])).to(task.case.torch_dtype)
    layer.load_state_dict(
        {"linear_r.W": weights["weight"], "loop_weight": weights["root"], "h_bias": weights["bias"]}
    )
    graph = formats.dgl_graph(pairs, task.dataset.nodes)
    return checking.trial(task, lambda x: layer(graph, x, types, shares, presorted=True), layer.parameters())


SUITE = Suite(
    summary="RGCN through fanin.accelerate, against DGL and PyG with and without pyg-lib.",
    contenders={
        FANIN: Contender(accelerated, ("fanin", "torch_geometric")),
        "dgl": Contender(dgl_layer, ("dgl", "dgl.nn"), "dgl"),
        "pyg-lib": Contender(segment_matmul, ("torch_geometric", "pyg_lib"), "pyg"),
        "pyg": Contender(eager, ("torch_geometric",)),
    },
    reference=reference,
    groups=["RGCN"],
    graphs=["fb15k-237"],
    generated_graphs=["typed"],
    needs=["edge_type"],
    widths=[64, 128],
)
