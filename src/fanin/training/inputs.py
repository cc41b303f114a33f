"""From any dataset to a model's inputs, by the encodings that a problem has fitted."""

import dataclasses

import numpy as np
import torch

from fanin.io.dataset import Attributes, Column, Dataset
from fanin.io.ids import IdIndex
from fanin.io.names import folded
from fanin.training.edges import Edges, check_degrees, message_edges
from fanin.training.problem import Inputs, Problem


def inputs_of(problem: Problem, dataset: Dataset, model: str) -> Inputs:
    """Any dataset, with all its edges, treated as the problem's own was."""
    weighted = problem.weight_scale is not None and model == "gcn"
    if model == "ggnn" and problem.edge_types:
        if dataset.edge_type is None:
            raise ValueError("the model was trained with edge types, and the data has none")
        if (codes := _type_codes(problem, dataset.edge_type)).min(initial=0) < 0:
            new = (dataset.edge_type.categories or [])[codes.argmin()]
            raise ValueError(f"the model was trained with no edge of the type {new!r}")
    if model != "gin":
        problem = dataclasses.replace(problem, edge_features=None)
    if weighted and dataset.edge_weight is None:
        raise ValueError("the model was trained with edge weights, and the data has none")
    if problem.level == "graph" and dataset.node_graph is None:
        dataset = dataclasses.replace(dataset, node_graph=np.zeros(dataset.num_nodes, np.int64))
    edges = message_edges(dataset, problem.directed, weighted, bool(problem.edge_types))
    return encoded_inputs(problem, dataset, edges)


def vertex_types(dataset: Dataset) -> Column:
    names = sorted(kind.name for kind in dataset.node_types)
    codes = np.array([names.index(kind.name) for kind in dataset.node_types], np.int64)
    return Column("vertex type", codes.repeat([kind.stop - kind.start for kind in dataset.node_types]), names)


def encoded_inputs(problem: Problem, dataset: Dataset, edges: Edges) -> Inputs:
    keys = vertex_keys(dataset) if problem.features.embedded else None
    x, further = problem.features.encode(node_attributes(problem, dataset, edges), keys), {}
    if edges.weight is not None and problem.weight_scale is not None:
        weight = (edges.weight.astype(np.float64) * problem.weight_scale).astype(np.float32)
        check_degrees(dataclasses.replace(edges, weight=weight), dataset.node_ids, dataset.locate_edge)
        further["edge_weight"] = torch.from_numpy(weight)
    if problem.edge_types and dataset.edge_type is not None:
        codes = _type_codes(problem, dataset.edge_type)
        further["edge_type"] = torch.from_numpy(codes[dataset.edge_type.values[edges.listed]])
    if problem.edge_features is not None:
        further["edge_attr"] = problem.edge_features.encode(edge_attributes(dataset))[edges.listed]
    if problem.level == "graph" and dataset.node_graph is not None:
        further["sizes"] = torch.from_numpy(np.bincount(dataset.node_graph, minlength=dataset.num_graphs))
    return Inputs(x, torch.from_numpy(edges.ends), **further)


def _type_codes(problem: Problem, types: Column) -> np.ndarray:
    """The model's number for each of the column's types, in any letter case, or -1."""
    given = types.categories or []
    exact = IdIndex(problem.edge_types).find_as_spelled(given)
    caseless = IdIndex([*map(folded, problem.edge_types)]).find_as_spelled([*map(folded, given)])
    return np.where(exact < 0, caseless, exact)


def node_attributes(problem: Problem, dataset: Dataset, edges: Edges) -> Attributes:
    """The features, with each vertex's type; or its degree, in a collection that has none."""
    if problem.uses_degrees:
        degrees = np.bincount(edges.ends[1], minlength=dataset.num_nodes)
        return Attributes(np.log(degrees + 2, dtype=np.float32)[:, None])
    features = dataset.node_features
    if len(dataset.node_types) > 1:
        return dataclasses.replace(features, columns=(*features.columns, vertex_types(dataset)))
    return features


def edge_attributes(dataset: Dataset) -> Attributes:
    """The features, with each edge's weight and type."""
    columns = list(dataset.edge_features.columns)
    if dataset.edge_weight is not None:
        columns.append(Column("edge weight", dataset.edge_weight.astype(np.float64)))
    if dataset.edge_type is not None:
        columns.append(dataclasses.replace(dataset.edge_type, name="edge type"))
    return dataclasses.replace(dataset.edge_features, columns=tuple(columns))


def vertex_keys(dataset: Dataset, only: str | None = None) -> np.ndarray:
    """What a vertex is known by in other files: its id, after its type if it has one."""
    kinds = [kind for kind in dataset.node_types if only in (None, kind.name)]
    typed = [f"{kind.name}:" + dataset.node_ids[kind.start : kind.stop] for kind in kinds]
    return np.concatenate(typed) if typed else dataset.node_ids
