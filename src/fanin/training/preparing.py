"""From a dataset to a problem: its splits, the encodings fitted on the training rows, and its arrays."""

import dataclasses
import logging
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin.io.dataset import SPLITS, Attributes, Dataset, Target
from fanin.training import signals
from fanin.training.edges import Edges, message_edges, weight_scale
from fanin.training.features import Encoding
from fanin.training.inputs import edge_attributes, encoded_inputs, node_attributes, vertex_keys
from fanin.training.pairs import split_links, type_starts
from fanin.training.problem import Prepared, Problem
from fanin.training.splits import complete_splits, strata_of

_LEAST_OWN_SHARE = 0.2
_LONG_TAIL = 1.5
_log = logging.getLogger(__name__)


def prepare(
    dataset: Dataset,
    *,
    links: bool = False,
    directed: bool = False,
    seed: int = 0,
    model: str | None = None,
    embed: bool | None = None,
    source: dict[str, Any] | None = None,
) -> Prepared:
    """Split the labels, fit the encoding of the features on the training rows, and apply it.

    Args:
        links: predict links even though the dataset has labels. With none, links are predicted anyway.
        directed: messages go from source to destination only.
        seed: for the splits that the files do not give.
        model: if it is already chosen; edge weights are kept only for one that takes them.
        embed: learn an embedding for each vertex beside its features. By default, where those say little.
        source: where the dataset was read from, for `Problem.source`.
    """
    target, visible, further = None if links else dataset.target, None, {}
    if target is None:
        pairs, is_linked, splits, visible = split_links(dataset, directed, seed)
        y, level, given = is_linked.astype(np.float32)[:, None], "link", dataset.edge_splits
        further = {"pairs": torch.from_numpy(pairs), "type_starts": torch.from_numpy(type_starts(dataset))}
        about: dict[str, Any] = {"kind": "links", "names": ["link"]}
    else:
        y, level, given = target.values, target.level, dataset.splits
        splits = complete_splits(given, strata_of(target), seed, f"labelled {level}s")
        about = _about_target(target, splits["train"])
    if model == "gin" and level != "graph":
        raise ValueError("the model gin is for tasks with a label for each graph; choose another")
    if dataset.node_types and level == "node":
        assert target is not None
        labelled = (kind for kind in dataset.node_types if target.is_known[kind.start : kind.stop].any())
        about["labelled_types"] = [kind.name for kind in labelled]

    weighted = model == "gcn" or (model is None and level != "graph")
    edges = message_edges(dataset, directed, weighted, level != "link", visible)
    if target is not None and level == "node":
        about["agreement"] = signals.agreement(edges.ends, target, splits["train"])
    problem = Problem(
        level=level,
        features=Encoding(),
        directed=directed,
        nodes=dataset.num_nodes,
        edges=edges.ends.shape[1],
        graphs=dataset.num_graphs,
        splits={name: len(rows) for name, rows in splits.items()},
        drawn_splits=[name for name in SPLITS if not len(given.get(name, ()))],
        weight_scale=None if edges.weight is None else weight_scale(edges.weight),
        source=source or {},
        **about,
    )
    problem = _with_encodings(problem, dataset, edges, _training_vertices(problem, dataset, splits["train"]))
    if embed and level == "graph":
        raise ValueError(
            "embeddings are for nodes and links: a held-out graph has none of the vertices learned"
        )
    if embed or (embed is None and _needs_embeddings(problem, dataset, splits["train"])):
        features = dataclasses.replace(
            problem.features, embedded=vertex_keys(dataset).tolist(), is_sparse=True
        )
        problem = dataclasses.replace(problem, features=features)
    _warn_of_unused(problem, dataset, model)
    rows = {name: torch.from_numpy(rows) for name, rows in splits.items()}
    prepared = Prepared(
        problem, encoded_inputs(problem, dataset, edges), torch.from_numpy(y), rows, **further
    )
    return dataclasses.replace(prepared, problem=dataclasses.replace(problem, fingerprint=_digest(prepared)))


