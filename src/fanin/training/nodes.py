"""Tasks with a label for each node of one graph."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

import fanin  # its sampler loads Numba, and so only on first use
from fanin.graph import Graph
from fanin.graph.convert import edge_index_of
from fanin.io import Attributes, Dataset, NodeData, Target
from fanin.training.first_layer import FirstLayer
from fanin.training.loop import OnEpoch, Run
from fanin.training.preparing import prepare
from fanin.training.problem import Prepared
from fanin.training.settings import Settings
from fanin.training.storage import optimized
from fanin.training.tasks import PreparedTask


class NodeTask(PreparedTask):
    """One step an epoch, on the whole graph."""

    _first_layer: FirstLayer | None = None

    def __init__(
        self, data: Prepared, settings: Settings, device: torch.device | str = "cpu", optimize: bool = False
    ) -> None:
        self.graph = Graph(data.inputs.edge_index.to(device), num_nodes=len(data.y))
        if optimize:
            self.graph, data, self.storage = optimized(self.graph, data)
        super().__init__(data, settings, device)
        if settings.gist is None and settings.sampler is None:
            self._first_layer = FirstLayer(self.x, self.graph, *self.edge_values.values())

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        with self._aggregated(model):
            outputs = model(self.x, self.graph, *self.edge_values.values())
        yield self.step_loss(outputs.index_select(0, self.rows["train"]), self.y["train"])

    def outputs(self, model: nn.Module, split: str) -> Tensor:
        with self._aggregated(model):
            outputs = self.forward(model, self.x, self.graph, self.edge_values)
        return outputs.index_select(0, self.rows[split].to(outputs.device))

    def _aggregated(self, model: nn.Module) -> AbstractContextManager[None]:
        return self._first_layer.aggregated(model) if self._first_layer else nullcontext()


class SampledNodeTask(NodeTask):
    """A step for each minibatch. The graph and its features stay on the CPU, and a batch goes to `device`."""

    def __init__(self, data: Prepared, settings: Settings, device: torch.device | str = "cpu") -> None:
        super().__init__(data, settings)
        self.device, self.loader = device, self._new_loader()
        self.steps_per_epoch = len(self.loader)

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        for batch in self.loader:
            yield self.batch_loss(model, batch)

    def batch_loss(self, model: nn.Module, batch: Any) -> Tensor:
        y = self.y["train"][batch.input_id]
        batch = batch.to(self.device, "x", "n_id", *self.edge_values)
        values = (batch[name] for name in self.edge_values)
        return self.step_loss(model(batch.x, batch.layers(self.settings.layers), *values), y)

    def _new_loader(self) -> Any:
        """It has no seed of its own, so each epoch's batches follow from torch's generator."""
        settings, seeds = self.settings, self.rows["train"]
        data = Data(x=self.x, edge_index=edge_index_of(self.graph), **self.edge_values)
        options: dict[str, Any] = {"batch_size": settings.batch_size, "shuffle": True}
        if settings.clusters is not None:
            options["batch_size"] = max(round(settings.batch_size * settings.clusters / len(seeds)), 1)
            return fanin.sampling.ClusterLoader(data, settings.clusters, seeds, **options)
        if settings.ladies is not None:
            return fanin.sampling.LadiesLoader(data, [settings.ladies] * settings.layers, seeds, **options)
        return fanin.NeighborLoader(data, settings.fanout or [-1] * settings.layers, seeds, **options)


def classify_nodes(data: NodeData, settings: Settings, on_epoch: OnEpoch = None) -> Run:
    """Train a new model on `data`. The seed fixes the result, and torch's own generator is left as it was."""
    from fanin.training.runs import train

    dataset = Dataset(
        np.arange(data.num_nodes).astype(str).astype(object),
        data.edge_index,
        node_features=Attributes(data.x),
        target=Target("classes", data.y, data.classes),
        splits=data.splits,
    )
    return train(prepare(dataset, directed=True, seed=settings.seed), settings, on_epoch)
