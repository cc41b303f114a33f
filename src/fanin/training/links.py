"""Predicting links: a pair's score is the product of its vertices' rows."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

import fanin  # its sampler loads Numba, and so only on first use
from fanin.compiler import vertex_program
from fanin.graph import Graph
from fanin.graph.convert import edge_index_of
from fanin.program.tracing import Vertex
from fanin.training.edges import pair_keys
from fanin.training.pairs import random_pairs
from fanin.training.problem import Prepared
from fanin.training.settings import Settings
from fanin.training.tasks import PreparedTask

_HIDDEN_SHARE = 0.3


def link_factors(rows: Tensor, directed: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Each vertex's vector as a source and as a destination, and its bias: how readily it links at all."""
    vectors, bias = rows[:, :-1], rows[:, -1:]
    as_source, as_destination = vectors.chunk(2, dim=1) if directed else (vectors, vectors)
    return as_source, as_destination, bias


def link_scores(rows: Tensor, pairs: Tensor, directed: bool) -> Tensor:
    """Logits of shape (pairs, 1)."""
    return _scores(Graph(pairs.to(rows.device), len(rows)), *link_factors(rows, directed))


@vertex_program
def _scores(v: Vertex, as_source: Tensor, as_destination: Tensor, bias: Tensor) -> Tensor:
    product = (v.neighbors(as_source) * v.own(as_destination)).sum(-1, keepdim=True)
    return product + v.neighbors(bias) + v.own(bias)


class LinkTask(PreparedTask):
    """Each epoch hides some of the training links from the graph, and learns to tell them from random pairs.

    A model that saw the links that it is asked about would learn to look for them, and held-out ones are not
    there. The random pairs are not checked against the held-out links, which training thus never touches.
    """

    def __init__(self, data: Prepared, settings: Settings, device: torch.device | str = "cpu") -> None:
        super().__init__(data, settings, device)
        assert data.pairs is not None and data.type_starts is not None
        self.pairs = {split: data.pairs[:, rows] for split, rows in data.splits.items()}
        self._ends, self._starts, count = data.inputs.edge_index, data.type_starts.numpy(), data.problem.nodes
        self.graph = Graph(self._ends.to(device), count)
        keys = [pair_keys(ends.numpy(), count) for ends in (self.pairs["train"], self._ends)]
        distinct, self._pair_of_link = np.unique(keys[0], return_inverse=True)
        self._num_pairs, places = len(distinct), distinct.searchsorted(keys[1]).clip(max=len(distinct) - 1)
        # Loops are in no pair.
        self._pair_of_edge = np.where(distinct[places] == keys[1], places, -1)

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        random, device = np.random.default_rng(int(torch.randint(2**62, ()))), self.x.device
        is_hidden = np.append(random.random(self._num_pairs) < _HIDDEN_SHARE, False)
        is_hidden[random.integers(self._num_pairs)] = True
        shown = torch.from_numpy(np.flatnonzero(~is_hidden[self._pair_of_edge]))
        graph = Graph(self._ends.index_select(1, shown).to(device), self.problem.nodes)
        rows = model(self.x, graph, *(values[shown.to(device)] for values in self.edge_values.values()))
        links = self.pairs["train"].numpy().compress(is_hidden[self._pair_of_link], axis=1)
        pairs = torch.from_numpy(np.hstack([links, random_pairs(links, self._starts, random)]))
        y = torch.arange(pairs.shape[1], device=device).lt(links.shape[1]).float().unsqueeze(1)
        yield self.objective.loss(link_scores(rows, pairs, self.problem.directed), y) / len(y)

    def outputs(self, model: nn.Module, split: str) -> Tensor:
        rows = self.forward(model, self.x, self.graph, self.edge_values)
        return link_scores(rows, self.pairs[split], self.problem.directed)


class SampledLinkTask(LinkTask):
    """A step for each batch of links, whose neighbourhoods are drawn as if those links were not there."""

    def __init__(self, data: Prepared, settings: Settings, device: torch.device | str = "cpu") -> None:
        if settings.fanout is None:
            raise ValueError(f"links are sampled by fanout only, not by {settings.sampler}")
        super().__init__(data, settings)
        whole = Data(x=self.x, edge_index=edge_index_of(self.graph), **self.edge_values)
        self.device = device
        self.loader = fanin.LinkNeighborLoader(
            whole,
            settings.fanout,
            self.pairs["train"],
            neg_sampling="binary",
            batch_size=settings.batch_size,
            shuffle=True,
        )
        self.steps_per_epoch = len(self.loader)

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        for batch in self.loader:
            batch = batch.to(self.device, "x", "n_id", *self.edge_values)
            rows = model(
                batch.x, batch.layers(self.settings.layers), *(batch[name] for name in self.edge_values)
            )
            scores = link_scores(rows, batch.edge_label_index, self.problem.directed)
            yield self.step_loss(scores, batch.edge_label.unsqueeze(1)) / 2
