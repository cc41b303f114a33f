"""A model with one row of outputs for each graph of a collection."""

import torch
from torch import Tensor, nn

from fanin.graph import Graph
from fanin.nn import GINConv, GINEConv, global_max_pool, global_mean_pool
from fanin.nn.dropout import drop
from fanin.nn.linear import multiply


class GIN(nn.Module):
    """Residual steps `h + MLP(norm(h_i + Σ_j h_j))`, whose sums can count, unlike a mean.

    With `edge_channels`, each message is `relu(h_j + W e_ji)`, as in GINE.
    """

    def __init__(
        self, in_channels: int, channels: int, num_layers: int, dropout: float = 0.0, edge_channels: int = 0
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.first = nn.Linear(in_channels, channels)
        self.convs = nn.ModuleList(
            GINEConv(_mlp(channels), edge_dim=edge_channels) if edge_channels else GINConv(_mlp(channels))
            for _ in range(num_layers)
        )

    def forward(self, x: Tensor, graph: Graph | Tensor, *edge_attr: Tensor) -> Tensor:
        h = multiply(x, self.first.weight) + self.first.bias
        for conv in self.convs:
            h = h + drop(conv(h, graph, *edge_attr), self.dropout if self.training else 0)
        return h


def _mlp(channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(channels, channels), nn.LayerNorm(channels), nn.ReLU(), nn.Linear(channels, channels)
    )


class Readout(nn.Module):
    """An MLP of each graph's size, and of the mean and the maximum of its vertices' rows from `encoder`."""

    def __init__(self, encoder: nn.Module, channels: int, out_channels: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.encoder, self.dropout = encoder, dropout
        self.hidden, self.last = nn.Linear(2 * channels + 1, channels), nn.Linear(channels, out_channels)

    def forward(self, x: Tensor, graph: Graph | Tensor, sizes: Tensor, *edge_values: Tensor) -> Tensor:
        """The vertices come graph by graph, and `sizes` counts each graph's."""
        h, owners = self.encoder(x, graph, *edge_values), torch.repeat_interleave(sizes)
        pools = [pool(h, owners, len(sizes)) for pool in (global_mean_pool, global_max_pool)]
        h = self.hidden(torch.cat([*pools, sizes.to(h.dtype).log1p().unsqueeze(1)], dim=1)).relu()
        return self.last(drop(h, self.dropout if self.training else 0))
