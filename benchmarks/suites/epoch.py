"""An epoch on small graphs from PyG's DataLoader: a new graph at every step, so conversion counts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import checking
from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import BACKWARD, FANIN, Case, Contender, Suite, Task, Trial

BATCH_SIZE = 32
DEPTH = 3


class Classifier(nn.Module):
    def __init__(self, case: Case, example: Any) -> None:
        import torch_geometric.nn as pyg

        def layer() -> nn.Module:
            mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
            return (
                pyg.GINEConv(mlp, edge_dim=example.num_edge_features)
                if self.edge_features
                else pyg.GINConv(mlp)
            )

        super().__init__()
        width, self.edge_features = case.width, case.group == "GINE"
        self.embed = nn.Linear(example.num_node_features, width)
        self.layers = nn.ModuleList(layer() for _ in range(DEPTH))
        self.pool = pyg.global_mean_pool
        self.classify = nn.Linear(width, 2)

    def forward(self, batch: Any) -> Tensor:
        x = self.embed(batch.x)
        graph = (batch.edge_index, batch.edge_attr) if self.edge_features else (batch.edge_index,)
        for layer in self.layers:
            x = layer(x, *graph).relu()
        return self.classify(self.pool(x, batch.batch, batch.num_graphs))


def _examples(case: Case, dataset: Dataset, dtype: torch.dtype) -> list[Any]:
    from torch_geometric.data import Data

    arrays, pairs = dataset.arrays, dataset.edge_index()
    x = torch.tensor(arrays["x"]).to(case.torch_dtype).to(dtype)
    # A collection with no edge features gets random ones.
    features = arrays.get("edge_attr", np.random.default_rng(0).integers(4, size=(dataset.edges, 3)))
    edge_attr, ends = torch.tensor(features, dtype=dtype), arrays["sizes"].cumsum()
    examples = []
    for start, end, label in zip(ends - arrays["sizes"], ends, arrays["y"], strict=True):
        edges = slice(dataset.offsets[start], dataset.offsets[end])
        attributes = edge_attr[edges] if case.group == "GINE" else None
        examples.append(Data(x[start:end], pairs[:, edges] - start, attributes, torch.tensor([label])))
    return examples


def _first_batch(model: Classifier, examples: list[Any]) -> Arrays:
    from torch_geometric.data import Batch

    batch = Batch.from_data_list(examples[:BATCH_SIZE])
    scores = model(batch)
    F.cross_entropy(scores, batch.y).backward()
    assert model.embed.weight.grad is not None
    return {"output": checking.to_numpy(scores), "gradient": checking.to_numpy(model.embed.weight.grad)}


def reference(case: Case, dataset: Dataset) -> Arrays:
    torch.manual_seed(0)
    examples = _examples(case, dataset, torch.float64)
    model = Classifier(case, examples[0]).to(case.torch_dtype).double()
    expected = {checking.EXPECTED + name: array for name, array in _first_batch(model, examples).items()}
    return checking.weights_of(model) | expected


def _trial(task: Task, wrap: Callable[[Any], Any] = lambda model: model) -> Trial:
    from torch_geometric.loader import DataLoader

    torch.manual_seed(0)
    examples = _examples(task.case, task.dataset, task.case.torch_dtype)
    model = wrap(checking.with_weights(Classifier(task.case, examples[0]), task))
    loader, optimizer = DataLoader(examples, BATCH_SIZE, shuffle=True), torch.optim.Adam(model.parameters())

    def epoch() -> None:
        for batch in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()

    return Trial(epoch, lambda: _first_batch(model, examples), after_probe=epoch)


def accelerated(task: Task) -> Trial:
    import fanin

    return _trial(task, fanin.accelerate)


SUITE = Suite(
    summary="An epoch of a three-layer GIN or GINE on batches of 32 small graphs, loading and Adam included.",
    contenders={
        FANIN: Contender(accelerated, ("fanin", "torch_geometric")),
        "pyg": Contender(_trial, ("torch_geometric",)),
    },
    reference=reference,
    groups=["GIN", "GINE"],
    graphs=["proteins_full", "ogbg_molbace"],
    generated_graphs=["small-graphs"],
    needs=["sizes"],
    widths=[64, 128],
    includes=lambda case: case.mode == BACKWARD,
    seconds=1,
)
