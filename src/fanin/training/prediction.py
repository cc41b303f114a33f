"""Using a saved run: labels and scores, embeddings, or links, by the ids of the user's files."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fanin.graph import Graph
from fanin.io import Dataset, read_dataset
from fanin.io.ids import IdIndex
from fanin.training.columns import Terms
from fanin.training.devices import find_device
from fanin.training.folder import RunFolder
from fanin.training.graphs import Collection
from fanin.training.inputs import inputs_of, vertex_keys, vertex_types
from fanin.training.links import link_scores
from fanin.training.networks import Forward, embedder, forward_for, new_model
from fanin.training.proposals import check_size, propose_links
from fanin.training.tasks import placed

Columns = dict[str, Any]
# The options that say what columns mean. Others name the files trained on, or say how those were saved.
_OF_ANY_FILE = ("source_column", "target_column", "weight_column", "type_column", "id_column", "ignore")


class Predictor:
    """The best model of the run in `folder`. Each method returns the columns of a table, ids first.

    `ids` chooses rows. In a heterogeneous graph, an id is written TYPE:ID.
    The weights are mapped from their file, so only the parts that `forward` touches are read.
    """

    def __init__(self, folder: str | os.PathLike[str], device: str = "auto") -> None:
        self.folder = RunFolder.open(folder)
        self.problem, self.settings = self.folder.problem, self.folder.settings
        checkpoint = self.folder.checkpoint()
        self.epoch = checkpoint.best.number
        with torch.device("meta"):
            model = new_model(self.problem, self.settings)
        try:
            model.load_state_dict(checkpoint.best_weights, assign=True)
        except RuntimeError as error:
            raise ValueError(f"the weights in {folder} do not fit its settings: {error}") from error
        home = find_device("cpu" if self.settings.streams else device)
        self.model = model.requires_grad_(False).eval().to(home)
        self.forward: Forward = forward_for(replace(self.settings, device=device))

    def read(self, path: str | os.PathLike[str] | None = None, **options: Any) -> Dataset:
        """Reads other data as the run's own was read; by default, that again. `options` win."""
        own, stored = self.problem.source.get("path"), self.problem.source.get("options", {})
        if path is not None and os.path.realpath(path) == self.problem.source.get("shards"):
            path = None
        if path is None and not (own and os.path.exists(own)):
            where = f"{own} is gone" if own else "it does not say where"
            raise FileNotFoundError(
                f"the run's own data cannot be read ({where}); name the DATA to predict on"
            )
        path = str(own) if path is None else os.fspath(path)
        if os.path.abspath(path) != own:
            stored = {name: value for name, value in stored.items() if name in _OF_ANY_FILE}
        if "features" in options:  # a table of labels may hold features too, which these replace
            stored = {name: value for name, value in stored.items() if name != "labels"}
        encodings = [each for each in (self.problem.features, self.problem.edge_features) if each]
        texts = [column.name for each in encodings for column in each.columns if isinstance(column, Terms)]
        # Labels are not read as such, and as numbers a column of them could be refused.
        texts += [name for name in self.problem.source.get("label_columns", ()) if not name.isdecimal()]
        unlabelled = {"label_column": "none", "label_kind": None, "categorical": texts}
        return read_dataset(path, **stored | unlabelled | options)

    def labels(self, dataset: Dataset, ids: Sequence[str] | None = None) -> Columns:
        """For each node or graph, what the run learned to predict."""
        if self.problem.level == "link":
            raise ValueError("the run predicts links, not labels")
        columns = self._ids(dataset) | self.problem.objective.predictions(self._outputs(self.model, dataset))
        columns = self._only(ids, dataset, columns)
        if self.problem.labelled_types and "type" in columns:
            return _selected(columns, np.isin(columns["type"], self.problem.labelled_types))
        return columns

    def embeddings(self, dataset: Dataset, ids: Sequence[str] | None = None) -> Columns:
        """For each node or graph, the model's last hidden state. For links, the row that scores multiply."""
        model = self.model if self.problem.level == "link" else embedder(self.model)
        rows = self._outputs(model, dataset).numpy()
        vectors = {f"embedding_{number}": column for number, column in enumerate(rows.T)}
        return self._only(ids, dataset, self._ids(dataset) | vectors)

    def pair_scores(self, dataset: Dataset, pairs: np.ndarray) -> Columns:
        """For each of the (2, pairs) positions of vertices, the score of a link."""
        scores = link_scores(self._rows(dataset), torch.from_numpy(pairs), self.problem.directed)
        return self._links(dataset, pairs, scores)

    def new_links(
        self,
        dataset: Dataset,
        count: int,
        ids: Sequence[str] | None = None,
        progress: Callable[..., Any] = iter,
    ) -> Columns:
        """For each vertex, the `count` likeliest ones that it has no link to."""
        sources = np.arange(dataset.num_nodes) if ids is None else _positions(vertex_keys(dataset), ids)
        check_size(dataset, len(sources))
        rows, directed = self._rows(dataset), self.problem.directed
        return self._links(dataset, *propose_links(rows, dataset, directed, count, sources, progress))

    def count_new(self, dataset: Dataset) -> int:
        """The vertices that lack the embedding that they would have if they had been there in training."""
        if not (embedded := self.problem.features.embedded):
            return 0
        bare = [vertex_keys(dataset, kind.name) for kind in dataset.node_types if not kind.features]
        return int((IdIndex(embedded).find(np.concatenate(bare or [vertex_keys(dataset)])) < 0).sum())

    def _rows(self, dataset: Dataset) -> Tensor:
        if self.problem.level != "link":
            raise ValueError(f"the run is for {self.problem.task}; for links, train with --task link")
        return self._outputs(self.model, dataset)

    def _outputs(self, model: nn.Module, dataset: Dataset) -> Tensor:
        inputs = inputs_of(self.problem, dataset, self.settings.model)
        x, edge_values = placed(inputs, self.settings, "cpu")
        with torch.no_grad():
            if self.problem.level != "graph":
                return self.forward(model, x, Graph(inputs.edge_index, len(x)), edge_values).cpu()
            return Collection(inputs, x, edge_values).in_pieces(model, torch.arange(dataset.num_graphs))

    def _ids(self, dataset: Dataset) -> Columns:
        if self.problem.level == "graph":
            return {"id": np.array(["0"], object) if dataset.graph_ids is None else dataset.graph_ids}
        return _vertex_columns(dataset)

    def _only(self, ids: Sequence[str] | None, dataset: Dataset, columns: Columns) -> Columns:
        if ids is None:
            return columns
        keys = columns["id"] if self.problem.level == "graph" else vertex_keys(dataset)
        return _selected(columns, _positions(keys, ids))

    def _links(self, dataset: Dataset, pairs: np.ndarray, scores: Tensor) -> Columns:
        columns = {
            end if name == "id" else f"{end}_{name}": values[vertices]
            for end, vertices in zip(("source", "target"), pairs, strict=True)
            for name, values in _vertex_columns(dataset).items()
        }
        return columns | self.problem.objective.predictions(scores)


def _selected(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def _positions(keys: np.ndarray, ids: Sequence[str]) -> np.ndarray:
    if ((found := IdIndex(keys).find(ids)) < 0).any():
        raise ValueError(f"the data has no id {ids[int(found.argmin())]!r}; its ids are like {keys[0]!r}")
    return found


def _vertex_columns(dataset: Dataset) -> Columns:
    if not dataset.node_types:
        return {"id": dataset.node_ids}
    types = vertex_types(dataset)
    return {"id": dataset.node_ids, "type": np.array(types.categories, object)[types.values]}
