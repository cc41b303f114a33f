"""Finding the likeliest links that a graph does not have."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fanin.io import Dataset
from fanin.training.links import link_factors
from fanin.training.pairs import type_starts

MOST_PAIRS = 2 * 10**10
_PAIRS_AT_ONCE = 1 << 23


def check_size(dataset: Dataset, sources: int) -> None:
    if (pairs := sources * dataset.num_nodes) > MOST_PAIRS:
        raise ValueError(
            f"proposing links for {sources:,} vertices would score {pairs:.1e} pairs, and the limit is "
            f"{MOST_PAIRS:.0e}; choose vertices with --id, give --pairs to score, or ask for --embeddings"
        )


def propose_links(
    rows: Tensor,
    dataset: Dataset,
    directed: bool,
    count: int,
    sources: np.ndarray,
    progress: Callable[..., Any] = iter,
) -> tuple[np.ndarray, Tensor]:
    """Pairs, and their logits as a column: each source's `count` best, the best first.

    Every vertex is a candidate, unless no edge joins its type to the source's.
    """
    total, starts = dataset.num_nodes, type_starts(dataset)
    ends = dataset.edge_index if directed else np.hstack([dataset.edge_index, dataset.edge_index[::-1]])
    linked = scipy.sparse.csr_array((np.ones(ends.shape[1], bool), tuple(ends)), (total, total))
    kinds = np.arange(len(starts) - 1).repeat(np.diff(starts))
    is_barred = np.full((len(starts) - 1,) * 2, len(starts) > 2)
    is_barred[tuple(kinds[ends])] = False

    as_source, as_destination, bias = link_factors(rows, directed)
    pairs, logits, step = [], [], max(_PAIRS_AT_ONCE // total, 1)
    for start in progress(range(0, len(sources), step)):
        block = sources[start : start + step]
        scores = torch.addmm(bias.T, as_source[block], as_destination.T)
        table = scores.numpy()
        table[linked[block].nonzero()] = table[np.arange(len(block)), block] = -np.inf
        for own, other in zip(*is_barred.nonzero(), strict=True):
            table[kinds[block] == own, starts[other] : starts[other + 1]] = -np.inf
        best, targets = scores.topk(min(count, total))
        row, rank = best.isfinite().numpy().nonzero()
        pairs.append(np.stack([block[row], targets.numpy()[row, rank]]))
        logits.append((best + bias[block])[row, rank])
    return np.hstack(pairs), torch.cat(logits).unsqueeze(1)
