"""The gated graph neural network as a model for node-level tasks, beside the stacks of `models`."""

from typing import Any

from torch import Tensor, nn

from fanin.graph import Graph
from fanin.nn.dropout import drop, row_ids
from fanin.nn.ggnn import GGNN
from fanin.nn.linear import multiply
from fanin.nn.models import check_stack
from fanin.nn.views import gathered


class GGNNStack(nn.Module):
    """A linear map to `hidden_channels`, `num_layers` steps of a `GGNN`, and a linear map of its states.

    `x` may be dense or a sparse CSR tensor. `input_dropout` acts on it, and `dropout` on the last states.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        *,
        input_dropout: float = 0.0,
        directed: bool = False,
        num_edge_types: int = 1,
    ) -> None:
        super().__init__()
        check_stack(num_layers, dropout, input_dropout)
        self.dropout, self.input_dropout = dropout, input_dropout
        self.input_map = nn.Linear(in_channels, hidden_channels)
        self.ggnn = GGNN(hidden_channels, num_layers, directed=directed, num_edge_types=num_edge_types)
        self.output_map = nn.Linear(hidden_channels, out_channels or hidden_channels)

    def forward(
        self, x: Tensor, graph: Graph | Tensor | list[Any], edge_type: Tensor | None = None
    ) -> Tensor:
        """(nodes, in_channels) to (nodes, out_channels), over a `Graph` or an `edge_index`.

        Over a batch's `layers`, it gives a row for each seed.
        """
        ids = row_ids(graph)
        x = drop(gathered(x), self.input_dropout * self.training, ids)
        h = self.ggnn.states(multiply(x, self.input_map.weight) + self.input_map.bias, graph, edge_type)
        return self.output_map(drop(h, self.dropout * self.training, ids))
