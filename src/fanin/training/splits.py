"""Dividing labelled rows among training, validation and test, where the files do not."""

import numpy as np

from fanin.io.dataset import SPLITS, Splits, Target

_HELD_OUT = 0.2
_QUANTILES = 10


def complete_splits(
    given: Splits, strata: np.ndarray, seed: int, what: str, shares: tuple[float, float] = (_HELD_OUT,) * 2
) -> Splits:
    """`given`, with the splits that it lacks drawn so that each stratum is shared out alike.

    They come from the rows that no split has, or else from the training rows.

    Args:
        strata: each row's stratum, or -1 to leave it out.
        what: the rows, in words.
        shares: of the rows drawn from, for validation and for test.
    """
    splits = {name: rows for name, rows in given.items() if len(rows)}
    wanted = {name: share for name, share in zip(SPLITS[1:], shares, strict=True) if name not in splits}
    if len(splits) == len(SPLITS):
        return {name: splits[name] for name in SPLITS}
    is_free = strata >= 0
    for rows in splits.values():
        is_free[rows] = False
    pool, random = np.flatnonzero(is_free), np.random.default_rng(seed)
    if "train" in splits and len(pool) >= 2 * len(wanted):
        held = pool
    else:
        pool = splits.get("train", pool)
        if len(pool) <= len(wanted):
            needed = " and ".join(["train", *wanted])
            raise ValueError(f"too few {what} to train on: {len(pool)} cannot be divided among {needed}")
        count = max(round(sum(wanted.values()) * len(pool)), len(wanted))
        splits["train"], held = _divided(pool, strata, count, random)
    if len(wanted) == 2:
        count = min(max(round(len(held) * wanted["val"] / sum(shares)), 1), len(held) - 1)
        splits["test"], splits["val"] = _divided(held, strata, count, random)
    elif wanted:
        splits[next(iter(wanted))] = held
    return {name: splits[name] for name in SPLITS}


def _divided(
    rows: np.ndarray, strata: np.ndarray, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rest, and `count` rows spread over the strata. A stratum's last row is the last to be taken."""
    rows = random.permutation(rows)
    _, stratum, sizes = np.unique(strata[rows], return_inverse=True, return_counts=True)
    place = np.empty(len(rows))
    place[np.argsort(stratum, kind="stable")] = np.arange(len(rows)) - np.repeat(
        sizes.cumsum() - sizes, sizes
    )
    depth = np.where(place == sizes[stratum] - 1, 2, (place + 0.5) / sizes[stratum])
    rows = rows[np.argsort(depth, kind="stable")]
    return np.sort(rows[count:]), np.sort(rows[:count])


def strata_of(target: Target) -> np.ndarray:
    """A row's class, its rarest label, or the tenth that its first value falls in; -1 without a label."""
    known, values = target.is_known, target.values
    if target.kind == "classes":
        return values
    if target.kind == "multilabel":
        rarest_first = (values == 1)[:, np.argsort((values == 1).sum(axis=0), kind="stable")]
        strata = np.where(rarest_first.any(axis=1), rarest_first.argmax(axis=1) + 1, 0)
    else:
        strata = np.sort(values[known, 0]).searchsorted(values[:, 0]) * _QUANTILES // max(known.sum(), 1)
    return np.where(known, strata, -1)
