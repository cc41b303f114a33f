"""Making one list of edges out of several, or out of a list and its mirror image."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fanin.io import features, names
from fanin.io.dataset import SPLITS, Attributes, Column, Dataset
from fanin.io.tables.coded import Coded, joined

_log = logging.getLogger(__name__)


def mirrored(dataset: Dataset, is_undirected: np.ndarray | bool = True, sign: int = 1) -> Dataset:
    """With the reverse of each undirected edge after all the listed ones. A loop is its own reverse."""
    ends, count, locate = dataset.edge_index, dataset.num_edges, dataset.locate_edge
    twins = np.flatnonzero((ends[0] != ends[1]) & is_undirected)
    rows = np.concatenate([np.arange(count), twins])
    weight = dataset.edge_weight
    return replace(
        dataset,
        edge_index=np.concatenate([ends, ends[::-1] if len(twins) == count else ends[::-1, twins]], axis=1),
        is_undirected=bool(np.all(is_undirected)) and sign == 1,
        edge_weight=None if weight is None else np.concatenate([weight, sign * weight[twins]]),
        edge_type=dataset.edge_type and features.taken_column(dataset.edge_type, rows),
        edge_features=features.taken(dataset.edge_features, rows),
        edge_splits={name: np.flatnonzero(np.isin(rows, own)) for name, own in dataset.edge_splits.items()},
        locate_edge=lambda edge: locate(edge if edge < count else int(twins[edge - count])),
    )


def both_ways(ends: np.ndarray) -> np.ndarray:
    """An edge each way for every linked pair, sorted, so that how they were listed leaves no trace."""
    ends = ends.astype(np.int64, copy=False)
    keys = (ends << 32 | ends[::-1]).ravel()
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
    out = np.empty((2, len(keys)), np.int64)
    np.right_shift(keys, 32, out=out[0])
    np.bitwise_and(keys, 0xFFFFFFFF, out=out[1])
    return out


def concatenated(parts: Sequence[Dataset], node_ids: np.ndarray, edge_index: np.ndarray) -> Dataset:
    """What the parts know about their edges, for those edges one after another. A missing weight is 1."""
    starts = np.cumsum([0, *(part.num_edges for part in parts)])
    locators = [part.locate_edge for part in parts]

    def locate(edge: int) -> str:
        part = int(np.searchsorted(starts, edge, "right")) - 1
        return locators[part](edge - int(starts[part]))

    weights = [
        np.ones(part.num_edges, np.float32) if part.edge_weight is None else part.edge_weight
        for part in parts
    ]
    types = [part.edge_type for part in parts]
    if any(types) and not all(types):
        raise ValueError(
            f"{locate(int(starts[types.index(None)]))}: has no edge types, unlike the other files"
        )
    by_name = [{column.name: column for column in part.edge_features.columns} for part in parts]
    columns = [
        _stacked(name, [own.get(name) for own in by_name], parts)
        for name in dict.fromkeys(itertools.chain(*by_name))
    ]
    shifts = [(part.edge_splits, at) for part, at in zip(parts, starts, strict=False)]
    splits = {
        name: np.concatenate([own[name] + at for own, at in shifts if name in own])
        for name in SPLITS
        if any(name in part.edge_splits for part in parts)
    }
    return Dataset(
        node_ids,
        edge_index,
        is_undirected=all(part.is_undirected for part in parts),
        edge_weight=np.concatenate(weights) if any(p.edge_weight is not None for p in parts) else None,
        edge_type=_stacked(types[0].name, types, parts) if types[0] else None,
        edge_features=Attributes(columns=tuple(columns)),
        edge_splits=splits,
        locate_edge=locate,
    )


def with_types_merged(dataset: Dataset, where: object) -> Dataset:
    """Edge types that differ only in letter case or a final full stop are one, as classes are."""
    if (types := dataset.edge_type) is None or types.categories is None:
        return dataset
    spellings: dict[str, list[str]] = {}
    keys = names.merging_keys(types.categories)
    for key, text in zip(keys, types.categories, strict=True):
        spellings.setdefault(key, []).append(text)
    if not (several := [texts for texts in spellings.values() if len(texts) > 1]):
        return dataset
    more = f", as do {len(several) - 1:,} more such sets" * (len(several) > 1)
    _log.warning("%s: the edge types %s count as one%s", where, several[0], more)
    coded = Coded(types.categories, types.values).renamed(spellings[key][0] for key in keys)
    return replace(dataset, edge_type=Column(types.name, coded.codes, coded.texts))


def _stacked(name: str, columns: Sequence[Column | None], parts: Sequence[Dataset]) -> Column:
    pairs = list(zip(columns, parts, strict=True))
    if all(column is None or column.categories is None for column in columns):
        return Column(
            name, np.concatenate([c.values if c else np.full(p.num_edges, np.nan) for c, p in pairs])
        )
    coded = []
    for column, part in pairs:
        if column and column.categories is None:
            raise ValueError(
                f"{name!r} is text in one file and numbers in another; pass --categorical {name!r}"
            )
        codes = column.values + 1 if column else np.zeros(part.num_edges, np.int64)
        coded.append(Coded(["", *(column.categories or [] if column else [])], codes))
    return features.categories(name, joined(coded))
