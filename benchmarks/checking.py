"""Inputs that are the same in every interpreter, and the float64 check that precedes each timing.

A reference for a whole graph would cost more than the benchmark. So the probe call sends a gradient into a
few sampled rows only: their outputs, and every gradient, then depend on the edges into those rows alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import BACKWARD, FORWARD, Case, Record, Task, Trial

TOLERANCE = {"float64": 1e-6, "float32": 1e-3, "float16": 5e-2, "bfloat16": 2e-1}
EXPECTED, WEIGHT = "expected/", "weight/"  # prefixes of a reference's names
FEATURES, GRADIENT, QUERIES, KEYS, ON_EDGES = range(5)  # seeds
_PERIOD = 1021


def _tables(count: int, width: int, dtype: torch.dtype, seed: int) -> tuple[Tensor, Tensor]:
    random = np.random.default_rng(seed)
    coarse, fine = (random.normal(0, 0.7, (rows, width)) for rows in (-(-count // _PERIOD), _PERIOD))
    return torch.from_numpy(coarse).to(dtype), torch.from_numpy(fine).to(dtype)


def random_matrix(
    count: int, width: int, dtype: torch.dtype, seed: int = FEATURES, device: str = "cpu"
) -> Tensor:
    """Each row is the sum of a pair of random rows: gigabytes fill in one pass, and no two rows are equal."""
    coarse, fine = (table.to(device) for table in _tables(count, width, dtype, seed))
    return (coarse[:, None] + fine[:count]).view(-1, width)[:count]


def random_rows(ids: np.ndarray, count: int, width: int, dtype: torch.dtype, seed: int = FEATURES) -> Tensor:
    """Some rows of `random_matrix`, in float64."""
    coarse, fine = _tables(count, width, dtype, seed)
    return (coarse[ids // _PERIOD] + fine[ids % _PERIOD]).double()


def edge_values(task: Task, width: int) -> Tensor:
    return random_matrix(task.dataset.edges, width, task.case.torch_dtype, ON_EDGES, task.device)


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().double().cpu().numpy()


def weights_of(module: nn.Module) -> Arrays:
    return {WEIGHT + name: to_numpy(value) for name, value in module.state_dict().items()}


def matrix_entries(reference: Arrays, prefix: str = "") -> int:
    """The entries of the weight matrices whose names start so."""
    return sum(
        array.size
        for name, array in reference.items()
        if name.startswith(WEIGHT + prefix) and array.ndim == 2
    )


def stored_weights(task: Task) -> dict[str, Tensor]:
    return {
        name.removeprefix(WEIGHT): torch.tensor(array, dtype=task.case.torch_dtype)
        for name, array in task.reference.items()
        if name.startswith(WEIGHT)
    }


def with_weights(module: nn.Module, task: Task) -> nn.Module:
    module.to(task.device, task.case.torch_dtype).load_state_dict(stored_weights(task))
    return module


@dataclass(frozen=True)
class Sample:
    """The edges that reach a few rows within some hops, as a small graph of their own."""

    rows: np.ndarray  # ids in the whole graph, as are `nodes` and `edges`
    nodes: np.ndarray
    edges: np.ndarray
    edge_index: Tensor  # positions in `nodes`

    @staticmethod
    def of(dataset: Dataset, hops: int = 1) -> Sample:
        drawn = np.random.default_rng(0).integers(dataset.nodes, size=32)
        rows = np.unique(
            [*drawn, 0, dataset.nodes - 1, dataset.in_degree.argmax(), dataset.in_degree.argmin()]
        )
        nodes = rows
        for _ in range(hops):
            degrees = dataset.in_degree[nodes]
            edges = np.arange(degrees.sum()) + np.repeat(
                dataset.offsets[nodes + 1] - degrees.cumsum(), degrees
            )
            pairs = np.stack([dataset.sources[edges], np.repeat(nodes, degrees)])
            nodes = np.union1d(nodes, pairs[0])
        return Sample(rows, nodes, edges, torch.from_numpy(np.searchsorted(nodes, pairs)))

    def edge_values(self, case: Case, dataset: Dataset, width: int) -> Tensor:
        return random_rows(self.edges, dataset.edges, width, case.torch_dtype, ON_EDGES)

    def reference(self, case: Case, dataset: Dataset, function: Callable[[Tensor], Tensor]) -> Arrays:
        """What `trial` must find, given a float64 `function` of this sample's vertices."""
        x = random_rows(self.nodes, dataset.nodes, case.width, case.torch_dtype).requires_grad_()
        out = function(x)[np.searchsorted(self.nodes, self.rows)].flatten(1)
        reference = {"rows": self.rows, EXPECTED + "output": to_numpy(out)}
        if case.mode == BACKWARD:
            out.backward(random_rows(self.rows, dataset.nodes, out.shape[1], case.torch_dtype, GRADIENT))
            assert x.grad is not None
            kept = slice(None, None, 1 + len(self.nodes) // 2000)
            reference |= {"inputs": self.nodes[kept], EXPECTED + "gradient": to_numpy(x.grad[kept])}
        return reference


def trial(task: Task, function: Callable[[Tensor], Tensor], parameters: Iterable[Tensor] = ()) -> Trial:
    """Runs `function` on a matrix of features as the case's mode says."""
    case, nodes, reference = task.case, task.dataset.nodes, task.reference
    rows = torch.from_numpy(reference["rows"])
    x = random_matrix(nodes, case.width, case.torch_dtype, device=task.device).requires_grad_(
        case.mode != FORWARD
    )
    if case.mode != BACKWARD:
        return Trial(lambda: function(x), lambda: {"output": to_numpy(function(x)[rows].flatten(1))})

    leaves = [x, *parameters]
    out_width = reference[EXPECTED + "output"].shape[1]
    gradient = x.new_zeros(nodes, out_width)
    gradient[rows] = random_rows(reference["rows"], nodes, out_width, x.dtype, GRADIENT).to(x)

    def run() -> Tensor:
        for leaf in leaves:
            leaf.grad = None
        out = function(x)
        out.backward(gradient.view_as(out))
        return out

    def probe() -> Arrays:
        out = run().detach()[rows].flatten(1)
        assert x.grad is not None
        return {"output": to_numpy(out), "gradient": to_numpy(x.grad[reference["inputs"]])}

    def fill_gradient() -> None:
        gradient.copy_(random_matrix(1, out_width, x.dtype, GRADIENT))  # one row for all: no temporary

    return Trial(run, probe, after_probe=fill_gradient)


def error(found: Arrays, reference: Arrays) -> float:
    """The worst array's relative error. Rows count alike, so that a hub's large sum hides no other row."""
    errors = []
    for name, expected in reference.items():
        if name.startswith(EXPECTED):
            actual = found[name.removeprefix(EXPECTED)]
            if actual.shape != expected.shape:
                return float("inf")
            sizes = np.linalg.norm(expected, axis=1)
            typical = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
            relative = np.linalg.norm(actual - expected, axis=1) / np.maximum(sizes, typical)
            errors.append(np.sqrt(np.mean(relative**2)))
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def check(trial: Trial, task: Task) -> Record:
    """Makes the first call, and readies the trial for timing if its answer is right."""
    start = perf_counter()
    found = trial.probe()
    first = perf_counter() - start
    relative = error(found, task.reference)
    if relative > TOLERANCE[task.case.dtype]:
        return {"status": "wrong", "reason": f"relative error {relative:.2g}"}
    trial.after_probe()
    return {"status": "ok", "first_seconds": first, "error": relative}
