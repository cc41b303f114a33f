"""Training across processes and machines. docs/distributed.md and docs/shards.md describe it."""

from __future__ import annotations

import importlib
from typing import Any

from fanin.distributed.group import join, rank, ranks

# Not on first use: importing the module of the same name would then hide the function.
from fanin.distributed.launch import RankError, launch

# Each of these loads on first use, from this module of the package.
_HOMES: dict[str, str] = {
    **dict.fromkeys(("save_shards", "load_shard"), "files"),
    **dict.fromkeys(("shard", "Shard"), "sharding"),
    **dict.fromkeys(("global_sum", "global_mean", "shared_sum", "gather_rows"), "collective"),
    **dict.fromkeys(("sum_gradients", "broadcast_parameters"), "collective"),
    **dict.fromkeys(("BatchNorm", "convert_batch_norm"), "norm"),
    **dict.fromkeys(("global_add_pool", "global_mean_pool", "global_max_pool"), "pool"),
}
__all__ = ["RankError", "join", "launch", "rank", "ranks", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fanin.distributed' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"fanin.distributed.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