def _about_target(target: Target, training: np.ndarray) -> dict[str, Any]:
    about: dict[str, Any] = {"kind": target.kind, "names": list(target.names)}
    sample = target.values[training]
    if target.kind == "classes" and len(np.unique(sample)) < 2:
        raise ValueError(f"the training {target.level}s are all of one class, {target.names[sample[0]]!r}")
    if target.kind == "real":
        if (is_empty := np.isnan(sample).all(axis=0)).any():
            raise ValueError(f"no training {target.level} has a value of {target.names[is_empty.argmax()]!r}")
        deviation = np.nanstd(sample, axis=0)
        is_long = deviation > _LONG_TAIL * np.nanmean(sample, axis=0)
        about["has_long_tail"] = bool(np.nanmin(sample) >= 0 and is_long.all())
        about["mean"] = np.nanmean(sample, axis=0).tolist()
        about["deviation"] = np.where(deviation > 0, deviation, 1).tolist()
    return about


def _training_vertices(problem: Problem, dataset: Dataset, training: np.ndarray) -> np.ndarray:
    """A mask of the vertices whose features may be studied. Of a type with no labels, none is held out."""
    if problem.level == "graph":
        assert dataset.node_graph is not None
        return np.isin(dataset.node_graph, training)
    is_seen = np.full(dataset.num_nodes, problem.level == "link")
    if problem.level == "node":
        is_seen[training] = True
        for kind in dataset.node_types:
            is_seen[kind.start : kind.stop] |= kind.name not in problem.labelled_types
    return is_seen


def _with_encodings(problem: Problem, dataset: Dataset, edges: Edges, is_seen: np.ndarray) -> Problem:
    rows, attributes = np.flatnonzero(is_seen), node_attributes(problem, dataset, edges)
    bare = [
        key for kind in dataset.node_types if not kind.features for key in vertex_keys(dataset, kind.name)
    ]
    features = Encoding.fit(attributes, rows, bare)
    if not features.width and problem.level == "graph":
        problem = dataclasses.replace(problem, uses_degrees=True)
        features = Encoding.fit(node_attributes(problem, dataset, edges), rows)
    elif not features.width:
        features = Encoding.fit(Attributes(), rows, vertex_keys(dataset).tolist())
    if dataset.edge_type is not None and problem.level != "link":
        problem = dataclasses.replace(problem, edge_types=dataset.edge_type.categories or [])
    on_edges = None
    if problem.level == "graph" and (attributes := edge_attributes(dataset)):
        on_edges = Encoding.fit(attributes, np.flatnonzero(is_seen[dataset.edge_index[0]]))
        on_edges = dataclasses.replace(on_edges, is_sparse=False) if on_edges.width else None
    return dataclasses.replace(problem, features=features, edge_features=on_edges)


def _needs_embeddings(problem: Problem, dataset: Dataset, training: np.ndarray) -> bool:
    """A table's few columns may not tell who is near whom, even where that decides the label."""
    features = problem.features
    if features.matrix_width or features.embedded or dataset.node_types or dataset.num_graphs > 1:
        return False
    if problem.level == "link":
        return True
    if dataset.target is None or problem.agreement is None or problem.agreement < signals.LEAST_AGREEMENT:
        return False
    share = signals.own_share(features.encode(dataset.node_features), dataset.target, training)
    return share < _LEAST_OWN_SHARE * problem.agreement


def _warn_of_unused(problem: Problem, dataset: Dataset, model: str | None) -> None:
    reads_edges = problem.level == "graph" and model in (None, "gin")
    if dataset.edge_weight is not None and problem.weight_scale is None and not reads_edges:
        _log.warning("the model %s takes no edge weights, so they are not used; gcn takes them", model)
    if dataset.edge_features and not reads_edges:
        names = [column.name for column in dataset.edge_features.columns]
        unused = (
            f"columns {names} are not used; --weight-column takes one" if names else "features are not used"
        )
        _log.warning("the edges' %s", unused)


def _digest(prepared: Prepared) -> str:
    tensors: list[Tensor | None] = [*vars(prepared.inputs).values(), prepared.y, prepared.pairs]
    checksum = 0
    for tensor in (each for each in (*tensors, *prepared.splits.values()) if each is not None):
        is_sparse = tensor.layout is torch.sparse_csr
        for part in (tensor.crow_indices(), tensor.col_indices(), tensor.values()) if is_sparse else [tensor]:
            checksum = zlib.crc32(part.contiguous().numpy().data, checksum)
    return f"{checksum:08x}"
