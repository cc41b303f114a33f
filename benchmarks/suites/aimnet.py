"""AIMNet's two aggregation steps, against its own method: padded neighbour lists, a gather and an einsum.

The width is the number of Gaussians. 2-D features are width × width for each atom; 1-D ones are one charge.
Backward gives the gradients of both the atoms' and the pairs' features, as training on forces needs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from benchmarks import checking, formats
from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Contender, Suite, Task, Trial

_COMPONENTS = 4  # step one, and the three directions of step two


def _atom_shape(case: Case) -> tuple[int, int]:
    return (case.width, case.width) if case.group == "2-D" else (1, 1)


def _flat(case: Case) -> Case:
    """The case as the check sees it: with an atom's features in one row."""
    return replace(case, width=int(np.prod(_atom_shape(case))))


def _basis(case: Case, dataset: Dataset) -> Tensor:
    values = checking.random_matrix(
        dataset.edges, case.width * _COMPONENTS, case.torch_dtype, checking.ON_EDGES
    )
    return values.view(-1, case.width, _COMPONENTS)


def reference(case: Case, dataset: Dataset) -> Arrays:
    sample = checking.Sample.of(dataset)
    basis = _basis(case, dataset)[sample.edges].double().requires_grad_()
    sources, destinations = sample.edge_index

    def contract(x: Tensor) -> Tensor:
        messages = x[sources].view(-1, *_atom_shape(case), 1) * basis[:, None]
        return messages.new_zeros(len(x), *messages.shape[1:]).index_add(0, destinations, messages)

    expected = sample.reference(_flat(case), dataset, contract)
    if basis.grad is not None:
        expected |= {
            "edges": sample.edges,
            checking.EXPECTED + "basis": checking.to_numpy(basis.grad.flatten(1)),
        }
    return expected


def _trial(task: Task, contract: Callable[[Tensor], Tensor], basis: Tensor, places: np.ndarray) -> Trial:
    """`places` says where in `basis` each edge is."""
    shape = _atom_shape(task.case)
    basis.requires_grad_(task.case.mode == BACKWARD)
    trial = checking.trial(
        replace(task, case=_flat(task.case)), lambda x: contract(x.view(-1, *shape)), [basis]
    )

    def probe() -> Arrays:
        found = trial.probe()
        if basis.grad is not None:
            by_edge = basis.grad.reshape(-1, task.case.width * _COMPONENTS)
            found["basis"] = checking.to_numpy(by_edge[places[task.reference["edges"]]])
        return found

    return replace(trial, probe=probe)


def vertex_program(task: Task) -> Trial:
    from examples.aimnet import environment

    graph, basis = formats.for_fanin(task.dataset, task.graph_as), _basis(task.case, task.dataset)
    return _trial(task, lambda x: environment(graph, x, basis), basis, np.arange(task.dataset.edges))


def padded_einsum(task: Task) -> Trial:
    dataset, case = task.dataset, task.case
    filled = torch.from_numpy(np.arange(dataset.in_degree.max()) < dataset.in_degree[:, None])
    neighbors = torch.zeros(filled.shape, dtype=torch.int64)
    neighbors[filled] = torch.from_numpy(dataset.sources).long()
    basis = torch.zeros(*filled.shape, case.width, _COMPONENTS, dtype=case.torch_dtype)
    basis[filled] = _basis(case, dataset)

    def contract(x: Tensor) -> Tensor:
        gathered = x.index_select(0, neighbors.flatten()).unflatten(0, filled.shape)
        if case.group == "2-D":
            return torch.einsum("imag,imgd->iagd", gathered, basis)
        return torch.einsum("ima,imgd->iagd", gathered.squeeze(-1), basis)

    return _trial(task, contract, basis, np.flatnonzero(filled.numpy()))


def work(case: Case, dataset: Dataset, reference: Arrays) -> tuple[float, float]:
    channels, basis = _atom_shape(case)[0], case.width * _COMPONENTS
    values = dataset.nodes * (_flat(case).width + channels * basis) + dataset.edges * basis
    products = 3 if case.mode == BACKWARD else 1
    moved = values * case.torch_dtype.itemsize * (2 if case.mode == BACKWARD else 1)
    return moved, 2 * products * dataset.edges * channels * basis


SUITE = Suite(
    summary="AIMNet's aggregation steps as a vertex program, against a padded gather and an einsum.",
    contenders={
        FANIN: Contender(vertex_program, ("fanin", "examples.aimnet")),
        "einsum": Contender(padded_einsum),
    },
    reference=reference,
    work=work,
    groups=["1-D", "2-D"],
    graphs=["3hsy", "3o21"],
    generated_graphs=["molecule"],
    widths=[16],
    modes=[FORWARD, BACKWARD],
)
