"""Holding out links, and drawing pairs that are not linked."""

from typing import NamedTuple

import numpy as np

from fanin.io.dataset import SPLITS, Dataset, Splits
from fanin.training.edges import pair_keys
from fanin.training.splits import complete_splits

_SHARES = (0.05, 0.1)
_MOST_DRAWS = 100


class LinkSplit(NamedTuple):
    pairs: np.ndarray
    is_linked: np.ndarray
    splits: Splits
    """Positions of pairs. Validation and test each have about as many that are not linked as that are."""
    visible: np.ndarray
    """The positions of the dataset's edges that training may see."""


def split_links(dataset: Dataset, directed: bool, seed: int) -> LinkSplit:
    """A pair is held out whole: with its repeats, its reverse and its edges of other types."""
    ends, count = dataset.edge_index, dataset.num_nodes
    keys, pair = np.unique(pair_keys(ends, count), return_inverse=True)
    given = np.full(len(keys), -1)
    for code, name in enumerate(SPLITS):  # the later split wins
        given[pair[dataset.edge_splits.get(name, [])]] = code
    is_loop = keys // count == keys % count
    stated = {name: np.flatnonzero((given == code) & ~is_loop) for code, name in enumerate(SPLITS)}
    split_of = np.full(len(keys), -1)
    drawn = complete_splits(stated, np.where(is_loop, -1, 0), seed, "linked pairs", _SHARES)
    for code, rows in enumerate(drawn.values()):
        split_of[rows] = code

    random, starts = np.random.default_rng([seed, 1]), type_starts(dataset)
    blocks, labels, splits, total = [], [], {}, 0
    for code, name in enumerate(SPLITS):
        links = keys[split_of == code]
        if directed:
            links = np.unique((ends[0] * count + ends[1])[split_of[pair] == code])
        linked = np.stack(np.divmod(links, count))
        others = _unlinked(linked, keys, starts, random) if code else linked[:, :0]
        blocks += [linked, others]
        labels.append(np.arange(linked.shape[1] + others.shape[1]) < linked.shape[1])
        splits[name] = np.arange(total, total := total + len(labels[-1]))
    return LinkSplit(np.hstack(blocks), np.concatenate(labels), splits, np.flatnonzero(split_of[pair] <= 0))


def type_starts(dataset: Dataset) -> np.ndarray:
    return np.array([0, *(kind.stop for kind in dataset.node_types[:-1]), dataset.num_nodes])


def random_pairs(like: np.ndarray, starts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Uniform pairs whose ends have the types of those of `like`."""
    if len(starts) == 2:
        return random.integers(starts[1], size=like.shape)
    kinds = starts.searchsorted(like, "right")
    return random.integers(starts[kinds - 1], starts[kinds])


def _unlinked(
    like: np.ndarray, keys: np.ndarray, starts: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    found = []
    for _ in range(_MOST_DRAWS):
        pairs = random_pairs(like, starts, random)
        drawn = pair_keys(pairs, starts[-1])
        fails = (keys[keys.searchsorted(drawn).clip(max=len(keys) - 1)] == drawn) | (pairs[0] == pairs[1])
        found.append(pairs[:, ~fails])
        if not (like := like[:, fails]).size:
            break
    if not (pairs := np.hstack(found)).size:
        raise ValueError("nearly every pair of vertices is linked already, so there are no links to predict")
    return pairs
