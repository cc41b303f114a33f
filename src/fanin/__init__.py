"""Fanin makes graph neural networks fast without changing them."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fanin import distributed as distributed
    from fanin import io as io
    from fanin import nn as nn
    from fanin import traffic as traffic
    from fanin.aggregation import aggregate as aggregate
    from fanin.backends.selection import use_backend as use_backend
    from fanin.caches import empty_cache as empty_cache
    from fanin.compiler import vertex_program as vertex_program
    from fanin.graph import Graph as Graph
    from fanin.io.pyg import read as read
    from fanin.nn.acceleration import accelerate as accelerate
    from fanin.nn.acceleration import restore as restore
    from fanin.nn.explanation import explain as explain
    from fanin.sampling import LinkNeighborLoader as LinkNeighborLoader
    from fanin.sampling import NeighborLoader as NeighborLoader

# Each name loads on first use, so that `fanin --help` does not wait for torch, nor `aggregate` for PyG.
_HOMES = {
    "Graph": "fanin.graph",
    "LinkNeighborLoader": "fanin.sampling",
    "NeighborLoader": "fanin.sampling",
    "accelerate": "fanin.nn.acceleration",
    "aggregate": "fanin.aggregation",
    "empty_cache": "fanin.caches",
    "explain": "fanin.nn.explanation",
    "read": "fanin.io.pyg",
    "restore": "fanin.nn.acceleration",
    "use_backend": "fanin.backends.selection",
    "vertex_program": "fanin.compiler",
}
_PACKAGES = ("distributed", "graph", "io", "nn", "sampling", "traffic")
__all__ = [*_HOMES, "nn"]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"fanin.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fanin' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
