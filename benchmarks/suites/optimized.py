"""`graph.optimize()`: the neighbour sum, and a two-layer GCN, beside the plain graph and the peers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import checking, formats
from benchmarks.datasets import BENCHMARK_GRAPHS, Arrays, Dataset
from benchmarks.report import over
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Contender, Suite, Task, Trial
from benchmarks.suites import neighbor_sum, pyg_layers

PLAIN = f"{FANIN}-plain"
Layer = Callable[[Tensor, Tensor, Tensor], Tensor]  # of features, weight and bias


def _given(graph_as: str, prepare: Callable[[Task], Trial], task: Task) -> Trial:
    return prepare(replace(task, graph_as=graph_as))


def _both(prepare: Callable[[Task], Trial], *libraries: str) -> dict[str, Contender]:
    return {
        name: Contender(partial(_given, graph_as, prepare), ("fanin", *libraries))
        for name, graph_as in ((FANIN, "optimized"), (PLAIN, "Graph"))
    }


SUM = replace(
    neighbor_sum.SUITE,
    summary="The neighbour sum on an optimised graph, against the plain graph and the peers.",
    contenders={**neighbor_sum.SUITE.contenders, **_both(neighbor_sum.fanin_aggregate)},
    graphs=[*BENCHMARK_GRAPHS, "communities"],
    other_groups=[],
    seconds=0.15,
    columns={"Over plain": partial(over, PLAIN), "Over MKL": partial(over, "mkl")},
)


def _model(width: int) -> nn.ModuleList:
    from torch_geometric.nn import GCNConv

    return nn.ModuleList([GCNConv(width, width), GCNConv(width, width)])


def _normalized(dataset: Dataset) -> sp.csr_matrix:
    """D^-½ (A + I) D^-½ in float64, with a row for each destination."""
    sources, destinations = formats.edge_index(dataset, self_loops=True).numpy()
    scale = pyg_layers.gcn_scale(dataset).numpy()
    return sp.csr_matrix(
        (scale[sources] * scale[destinations], (destinations, sources)), (dataset.nodes,) * 2
    )


def gcn_reference(case: Case, dataset: Dataset) -> Arrays:
    """On the vertices within two hops of the sampled rows."""
    torch.manual_seed(0)
    model, matrix, sample = _model(case.width).double(), _normalized(dataset), checking.Sample.of(dataset)
    nodes = np.unique(matrix[sample.nodes].indices)
    part = formats.csr_tensor(matrix[nodes][:, nodes], torch.float64)

    def forward(x: Tensor) -> Tensor:
        first, second = model
        return part @ second.lin((part @ first.lin(x) + first.bias).relu()) + second.bias

    return checking.weights_of(model) | replace(sample, nodes=nodes).reference(case, dataset, forward)


def _step(task: Task, forward: Callable[[Tensor], Tensor], parameters: list[Tensor]) -> Trial:
    """Inference, or forward, backward and an update by Adam."""
    if task.case.mode != BACKWARD:
        return checking.trial(task, forward)
    trial, optimizer = checking.trial(task, forward, parameters), torch.optim.Adam(parameters, lr=1e-6)
    return replace(trial, run=lambda: (trial.run(), optimizer.step()))


def _two_layers(task: Task, layer: Layer) -> Trial:
    weights = {name: nn.Parameter(value) for name, value in checking.stored_weights(task).items()}
    first, second = ((weights[f"{i}.lin.weight"], weights[f"{i}.bias"]) for i in (0, 1))
    return _step(task, lambda x: layer(layer(x, *first).relu_(), *second), list(weights.values()))


def _stock(task: Task, model: nn.ModuleList, graph: object) -> Trial:
    first, second = checking.with_weights(model, task)
    return _step(task, lambda x: second(first(x, graph).relu_(), graph), list(model.parameters()))


def gcn_fanin(task: Task) -> Trial:
    import fanin

    return _stock(
        task, fanin.accelerate(_model(task.case.width)), formats.for_fanin(task.dataset, task.graph_as)
    )


def gcn_torch_sparse(task: Task) -> Trial:
    model = _model(task.case.width)
    for conv in model:
        conv.normalize = False
    return _stock(task, model, pyg_layers.sparse_tensor(task.dataset, True, task.case.torch_dtype))


def _with_product(product: Callable[[Tensor], neighbor_sum.Product], task: Task) -> Trial:
    matrix = _normalized(task.dataset)
    both = [product(formats.csr_tensor(own, task.case.torch_dtype)) for own in (matrix, matrix.T.tocsr())]
    return _two_layers(
        task, lambda x, weight, bias: neighbor_sum.WithTranspose.apply(F.linear(x, weight), *both).add_(bias)
    )


def gcn_dgl(task: Task) -> Trial:
    import dgl

    graph = formats.for_dgl(task.dataset, True)
    scale = pyg_layers.gcn_scale(task.dataset).to(task.case.torch_dtype)[:, None]

    def layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return dgl.ops.copy_u_sum(graph, F.linear(x, weight).mul_(scale)).mul_(scale).add_(bias)

    return _two_layers(task, layer)


_PYG = ("torch_geometric", "torch_geometric.nn")
GCN = Suite(
    summary="A two-layer GCN on an optimised graph: inference at width 500 and a training step at 128.",
    contenders={
        **_both(gcn_fanin, *_PYG),
        "mkl": Contender(partial(_with_product, lambda matrix: partial(neighbor_sum.mkl_product, matrix))),
        "embedding_bag": Contender(partial(_with_product, neighbor_sum.bag_product)),
        "dgl": Contender(gcn_dgl, ("dgl",), "dgl"),
        "pyg-sparse": Contender(gcn_torch_sparse, (*_PYG, "torch_sparse"), "pyg"),
    },
    reference=gcn_reference,
    groups=["GCN"],
    graphs=["collab"],
    generated_graphs=["power-law"],
    widths=[128, 500],
    modes=[FORWARD, BACKWARD],
    includes=lambda case: (case.width, case.mode) not in ((128, FORWARD), (500, BACKWARD)),
    seconds=1,
    columns={"Over plain": partial(over, PLAIN)},
)
