"""What the minibatch suites share: the models, the graph with its features, and the check.

Random batches cannot be compared. So each contender is built twice: on a small graph with all neighbours,
where it must give the whole graph's scores and gradient, and on the case's graph, where it is timed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import checking, datasets
from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import BACKWARD, Case, Task, Trial
from benchmarks.suites.pyg_layers import HEADS

FEATURES, CLASSES, FANOUT, BATCH_SIZE = 100, 47, 10, 1024
VERTEX_TYPES = ("paper", "author", "field")
_PROBED_SEEDS = 8


class Setting(NamedTuple):
    model: str
    depth: int
    dataset: Dataset
    fanout: int
    batch_size: int
    shuffle: bool

    @property
    def fanouts(self) -> list[int]:
        return [self.fanout] * self.depth

    @property
    def num_seeds(self) -> int:
        return int(self.dataset.arrays.get("type_sizes", [self.dataset.nodes])[0])

    @property
    def drops_last(self) -> bool:
        """Or a short last batch would be the best time."""
        return self.num_seeds >= self.batch_size

    def seed_batches(self) -> Iterator[Tensor]:
        while True:
            order = torch.randperm(self.num_seeds) if self.shuffle else torch.arange(self.num_seeds)
            yield from order.split(self.batch_size)[: max(self.num_seeds // self.batch_size, 1)]


class Training(NamedTuple):
    """`step` samples a batch and returns the seeds' scores and labels."""

    step: Callable[[], tuple[Tensor, Tensor]]
    parameters: dict[str, Tensor]


def settings(case: Case, dataset: Dataset) -> tuple[Setting, Setting]:
    """Those of the check, and those that are timed. A group is a model's name, then maybe its depth."""
    model, _, depth = case.group.partition("-")
    small = _small_graph("small-citations" if "type_sizes" in dataset.arrays else "small")
    return (
        Setting(model, int(depth or 3), small, -1, _PROBED_SEEDS, False),
        Setting(model, int(depth or 3), dataset, FANOUT, BATCH_SIZE, True),
    )


@lru_cache
def _small_graph(name: str) -> Dataset:
    with TemporaryDirectory() as folder:
        return datasets.load(name, Path(folder), Path(folder))


