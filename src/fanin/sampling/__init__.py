"""Minibatches that hold only what their seeds need, and give each layer only what the next one needs."""

from fanin.graph.table import TableRows
from fanin.graph.view import View
from fanin.sampling.batch import Batch, HeteroBatch
from fanin.sampling.building import from_hops, from_subgraph
from fanin.sampling.clusters import ClusterLoader
from fanin.sampling.egos import EgoLoader
from fanin.sampling.inference import infer_layerwise
from fanin.sampling.ladies import LadiesLoader
from fanin.sampling.links import LinkNeighborLoader
from fanin.sampling.loader import NeighborLoader
from fanin.sampling.loading import Loader
from fanin.sampling.models import run_trimmed
from fanin.sampling.neighbors import NeighborSampler
from fanin.sampling.whole import Whole

__all__ = [
    "Batch",
    "ClusterLoader",
    "EgoLoader",
    "HeteroBatch",
    "LadiesLoader",
    "LinkNeighborLoader",
    "Loader",
    "NeighborLoader",
    "NeighborSampler",
    "TableRows",
    "View",
    "Whole",
    "from_hops",
    "from_subgraph",
    "infer_layerwise",
    "run_trimmed",
]
