"""The sum over each vertex's neighbours, and the other reductions that the peers have."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import checking, formats
from benchmarks.datasets import BENCHMARK_GRAPHS, GENERATED_GRAPHS, Arrays, Dataset
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Contender, Suite, Task, Trial

Product = Callable[[Tensor], Tensor]
_TORCH_NAMES = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}


def reference(case: Case, dataset: Dataset) -> Arrays:
    sample = checking.Sample.of(dataset)
    sources, destinations = sample.edge_index

    def reduce(x: Tensor) -> Tensor:
        index = destinations[:, None].expand(-1, case.width)
        return torch.zeros_like(x).scatter_reduce(
            0, index, x[sources], _TORCH_NAMES[case.group], include_self=False
        )

    return sample.reference(case, dataset, reduce)


def work(case: Case, dataset: Dataset, reference: Arrays) -> tuple[float, float]:
    """Each pass reads the indices and the features once and writes the result once."""
    one_pass = (
        4 * (dataset.edges + dataset.nodes) + 2 * dataset.nodes * case.width * case.torch_dtype.itemsize
    )
    return one_pass * (2 if case.mode == BACKWARD else 1), 0


class _WithTranspose(torch.autograd.Function):
    """Spares torch's kernels the transposition that their own gradients repeat on every call."""

    @staticmethod
    def forward(context: Any, x: Tensor, product: Product, transposed: Product) -> Tensor:
        context.transposed = transposed
        return product(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transposed(gradient), None, None


@lru_cache(maxsize=2)
def _matrix(dataset: Dataset, dtype: torch.dtype, mean: bool, transposed: bool) -> Tensor:
    matrix = dataset.adjacency().astype("float64")
    if mean:
        matrix.data /= dataset.in_degree.repeat(dataset.in_degree)
    if transposed:
        matrix = matrix.T.tocsr()
    offsets, columns, values = map(torch.tensor, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(offsets, columns, values.to(dtype), matrix.shape)


def _linear_map(task: Task, reduction: str, product: Callable[[Tensor, bool], Product]) -> Product:
    def with_matrix(transposed: bool) -> Product:
        matrix = _matrix(task.dataset, task.case.torch_dtype, reduction == "mean", transposed)
        return product(matrix.to(task.device), transposed)

    forward = with_matrix(False)
    if task.case.mode != BACKWARD:
        return forward
    backward = with_matrix(True)
    return lambda x: _WithTranspose.apply(x, forward, backward)


def _linear_trial(task: Task, product: Callable[[Tensor, bool], Product]) -> Trial:
    return checking.trial(task, _linear_map(task, task.case.group, product))


def fanin_aggregate(task: Task) -> Trial:
    import fanin

    graph, reduction = formats.for_fanin(task.dataset, task.graph_as).to(task.device), task.case.group
    return checking.trial(task, lambda x: fanin.aggregate(graph, x, reduction))


def mkl(task: Task) -> Trial:
    def product(matrix: Tensor, transposed: bool) -> Product:
        def multiply(x: Tensor) -> Tensor:
            out = torch.empty_like(x)  # `matrix @ x` would zero a result and then copy it
            return torch.addmm(out, matrix, x, beta=0, out=out)

        return multiply

    if task.case.group in ("sum", "mean"):
        return _linear_trial(task, product)
    matrix = _matrix(task.dataset, task.case.torch_dtype, False, False)
    return checking.trial(task, lambda x: torch.sparse.mm(matrix, x, _TORCH_NAMES[task.case.group]))


def sparse_mm(task: Task) -> Trial:
    """On a GPU this is cuSPARSE."""
    return _linear_trial(task, lambda matrix, transposed: lambda x: torch.sparse.mm(matrix, x))


def by_embedding_bag(task: Task, reduction: str) -> Product:
    def product(matrix: Tensor, transposed: bool) -> Product:
        columns, offsets = matrix.col_indices(), matrix.crow_indices()
        weights = matrix.values() if reduction == "mean" and transposed else None
        mode = "sum" if transposed else reduction
        return lambda x: F.embedding_bag(
            columns, x, offsets, mode=mode, per_sample_weights=weights, include_last_offset=True
        )

    if reduction in ("sum", "mean"):
        return _linear_map(task, reduction, product)
    return product(_matrix(task.dataset, task.case.torch_dtype, False, False), False)


def embedding_bag(task: Task) -> Trial:
    return checking.trial(task, by_embedding_bag(task, task.case.group))


def dgl_spmm(task: Task) -> Trial:
    import dgl

    graph, reduce = formats.for_dgl(task.dataset), getattr(dgl.ops, f"copy_u_{task.case.group}")
    isolated = (graph.in_degrees() == 0).nonzero()[:, 0]
    if task.case.group in ("max", "min") and len(isolated):  # DGL leaves infinities there
        return checking.trial(task, lambda x: reduce(graph, x).index_fill_(0, isolated, 0))
    return checking.trial(task, lambda x: reduce(graph, x))


SUITE = Suite(
    summary="The neighbour sum against MKL's CSR product, embedding_bag and DGL.",
    contenders={
        FANIN: Contender(fanin_aggregate, ("fanin",)),
        "mkl": Contender(mkl, supports=lambda case: case.torch_dtype.itemsize >= 4),
        "embedding_bag": Contender(embedding_bag, supports=lambda case: case.group != "min"),
        "dgl": Contender(dgl_spmm, ("dgl",), "dgl", supports=lambda case: case.dtype != "float16"),
    },
    reference=reference,
    work=work,
    groups=["sum"],
    other_groups=["mean", "max", "min"],
    graphs=BENCHMARK_GRAPHS,
    generated_graphs=GENERATED_GRAPHS,
    widths=[16, 100, 128, 500],
    modes=[FORWARD],
)
