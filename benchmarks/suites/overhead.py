"""What a vertex program costs beyond its arithmetic: its first call, a later call, and its memory.

Fanin has a new process for every case, so the first call also pays for loading the compiler. The
10-vertex graph shows the cost of a call. The large one shows the memory, against edges × width.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from benchmarks import checking, formats
from benchmarks.datasets import Arrays, Dataset
from benchmarks.report import milliseconds
from benchmarks.suite import BACKWARD, FANIN, FORWARD, RECORDING, Case, Contender, Record, Suite, Task, Trial

_PROGRAMS = ("aggregate", "attention")
_GRAPH_KINDS = ("Graph", "edge_index")
_QUERY_SEED, _KEY_SEED = 2, 3


def _attention(v: Any, q: Tensor, k: Tensor, x: Tensor) -> Tensor:
    score = (v.own(q) * v.neighbors(k)).sum(-1, keepdim=True)
    return v.sum(v.softmax(score) * v.neighbors(x))


def _gather_and_scatter(pairs: Tensor, x: Tensor, q: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    sources, destinations = pairs
    messages = x.index_select(0, sources)
    if q is not None and k is not None:
        score = (q.index_select(0, destinations) * k.index_select(0, sources)).sum(-1)
        zeros = score.new_zeros(len(x))
        top = zeros.scatter_reduce(0, destinations, score.detach(), "amax", include_self=False)
        weight = (score - top[destinations]).exp()
        messages = messages * (weight / zeros.index_add(0, destinations, weight)[destinations])[:, None]
    return torch.zeros_like(x).index_add_(0, destinations, messages)


def _queries_and_keys(case: Case, dataset: Dataset) -> list[Tensor]:
    """None for `aggregate`. Scaled as in a transformer, or most weights would be denormal."""
    seeds = (_QUERY_SEED, _KEY_SEED) if case.group.startswith("attention") else ()
    matrices = [checking.random_matrix(dataset.nodes, case.width, case.torch_dtype, seed) for seed in seeds]
    return [matrix.mul_(case.width**-0.25).requires_grad_(case.mode != FORWARD) for matrix in matrices]


def reference(case: Case, dataset: Dataset) -> Arrays:
    sample = checking.Sample.of(dataset)
    others = [matrix.detach()[sample.nodes].double() for matrix in _queries_and_keys(case, dataset)]
    return sample.reference(case, dataset, lambda x: _gather_and_scatter(sample.edge_index, x, *others))


def fused(task: Task) -> Trial:
    from fanin import aggregate, vertex_program

    graph = formats.for_fanin(task.dataset, task.case.group.split("/")[1])
    if others := _queries_and_keys(task.case, task.dataset):
        program, (q, k) = vertex_program(_attention), others
        return checking.trial(task, lambda x: program(graph, q, k, x), others)
    return checking.trial(task, lambda x: aggregate(graph, x))


def unfused(task: Task) -> Trial:
    pairs, others = task.dataset.edge_index(), _queries_and_keys(task.case, task.dataset)
    return checking.trial(task, lambda x: _gather_and_scatter(pairs, x, *others), others)


def _is_worth_a_process(case: Case) -> bool:
    return case.graph == "tiny" or (case.mode == BACKWARD and case.group.endswith("Graph"))


def _edge_tensors(row: Record) -> str:
    """Growth from before the first call, so with results, gradients and the graph's rows."""
    result, itemsize = row["results"][FANIN], getattr(torch, row["dtype"]).itemsize
    share = (result["peak_bytes"] - result["prepared_bytes"]) / (row["edges"] * row["width"] * itemsize)
    return "" if row["graph"] == "tiny" else f"{share:.2f}"


SUITE = Suite(
    summary="The first call of a program, a later call on 10 vertices, and the memory that it adds.",
    contenders={
        FANIN: Contender(fused, ("fanin",)),
        "torch": Contender(unfused, edge_tensors=lambda case: 1),
    },
    reference=reference,
    groups=[f"{program}/{kind}" for program in _PROGRAMS for kind in _GRAPH_KINDS],
    graphs=["tiny", "fbartist"],
    generated_graphs=["tiny", "power-law"],
    widths=[128],
    modes=[FORWARD, RECORDING, BACKWARD],
    includes=_is_worth_a_process,
    seconds=0.1,
    fresh_processes=[FANIN],
    columns={
        "First call": lambda row: milliseconds(row["results"][FANIN]["first_seconds"]),
        "Extra ÷ (edges × width)": _edge_tensors,
    },
)
