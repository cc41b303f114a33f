"""Minibatches that hold only what their seeds need, and give each layer only what the next one needs."""

from fanin.graph.view import View
from fanin.sampling.batch import Batch, HeteroBatch
from fanin.sampling.building import from_hops, from_subgraph
from fanin.sampling.loader import NeighborLoader
from fanin.sampling.loading import Loader
from fanin.sampling.neighbors import NeighborSampler
from fanin.sampling.whole import Whole

__all__ = [
    "Batch",
    "HeteroBatch",
    "Loader",
    "NeighborLoader",
    "NeighborSampler",
    "View",
    "Whole",
    "from_hops",
    "from_subgraph",
]
