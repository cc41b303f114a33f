"""Training data as shards: what is written for it, and what a rank reads back."""

import dataclasses
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fanin.distributed.files import Index
from fanin.graph import Graph
from fanin.io.dataset import SPLITS, Dataset
from fanin.training.edges import message_edges
from fanin.training.features import Encoding
from fanin.training.preparing import prepare
from fanin.training.problem import PROBLEM_FILE, Prepared, Problem

_log = logging.getLogger(__name__)


class Tables(NamedTuple):
    """A whole graph, and the tensors that are cut along with it."""

    graph: Graph
    node_data: dict[str, Tensor]
    edge_data: dict[str, Tensor]


def tables_of(data: Prepared) -> Tables:
    """A vertex's "split" is 0 for train, 1 for val, 2 for test and -1 for none."""
    split, inputs = torch.full((data.problem.nodes,), -1, dtype=torch.int8), data.inputs
    for code, name in enumerate(SPLITS):
        split[data.splits[name]] = code
    on_edges = {
        name: each for name in ("edge_weight", "edge_type") if (each := getattr(inputs, name)) is not None
    }
    graph = Graph(inputs.edge_index, data.problem.nodes)
    return Tables(graph, {"x": inputs.x, "y": data.y, "split": split}, on_edges)


def tables_to_save(dataset: Dataset, directed: bool, seed: int, source: dict) -> tuple[Tables, Problem | str]:
    """As `fanin train` would prepare them, with the problem; or as much as there is, with why that is all."""
    target = dataset.target if dataset.target and dataset.target.level == "node" else None
    obstacle = "the data has no labels on its vertices"
    if target is not None:
        try:
            data = prepare(dataset, directed=directed, seed=seed, source=source)
            return tables_of(data), data.problem
        except ValueError as error:
            obstacle = str(error)
            _log.warning("`fanin train` cannot use these shards: %s", obstacle)
    edges = message_edges(dataset, directed, weighted=True, typed=True)
    encoding = Encoding.fit(dataset.node_features, np.arange(dataset.num_nodes))
    node_data = {"x": encoding.encode(dataset.node_features)} if encoding.width else {}
    if target is not None:
        node_data["y"] = torch.from_numpy(target.values)
    types = dataset.edge_type and dataset.edge_type.values[edges.listed]
    on_edges = {"edge_weight": edges.weight, "edge_type": types}
    edge_data = {name: torch.from_numpy(each) for name, each in on_edges.items() if each is not None}
    return Tables(Graph(torch.from_numpy(edges.ends), dataset.num_nodes), node_data, edge_data), obstacle


def stored_problem(folder: Path) -> Problem:
    """Its source names both the shards, to resume from, and the original files, to predict on."""
    index = Index.read(folder)
    if PROBLEM_FILE not in index.checksums:
        obstacle = index.about.get("obstacle", "`fanin partition` did not write them")
        raise ValueError(f"the shards in {folder} cannot be trained on: {obstacle}")
    index.checked(folder / PROBLEM_FILE)
    problem = Problem.load(folder)
    return dataclasses.replace(problem, source=problem.source | {"shards": str(folder.resolve())})
