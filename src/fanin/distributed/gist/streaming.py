"""Exact inference with a model too wide for the device: a layer's output is made a block of units at a time.

A layer is linear maps, and then a step over the graph that treats each unit alone. The maps run here, in
tiles. The graph's part is left to a copy of the layer whose maps do nothing.
"""

from __future__ import annotations

import copy
import functools
from typing import Any

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn

from fanin.distributed.gist.anatomy import Anatomy, first_map
from fanin.graph import Graph, as_graph, mapped
from fanin.native import memory
from fanin.nn.acceleration import accelerate
from fanin.nn.linear import multiply
from fanin.nn.pooled import pooled
from fanin.sampling.loading import at_least


@torch.no_grad()
def infer_in_blocks(
    model: nn.Module,
    x: Tensor,
    graph: Graph | Tensor,
    edge_weight: Tensor | None = None,
    *,
    max_values: int = 1 << 25,
    directory: mapped.Directory = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """What `model(x, graph)` gives in evaluation mode, on the CPU and without gradients.

    The host holds one layer's input and output. The device holds the graph and a few blocks.

    Args:
        model: any that GIST can split. Its weights may be mapped from a file, and are read once or twice.
        x: dense, or sparse CSR.
        edge_weight: for a GCN.
        max_values: the most values in a block of weights or of activations, unless one unit has more.
        directory: keep each layer's output in a temporary file there, instead of in memory.
        device: where the blocks are computed. By default, where the graph is.
    """
    anatomy, graph = Anatomy(model), as_graph(graph, x.shape[0])
    if x.dim() != 2 or x.shape != (graph.num_nodes, anatomy.widths[0].size):
        expected = (graph.num_nodes, anatomy.widths[0].size)
        raise ValueError(f"the features have shape {tuple(x.shape)}, but graph and model take {expected}")
    if edge_weight is not None and not all(isinstance(layer, pyg.GCNConv) for layer in anatomy.layers):
        raise ValueError(f"{type(model).__name__} takes no edge weights")
    graph = graph if device is None else graph.to(device)
    weights = () if edge_weight is None else (edge_weight.to(graph.device),)
    blocks = _Blocks(graph, weights, at_least(1, "max_values", max_values))
    for layer, width in zip(anatomy.layers, anatomy.widths[1:], strict=True):
        heads = width.heads if getattr(layer, "concat", True) else 1
        out = mapped.empty((x.shape[0], heads, width.units), first_map(layer).weight.dtype, directory)
        activation = None if layer is anatomy.layers[-1] else getattr(model, "act", torch.relu_)
        step = max(max_values // (max(*x.shape) * width.heads), 1)
        run = blocks.attend(layer, x) if isinstance(layer, pyg.GATConv) else blocks.convolve(layer, x)
        bias = layer.lin_l.bias if isinstance(layer, pyg.SAGEConv) else layer.bias
        for start in range(0, width.units, step):
            units = slice(start, start + step)
            block = run(units)
            if bias is not None:
                block += bias.view(heads, -1)[:, units].to(block.device)
            out[:, :, units] = block if activation is None else activation(block)
        x, run = out.flatten(1), None
    return x


class _Blocks:
    """Each method gives a function from some units of every head to their (vertices, heads, units) values."""

    def __init__(self, graph: Graph, edge_weights: tuple[Tensor, ...], max_values: int) -> None:
        self.graph, self.edge_weights, self.max_values = graph, edge_weights, max_values

    def convolve(self, layer: Any, x: Tensor) -> Any:
        bare = _without_maps(layer)

        def block(units: slice) -> Tensor:
            rows: Any = self._product(x, first_map(layer).weight[units])
            if getattr(layer, "root_weight", False):
                rows = (rows, self._product(x, layer.lin_r.weight[units]))
            return bare(rows, self.graph, *self.edge_weights).unsqueeze(1)

        return block

    def attend(self, layer: Any, x: Tensor) -> Any:
        """The scores need all of a head's units. They are found first, and join each block as two more."""
        bare, heads = _without_maps(layer), layer.heads
        weight = layer.lin.weight.view(heads, layer.out_channels, -1)
        vectors = torch.stack([layer.att_src[0], layer.att_dst[0]], dim=1) @ weight
        scores = self._product(x, vectors.flatten(0, 1)).view(-1, heads, 2)

        def by_heads(matrix: Tensor, units: slice) -> Tensor:
            rows = matrix.view(-1, layer.out_channels, x.shape[1])[:, units]
            return self._product(x, rows.flatten(0, 1)).view(-1, *rows.shape[:2])

        def block(units: slice) -> Tensor:
            values = torch.cat([scores, by_heads(weight, units)], dim=2)
            bare.out_channels = size = values.shape[2]
            picks = torch.eye(2, size).to(values).view(2, 1, 1, size).repeat(1, 1, heads, 1)
            bare.att_src, bare.att_dst = map(nn.Parameter, picks)
            out = bare(values.flatten(1), self.graph).unflatten(1, (-1, size))[:, :, 2:]
            return out if layer.res is None else out + by_heads(layer.res.weight, units)

        return block

    def _product(self, x: Tensor, weight: Tensor) -> Tensor:
        """`x @ weight.T` on the device, which sees a run of the rows of `x` at a time."""
        weight = weight.to(self.graph.device)
        if x.layout is not torch.strided:
            return multiply(x.to(weight), weight)
        shape, rows = (len(x), len(weight)), max(self.max_values // x.shape[1], 1)
        linear = functools.partial(F.linear, weight=weight)
        if len(x) <= rows:
            return pooled(linear, x.to(weight))
        out = memory.empty(shape, weight.dtype) if weight.is_cpu else weight.new_empty(shape)
        for run, place in zip(x.split(rows), out.split(rows), strict=True):
            place.copy_(pooled(linear, run.to(weight)))
        return out


def _without_maps(layer: nn.Module) -> Any:
    gone: dict[int, Any] = {id(parameter): nn.Parameter() for parameter in layer.parameters()}
    gone |= {id(part): nn.Identity() for part in layer.children() if isinstance(part, pyg.Linear)}
    bare: Any = accelerate(copy.deepcopy(layer, gone)).eval()
    bare.bias = bare.res = None
    return bare
