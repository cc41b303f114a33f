"""The large generated graphs that minibatches are drawn from."""

from __future__ import annotations

import numpy as np

COMMUNITY = 500
INSIDE = 0.8


def _popularity(random: np.random.Generator, nodes: int) -> np.ndarray:
    """Expected degrees, up to a factor. The share of vertices of degree d falls as d ** -3."""
    return random.permutation(np.arange(1, nodes + 1) ** -0.5)


def _draw(random: np.random.Generator, popularity: np.ndarray, count: int) -> np.ndarray:
    """Vertices in proportion to their popularity, in rising order."""
    return np.repeat(np.arange(len(popularity)), random.multinomial(count, popularity / popularity.sum()))


def _community_pairs(random: np.random.Generator, nodes: int, count: int) -> np.ndarray:
    popularity = _popularity(random, nodes)
    first = _draw(random, popularity, count)
    second = random.permutation(_draw(random, popularity, count))
    inside = random.random(count) < INSIDE
    sums = np.concatenate([[0], popularity.cumsum()])
    start = first[inside] // COMMUNITY * COMMUNITY
    second[inside] = sums.searchsorted(random.uniform(sums[start], sums[start + COMMUNITY]), "right") - 1
    return random.permutation(nodes)[np.stack([first, second])]


def _undirected(pairs: np.ndarray, nodes: int) -> dict[str, np.ndarray]:
    """Without loops and repeats, which sampling without replacement would count differently."""
    first, second = pairs[:, pairs[0] != pairs[1]]
    keys = np.sort(np.concatenate([first * nodes + second, second * nodes + first]))
    destinations, sources = np.divmod(keys[np.diff(keys, prepend=-1) != 0], nodes)
    offsets = np.concatenate([[0], np.bincount(destinations, minlength=nodes).cumsum()])
    return {"sources": sources.astype(np.int32), "offsets": offsets.astype(np.int32)}


def communities(nodes: int, pairs: int) -> dict[str, np.ndarray]:
    """Power-law degrees, most edges inside communities, and shuffled ids."""
    return _undirected(_community_pairs(np.random.default_rng(0), nodes, pairs), nodes)


def citations(papers: int, authors: int, fields: int) -> dict[str, np.ndarray]:
    """Three types of vertex, in this order. A paper has about 14 citations, 10 authors and 10 fields."""
    random = np.random.default_rng(0)
    parts, first = [_community_pairs(random, papers, 7 * papers)], papers
    for size in (authors, fields):
        others = _draw(random, _popularity(random, size), 10 * papers)
        parts.append(np.stack([random.integers(papers, size=len(others)), first + others]))
        first += size
    return _undirected(np.concatenate(parts, 1), first) | {"type_sizes": np.array([papers, authors, fields])}
