"""The real graphs, read and split as `fanin train` does."""

from __future__ import annotations

import functools
from pathlib import Path

from fanin.io import read_dataset
from fanin.training.preparing import prepare
from fanin.training.problem import Prepared


@functools.lru_cache(maxsize=1)
def _dataset(folder: Path):
    return read_dataset(folder)


def prepared(folder: Path, seed: int = 0) -> Prepared:
    return prepare(_dataset(folder), seed=seed)
