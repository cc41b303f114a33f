"""Vertex programs as a user writes them, beside the same in DGL's built-in kernels and PyG's scatter."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks import checking, formats
from benchmarks.datasets import BENCHMARK_GRAPHS, GENERATED_GRAPHS, Arrays, Dataset
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Contender, Suite, Task, Trial


class Program(NamedTuple):
    """Three spellings of a function of `x` and of its `others`, which are named by their seeds."""

    others: tuple[int, ...]
    in_fanin: Callable[..., Tensor]
    in_dgl: Callable[..., Tensor]
    messages_in_pyg: Callable[..., Tensor]


def _attention_in_fanin(v: Any, x: Tensor, q: Tensor, k: Tensor) -> Tensor:
    score = (v.own(q) * v.neighbors(k)).sum(-1, keepdim=True)
    return v.sum(v.softmax(score) * v.neighbors(x))


def _attention_in_pyg(j: Tensor, i: Tensor, x: Tensor, q: Tensor, k: Tensor) -> Tensor:
    from torch_geometric.utils import softmax

    score = (q.index_select(0, i) * k.index_select(0, j)).sum(-1, keepdim=True)
    return softmax(score, i, num_nodes=len(x)) * x.index_select(0, j)


attention = Program(
    (checking.QUERIES, checking.KEYS),
    _attention_in_fanin,
    lambda ops, graph, x, q, k: ops.u_mul_e_sum(graph, x, ops.edge_softmax(graph, ops.u_dot_v(graph, k, q))),
    _attention_in_pyg,
)
gated = Program(
    (checking.QUERIES, checking.KEYS),
    lambda v, x, q, k: v.sum((v.own(q) + v.neighbors(k)).sigmoid() * v.neighbors(x)),
    lambda ops, graph, x, q, k: ops.u_mul_e_sum(graph, x, ops.u_add_v(graph, k, q).sigmoid()),
    lambda j, i, x, q, k: (q.index_select(0, i) + k.index_select(0, j)).sigmoid() * x.index_select(0, j),
)
edge_message = Program(
    (checking.ON_EDGES,),
    lambda v, x, e: v.sum((v.neighbors(x) + v.edges(e)).relu()),
    lambda ops, graph, x, e: ops.copy_e_sum(graph, ops.u_add_e(graph, x, e).relu()),
    lambda j, i, x, e: (x.index_select(0, j) + e).relu(),
)
PROGRAMS = {"attention": attention, "gated": gated, "edge-message": edge_message}


def _rows(seed: int, dataset: Dataset) -> int:
    return dataset.edges if seed == checking.ON_EDGES else dataset.nodes


def _others(case: Case, dataset: Dataset) -> dict[int, Tensor]:
    """Scaled as in a transformer, or most of attention's weights would be denormal."""
    return {
        seed: checking.random_matrix(_rows(seed, dataset), case.width, case.torch_dtype, seed)
        .mul_(case.width**-0.25)
        .requires_grad_(case.mode != FORWARD)
        for seed in PROGRAMS[case.group].others
    }


def reference(case: Case, dataset: Dataset) -> Arrays:
    sample, messages = checking.Sample.of(dataset), PROGRAMS[case.group].messages_in_pyg
    j, i = sample.edge_index
    others = [
        matrix.detach()[sample.edges if seed == checking.ON_EDGES else sample.nodes].double()
        for seed, matrix in _others(case, dataset).items()
    ]
    return sample.reference(
        case, dataset, lambda x: torch.zeros_like(x).index_add(0, i, messages(j, i, x, *others))
    )


def work(case: Case, dataset: Dataset, reference: Arrays) -> tuple[float, float]:
    """The inputs are read and the result written; a backward pass reads them again and writes gradients."""
    inputs = dataset.nodes + sum(_rows(seed, dataset) for seed in PROGRAMS[case.group].others)
    passes, rows = (
        (2, 3 * inputs + 2 * dataset.nodes) if case.mode == BACKWARD else (1, inputs + dataset.nodes)
    )
    moved = rows * case.width * case.torch_dtype.itemsize + passes * 4 * (dataset.edges + dataset.nodes)
    return moved, passes * 2 * dataset.edges * case.width


def _trial(task: Task, function: Callable[..., Tensor], *graph: Any) -> Trial:
    others = list(_others(task.case, task.dataset).values())
    return checking.trial(task, lambda x: function(*graph, x, *others), others)


def fused(task: Task) -> Trial:
    import fanin

    program = fanin.vertex_program(PROGRAMS[task.case.group].in_fanin)
    return _trial(task, program, formats.for_fanin(task.dataset, task.graph_as))


def with_dgl(task: Task) -> Trial:
    import dgl

    return _trial(task, PROGRAMS[task.case.group].in_dgl, dgl.ops, formats.for_dgl(task.dataset))


def pyg_scatter(task: Task) -> Trial:
    from torch_geometric.utils import scatter

    (j, i), messages = task.dataset.edge_index(), PROGRAMS[task.case.group].messages_in_pyg
    return _trial(task, lambda x, *others: scatter(messages(j, i, x, *others), i, 0, len(x)))


SUITE = Suite(
    summary="Vertex programs against DGL's built-in message functions and PyG's scatter.",
    contenders={
        FANIN: Contender(fused, ("fanin",)),
        "dgl": Contender(with_dgl, ("dgl",), "dgl", supports=lambda case: case.dtype != "float16"),
        "pyg": Contender(pyg_scatter, ("torch_geometric",), edge_tensors=lambda case: 3),
    },
    reference=reference,
    work=work,
    groups=list(PROGRAMS),
    graphs=BENCHMARK_GRAPHS,
    generated_graphs=GENERATED_GRAPHS,
    widths=[64],
    seconds=0.15,
)
