"""Classifying the nodes of one graph."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

import fanin  # its sampler loads Numba, and so only on first use
from fanin.graph import Graph
from fanin.io import NodeData
from fanin.nn.models import GAT, GCN, GraphSAGE
from fanin.training.devices import find_device, seeded
from fanin.training.features import prepare_features
from fanin.training.loop import Epoch, Run, Score, fit
from fanin.training.settings import Settings
from fanin.training.storage import is_worth_optimizing, optimized

_MOST_HEADS = 4


class NodeClassification:
    """Cross-entropy on the whole graph, one step an epoch. The metric is accuracy."""

    def __init__(self, data: NodeData, device: torch.device | str = "cpu", optimize: bool = False) -> None:
        self.graph = Graph(torch.from_numpy(data.edge_index).to(device), num_nodes=data.num_nodes)
        self.storage = None
        if optimize:
            self.graph, data, self.storage = optimized(self.graph, data)
        self.x = prepare_features(data.x, data.splits["train"]).to(device)
        self.num_classes = len(data.classes)
        self._nodes = {split: torch.from_numpy(nodes).to(device) for split, nodes in data.splits.items()}
        self._labels = {
            split: torch.from_numpy(data.y[nodes]).to(device) for split, nodes in data.splits.items()
        }

    @property
    def num_training_examples(self) -> int:
        return len(self._nodes["train"])

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        yield nn.functional.cross_entropy(self._logits(model, "train"), self._labels["train"])

    def score(self, model: nn.Module, split: str) -> Score:
        logits, labels = self._logits(model, split), self._labels[split]
        correct = int((logits.argmax(dim=1) == labels).sum())
        return Score(nn.functional.cross_entropy(logits, labels).item(), correct / len(labels))

    def _logits(self, model: nn.Module, split: str) -> Tensor:
        return model(self.x, self.graph).index_select(0, self._nodes[split])


class SampledNodeClassification(NodeClassification):
    """A step for each minibatch of sampled neighbourhoods. Scores are exact: they use every edge.

    The graph and its features stay on the CPU, and only a batch at a time goes to `device`.
    """

    def __init__(self, data: NodeData, settings: Settings, device: torch.device | str = "cpu") -> None:
        super().__init__(data)
        self._data, self._device = Data(x=self.x, edge_index=self.graph.edge_index), device
        self._loader = fanin.NeighborLoader(
            self._data,
            settings.fanout or [-1] * settings.layers,
            self._nodes["train"],
            batch_size=settings.batch_size,
            shuffle=True,
            seed=settings.seed,
        )

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        mean_size = self.num_training_examples / len(self._loader)
        for batch in self._loader:
            labels = self._labels["train"][batch.input_id].to(self._device)
            batch = batch.to(self._device, "x", "n_id")
            logits = model(batch.x, batch.layers(self._loader.sampler.hops))
            # The few nodes of a short last batch must not weigh more than the others.
            yield nn.functional.cross_entropy(logits, labels, reduction="sum") / mean_size

    def _logits(self, model: nn.Module, split: str) -> Tensor:
        return fanin.sampling.infer_layerwise(model, self._data).index_select(0, self._nodes[split])


def classify_nodes(
    data: NodeData, settings: Settings, on_epoch: Callable[[Epoch], None] | None = None
) -> Run:
    """Train a new model on `data`. The seed fixes the result, and torch's own generator is left as it was."""
    device = find_device(settings.device)
    task = (
        SampledNodeClassification(data, settings, device)
        if settings.fanout is not None
        else NodeClassification(data, device, is_worth_optimizing(data, settings, device))
    )
    with seeded(settings.seed, device):
        run = fit(new_model(task, settings).to(device), task, settings, on_epoch)
    return dataclasses.replace(run, storage=task.storage)


def new_model(task: NodeClassification, settings: Settings) -> nn.Module:
    stacks: dict[str, Callable[..., nn.Module]] = {
        "gcn": GCN,
        "sage": GraphSAGE,
        "gat": partial(GAT, heads=math.gcd(settings.hidden, _MOST_HEADS)),
    }
    # A document survives the loss of most of its words; a few dense measurements do not.
    input_dropout = settings.dropout if task.x.layout == torch.sparse_csr else 0.0
    shape = (task.x.shape[1], settings.hidden, settings.layers, task.num_classes)
    return stacks[settings.model](*shape, settings.dropout, input_dropout=input_dropout)
