"""Tasks with a label for each graph of a collection."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fanin.graph import Graph
from fanin.graph.table import take_rows
from fanin.training.problem import Inputs, Prepared
from fanin.training.settings import Settings
from fanin.training.tasks import PreparedTask

_VERTICES_AT_ONCE = 1 << 15


class Collection:
    """Graphs that lie side by side, any of which can be run together."""

    def __init__(self, inputs: Inputs, x: Tensor, edge_values: Mapping[str, Tensor]) -> None:
        assert inputs.sizes is not None
        self.x, self.sizes = x, inputs.sizes
        self._starts = self.sizes.cumsum(0) - self.sizes
        owners, order = torch.repeat_interleave(self.sizes)[inputs.edge_index[0]].sort(stable=True)
        self._edge_counts = owners.bincount(minlength=len(self.sizes))
        self._edge_starts = self._edge_counts.cumsum(0) - self._edge_counts
        self._ends = inputs.edge_index[:, order] - self._starts[owners]
        self._edge_values = [values[order] for values in edge_values.values()]

    def run(self, model: nn.Module, graphs: Tensor) -> Tensor:
        return model(*self.arguments(graphs, next(model.parameters()).device))

    def arguments(self, graphs: Tensor, device: torch.device | str) -> tuple[Any, ...]:
        """Of a `Readout`."""
        sizes, counts = self.sizes[graphs], self._edge_counts[graphs]
        vertices, edges = _ranges(self._starts[graphs], sizes), _ranges(self._edge_starts[graphs], counts)
        ends = self._ends.index_select(1, edges) + (sizes.cumsum(0) - sizes).repeat_interleave(counts)
        values = (each.index_select(0, edges).to(device) for each in self._edge_values)
        x = take_rows(self.x, vertices).to(device)
        return x, Graph(ends.to(device), len(vertices)), sizes.to(device), *values

    def in_pieces(self, model: nn.Module, graphs: Tensor) -> Tensor:
        """`run`, with a bounded number of vertices in memory."""
        piece = self.sizes[graphs].cumsum(0) // _VERTICES_AT_ONCE
        counts = piece.unique_consecutive(return_counts=True)[1].tolist()
        return torch.cat([self.run(model, some).cpu() for some in graphs.split(counts)])


def _ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    shifts = (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
    return shifts + torch.arange(len(shifts))


class GraphTask(PreparedTask):
    """A step for each batch of whole graphs, which alone goes to the model's device."""

    def __init__(self, data: Prepared, settings: Settings) -> None:
        if settings.sampler is not None:
            raise ValueError(
                f"a collection trains on batches of whole graphs, so it takes no {settings.sampler}"
            )
        super().__init__(data, settings, "cpu")
        self.collection = Collection(data.inputs, self.x, self.edge_values)
        self.steps_per_epoch = -(-self.num_training_examples // settings.batch_size)

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        for batch in torch.randperm(self.num_training_examples).tensor_split(self.steps_per_epoch):
            yield self.batch_loss(model, batch)

    def batch_loss(self, model: nn.Module, batch: Tensor) -> Tensor:
        return self.step_loss(self.collection.run(model, self.rows["train"][batch]), self.y["train"][batch])

    def example(self, model: nn.Module) -> tuple[Any, ...]:
        return model, *self.collection.arguments(self.rows["train"][: self.settings.batch_size], "cpu")

    def outputs(self, model: nn.Module, split: str) -> Tensor:
        return self.collection.in_pieces(model, self.rows[split])
