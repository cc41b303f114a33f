"""The sum over each vertex's neighbours, and the other reductions that the peers have."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import checking, formats
from benchmarks.datasets import BENCHMARK_GRAPHS, GENERATED_GRAPHS, Arrays, Dataset
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Contender, Suite, Task, Trial

Product = Callable[[Tensor], Tensor]
WEIGHTED = "weighted"  # a sum, with a fixed number for each edge
_LINEAR = ("sum", "mean", WEIGHTED)
_TORCH_NAMES = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}


def reference(case: Case, dataset: Dataset) -> Arrays:
    sample = checking.Sample.of(dataset)
    sources, destinations = sample.edge_index
    index = destinations[:, None].expand(-1, case.width)

    def reduce(x: Tensor) -> Tensor:
        def scatter(messages: Tensor, how: str) -> Tensor:
            return torch.zeros_like(x).scatter_reduce(0, index, messages, how, include_self=False)

        if case.group == "std":  # its square is checked
            return scatter((x[sources] - scatter(x[sources], "mean")[destinations]).square(), "mean")
        if case.group == WEIGHTED:
            return scatter(x[sources] * sample.edge_values(case, dataset, 1), "sum")
        return scatter(x[sources], _TORCH_NAMES[case.group])

    return sample.reference(case, dataset, reduce)


def work(case: Case, dataset: Dataset, reference: Arrays) -> tuple[float, float]:
    """Each pass reads the indices and the features once and writes the result once."""
    values = 2 * dataset.nodes * case.width + dataset.edges * (case.group == WEIGHTED)
    one_pass = 4 * (dataset.edges + dataset.nodes) + values * case.torch_dtype.itemsize
    return one_pass * (2 if case.mode == BACKWARD else 1), 0


class WithTranspose(torch.autograd.Function):
    """Spares torch's kernels the transposition that their own gradients repeat on every call."""

    @staticmethod
    def forward(context: Any, x: Tensor, product: Product, transposed: Product) -> Tensor:
        context.transposed = transposed
        return product(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transposed(gradient), None, None


def _weights(dataset: Dataset, dtype: torch.dtype) -> Tensor:
    return checking.random_matrix(dataset.edges, 1, dtype, checking.ON_EDGES)[:, 0]


@lru_cache(maxsize=2)
def _matrix(dataset: Dataset, dtype: torch.dtype, reduction: str, transposed: bool) -> Tensor:
    matrix = dataset.adjacency().astype("float64")
    if reduction == WEIGHTED:
        matrix.data = checking.to_numpy(_weights(dataset, dtype))
    if reduction == "mean":
        matrix.data /= dataset.in_degree.repeat(dataset.in_degree)
    return formats.csr_tensor(matrix.T.tocsr() if transposed else matrix, dtype)


def mkl_product(matrix: Tensor, x: Tensor) -> Tensor:
    out = torch.empty_like(x)  # `matrix @ x` would zero a result and then copy it
    return torch.addmm(out, matrix, x, beta=0, out=out)


def bag_product(matrix: Tensor, reduction: str = WEIGHTED) -> Product:
    columns, offsets = matrix.col_indices(), matrix.crow_indices()
    mode, weights = ("sum", matrix.values()) if reduction == WEIGHTED else (reduction, None)
    return lambda x: F.embedding_bag(
        columns, x, offsets, mode=mode, per_sample_weights=weights, include_last_offset=True
    )


def _linear_map(task: Task, reduction: str, product: Callable[[Tensor, bool], Product]) -> Product:
    def with_matrix(transposed: bool) -> Product:
        matrix = _matrix(task.dataset, task.case.torch_dtype, reduction, transposed)
        return product(matrix.to(task.device), transposed)

    forward = with_matrix(False)
    if task.case.mode != BACKWARD:
        return forward
    backward = with_matrix(True)
    return lambda x: WithTranspose.apply(x, forward, backward)


def _trial(task: Task, reduce: Product) -> Trial:
    """A deviation is checked by its square, since libraries treat the root of nearly nothing differently."""
    timed = checking.trial(task, reduce)
    if task.case.group != "std":
        return timed
    return replace(timed, probe=checking.trial(task, lambda x: reduce(x).square()).probe)


def _deviation(mean: Product, x: Tensor) -> Tensor:
    """As PyG computes it."""
    variance = mean(x * x) - mean(x).square()
    return variance.clamp(min=1e-5).sqrt().masked_fill(variance <= 1e-5, 0)


def _peer_trial(by: Callable[[Task, str], Product], task: Task) -> Trial:
    group = task.case.group
    return _trial(task, partial(_deviation, by(task, "mean")) if group == "std" else by(task, group))


def fanin_aggregate(task: Task) -> Trial:
    import fanin

    graph, group = formats.for_fanin(task.dataset, task.graph_as).to(task.device), task.case.group
    reduction, weights = (
        ("sum", _weights(task.dataset, task.case.torch_dtype)) if group == WEIGHTED else (group, None)
    )
    return _trial(task, lambda x: fanin.aggregate(graph, x, reduction, weights))


def _by_mkl(task: Task, reduction: str) -> Product:
    if reduction in _LINEAR:
        return _linear_map(task, reduction, lambda matrix, _: partial(mkl_product, matrix))
    matrix = _matrix(task.dataset, task.case.torch_dtype, "sum", False)
    return lambda x: torch.sparse.mm(matrix, x, _TORCH_NAMES[reduction])


def sparse_mm(task: Task) -> Trial:
    """On a GPU this is cuSPARSE."""
    return _trial(
        task, _linear_map(task, task.case.group, lambda matrix, _: partial(torch.sparse.mm, matrix))
    )


def by_embedding_bag(task: Task, reduction: str) -> Product:
    def product(matrix: Tensor, transposed: bool) -> Product:
        return bag_product(matrix, WEIGHTED if reduction == "mean" and transposed else reduction)

    if reduction in _LINEAR:
        return _linear_map(task, reduction, product)
    return product(_matrix(task.dataset, task.case.torch_dtype, "sum", False), False)


def _by_dgl(task: Task, reduction: str) -> Product:
    import dgl

    graph = formats.for_dgl(task.dataset)
    if reduction == WEIGHTED:
        weights = _weights(task.dataset, task.case.torch_dtype)[:, None]
        return lambda x: dgl.ops.u_mul_e_sum(graph, x, weights)
    reduce = partial(getattr(dgl.ops, f"copy_u_{reduction}"), graph)
    isolated = (graph.in_degrees() == 0).nonzero()[:, 0]
    if reduction in ("max", "min") and len(isolated):  # DGL leaves infinities there
        return lambda x: reduce(x).index_fill_(0, isolated, 0)
    return reduce


def pyg_scatter(task: Task) -> Trial:
    from torch_geometric.utils import scatter

    (sources, destinations), group = task.dataset.edge_index(), task.case.group
    reduction = {WEIGHTED: "sum", "std": "mean"}.get(group, group)
    reduce = partial(scatter, index=destinations, dim_size=task.dataset.nodes, reduce=reduction)
    if group == WEIGHTED:
        weights = _weights(task.dataset, task.case.torch_dtype)[:, None]
        return _trial(task, lambda x: reduce(x.index_select(0, sources) * weights))
    reduce = partial(_deviation, reduce) if group == "std" else reduce
    return _trial(task, lambda x: reduce(x.index_select(0, sources)))


SUITE = Suite(
    summary="The neighbour sum against MKL's CSR product, embedding_bag and DGL.",
    contenders={
        FANIN: Contender(fanin_aggregate, ("fanin",)),
        "mkl": Contender(partial(_peer_trial, _by_mkl), supports=lambda case: case.torch_dtype.itemsize >= 4),
        "embedding_bag": Contender(
            partial(_peer_trial, by_embedding_bag), supports=lambda case: case.group != "min"
        ),
        "dgl": Contender(
            partial(_peer_trial, _by_dgl), ("dgl",), "dgl", supports=lambda case: case.dtype != "float16"
        ),
    },
    reference=reference,
    work=work,
    groups=["sum"],
    other_groups=["mean", "max", "min", "std", WEIGHTED],
    graphs=BENCHMARK_GRAPHS,
    generated_graphs=GENERATED_GRAPHS,
    widths=[16, 100, 128, 500],
    modes=[FORWARD],
)