def features_and_labels(dataset: Dataset, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    return checking.random_matrix(dataset.nodes, FEATURES, dtype), torch.arange(dataset.nodes) % CLASSES


def by_type(dataset: Dataset, rows: Tensor) -> dict[str, Tensor]:
    return dict(zip(VERTEX_TYPES, rows.split(dataset.arrays["type_sizes"].tolist()), strict=True))


def relations(dataset: Dataset) -> dict[tuple[str, str, str], Tensor]:
    """The edges between each two types, in the order of their destinations."""
    pairs, starts = dataset.edge_index(), torch.tensor([0, *dataset.arrays["type_sizes"].cumsum()])
    kinds, found = torch.bucketize(pairs, starts[1:], right=True), {}
    for (i, source), (j, destination) in itertools.product(enumerate(VERTEX_TYPES), repeat=2):
        if (chosen := (kinds[0] == i) & (kinds[1] == j)).any():
            found[source, f"{source}_{destination}", destination] = pairs[:, chosen] - starts[[i, j], None]
    return found


def pyg_data(dataset: Dataset, dtype: torch.dtype = torch.float32) -> Any:
    from torch_geometric.data import Data, HeteroData

    x, y = features_and_labels(dataset, dtype)
    if "type_sizes" not in dataset.arrays:
        return Data(x, dataset.edge_index(), y=y)
    data = HeteroData()
    data.set_value_dict("x", by_type(dataset, x))
    data.set_value_dict("edge_index", relations(dataset))
    data["paper"].y = by_type(dataset, y)["paper"]
    return data


def pyg_model(setting: Setting, width: int, **options: Any) -> nn.Module:
    """PyG's stock model."""
    import torch_geometric.nn as pyg

    sizes = (FEATURES, width, setting.depth, CLASSES)
    if setting.model == "RSAGE":
        edge_types = list(relations(_small_graph("small-citations")))
        return pyg.to_hetero(pyg.GraphSAGE(*sizes), (list(VERTEX_TYPES), edge_types))
    if setting.model == "PNA":
        aggregators, scalers = ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"]
        return pyg.PNA(*sizes, aggregators=aggregators, scalers=scalers, deg=torch.ones(FANOUT + 1))
    if setting.model == "GAT":
        return pyg.GAT(*sizes, heads=math.gcd(width, HEADS), **options)
    return {"SAGE": pyg.GraphSAGE, "GCN": pyg.GCN}[setting.model](*sizes, **options)


def _step(training: Training, mode: str) -> Tensor:
    if mode != BACKWARD:
        return training.step()[0]
    for parameter in training.parameters.values():
        parameter.grad = None
    scores, labels = training.step()
    F.cross_entropy(scores, labels).backward()
    return scores


def _probe(training: Training, mode: str) -> Arrays:
    scores = _step(training, mode)
    if mode != BACKWARD:
        return {"output": checking.to_numpy(scores)}
    first = min(
        name for name, value in training.parameters.items() if name.endswith("weight") and value.dim() == 2
    )
    gradient = training.parameters[first].grad
    assert gradient is not None
    return {"output": checking.to_numpy(scores), "gradient": checking.to_numpy(gradient)}


def reference(case: Case, dataset: Dataset) -> Arrays:
    torch.manual_seed(0)
    setting, _ = settings(case, dataset)
    model, data = (
        pyg_model(setting, case.width).to(case.torch_dtype).double(),
        pyg_data(setting.dataset, case.torch_dtype),
    )

    def step() -> tuple[Tensor, Tensor]:
        if setting.model == "RSAGE":
            x = {name: rows.double() for name, rows in data.x_dict.items()}
            scores, labels = model(x, data.edge_index_dict)["paper"], data["paper"].y
        else:
            scores, labels = model(data.x.double(), data.edge_index), data.y
        return scores[: setting.batch_size], labels[: setting.batch_size]

    found = _probe(Training(step, dict(model.named_parameters())), case.mode)
    return checking.weights_of(model) | {checking.EXPECTED + name: array for name, array in found.items()}


def _batch_sizes(setting: Setting) -> list[int]:
    """The vertices of a typical batch: its seeds, and all so far after each hop."""
    random, dataset = np.random.default_rng(0), setting.dataset
    adjacency = dataset.adjacency()
    seen = frontier = random.permutation(setting.num_seeds)[: setting.batch_size]
    sizes = [len(seen)]
    for fanout in setting.fanouts:
        degrees = dataset.in_degree[frontier]
        is_drawn = random.random(degrees.sum()) * degrees.repeat(degrees) < fanout
        frontier = np.setdiff1d(adjacency[frontier].indices[is_drawn], seen)
        seen = np.concatenate([seen, frontier])
        sizes.append(len(seen))
    return sizes


def work(case: Case, dataset: Dataset, reference: Arrays) -> tuple[float, float]:
    """A batch's features are read once, and a layer's matrices meet only the rows that the next reads."""
    setting = settings(case, dataset)[1]
    *rows, inputs = _batch_sizes(setting)
    relations = (
        len({name.split(".")[2] for name in reference if "convs." in name}) if setting.model == "RSAGE" else 1
    )
    flops = 0
    for depth, count in enumerate(reversed(rows)):
        weights = checking.matrix_entries(reference, f"convs.{depth}.") // relations
        products = (3 if depth else 2) if case.mode == BACKWARD else 1  # the features need no gradient
        flops += 2 * products * weights * count
    return inputs * FEATURES * case.torch_dtype.itemsize, flops


def trial(build: Callable[[Task, Setting], Training], task: Task) -> Trial:
    torch.manual_seed(0)
    checked, timed = (build(task, setting) for setting in settings(task.case, task.dataset))

    def run() -> None:
        _step(timed, task.case.mode)

    return Trial(
        run, lambda: _probe(checked, task.case.mode), after_probe=run
    )  # a first step also faults its memory in


def forever(loader: Any) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))
