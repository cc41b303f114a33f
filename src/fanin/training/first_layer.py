"""Aggregating the features once for a whole run, since they never change.

GCN's first layer is `(Â X) W`, and SAGE's is `mean(X) W₁ + X W₂`. Given the aggregate, and a graph in which
a vertex sees only its own row, each computes the same without reading an edge.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from fanin.aggregation import aggregate
from fanin.graph import Graph
from fanin.nn import APPNP
from fanin.nn.models import GCN, GraphSAGE

# With wider features, the matrix product takes most of the time, and their copy much of the memory.
_MOST_TIMES_THE_HIDDEN_WIDTH = 2


class FirstLayer:
    """The inputs of a model on the whole graph."""

    def __init__(self, x: Tensor, graph: Graph, *edge_values: Tensor) -> None:
        self._x, self._graph, self._edge_values = x, graph, edge_values
        self._arguments: dict[type, tuple[Any, ...]] = {}

    @contextlib.contextmanager
    def aggregated(self, model: nn.Module) -> Iterator[None]:
        """Within this, the model must be called on those inputs. Other kinds of model are left alone."""
        with contextlib.ExitStack() as stack:
            if isinstance(model, GCN | GraphSAGE) and self._suits(model):
                if (kind := type(model)) not in self._arguments:
                    self._arguments[kind] = self._for_gcn() if kind is GCN else self._for_sage()
                hook = model.convs[0].register_forward_pre_hook(lambda *_: self._arguments[kind])
                stack.enter_context(hook)
            yield

    def _suits(self, model: Any) -> bool:
        is_constant = self._x.layout is torch.strided and not model.input_dropout
        is_narrow = self._x.shape[1] <= _MOST_TIMES_THE_HIDDEN_WIDTH * model.convs[0].out_channels
        return type(model) in (GCN, GraphSAGE) and is_constant and is_narrow

    def _for_gcn(self) -> tuple[Any, ...]:
        smoothed = APPNP(K=1, alpha=0)(self._x, self._graph, *self._edge_values)
        no_edges = torch.zeros(2, 0, dtype=torch.int64, device=self._x.device)  # the layer adds loops
        return smoothed, Graph(no_edges, len(self._x))

    def _for_sage(self) -> tuple[Any, ...]:
        loops = torch.arange(len(self._x), device=self._x.device).repeat(2, 1)
        return (aggregate(self._graph, self._x, "mean"), self._x), Graph(loops, len(self._x))
