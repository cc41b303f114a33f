"""Which widths a stack has, and which of them each of its parameters runs along."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.nn.models.basic_gnn import BasicGNN

from fanin.nn.aggregation import is_linear
from fanin.nn.linear import is_plain
from fanin.nn.models import LayerStack
from fanin.nn.stock import DEFINITIONS

_LAYERS = (pyg.GCNConv, pyg.SAGEConv, pyg.GATConv)
_ELEMENTWISE = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Softplus, nn.Tanh, nn.Sigmoid)


class Width(NamedTuple):
    """The units between two layers: `heads` runs of `units` each."""

    heads: int
    units: int

    @property
    def size(self) -> int:
        return self.heads * self.units


class Axes(NamedTuple):
    """A parameter as a matrix, and the widths that its rows and columns follow. Layers sum over columns."""

    shape: tuple[int, int]
    rows: int | None
    columns: int | None


class Anatomy:
    """Reads a stack, or says why it cannot be split. Width 0 is the input, and the last is the output."""

    def __init__(self, model: nn.Module) -> None:
        _check_stack(model)
        self.layers: list[Any] = list(model.get_submodule("convs").children())
        for depth, layer in enumerate(self.layers):
            if (reason := _objection(layer, is_last=depth == len(self.layers) - 1)) is not None:
                raise ValueError(f"GIST cannot split layer {depth + 1}, {layer}, since {reason}")
        self.widths = [Width(1, first_map(self.layers[0]).in_channels)]
        self.widths += [Width(getattr(layer, "heads", 1), layer.out_channels) for layer in self.layers]
        self.axes = {
            f"convs.{depth}.{name}": axes
            for depth, layer in enumerate(self.layers)
            for name, axes in _axes_of(layer, depth)
        }
        if others := sorted(model.state_dict().keys() - self.axes.keys()):
            raise ValueError(f"GIST does not know how to split {', '.join(others)}")
        if len(list(model.parameters())) < len(self.axes):
            raise ValueError("GIST cannot split a model whose layers share a parameter")


def first_map(layer: Any) -> pyg.Linear:
    return layer.lin_l if isinstance(layer, pyg.SAGEConv) else layer.lin


def _check_stack(model: nn.Module) -> None:
    if isinstance(model, LayerStack) and type(model).forward is LayerStack.forward:
        return
    if not (isinstance(model, BasicGNN) and type(model).forward is BasicGNN.forward):
        raise TypeError(
            "GIST splits the GCN, GraphSAGE and GAT of fanin.nn.models or of PyG; what "
            f"{type(model).__name__} does between its layers is not known"
        )
    if model.jk_mode is not None:
        raise ValueError(f"GIST cannot split a model with jk={model.jk_mode!r}")
    if norm := next((norm for norm in model.norms if not isinstance(norm, nn.Identity)), None):
        raise ValueError(f"GIST cannot split {norm}: a sub-model's statistics are not the whole model's")
    if model.act is not None and type(model.act) not in _ELEMENTWISE:
        known = ", ".join(kind.__name__ for kind in _ELEMENTWISE)
        raise ValueError(f"GIST cannot split the activation {model.act}; it takes {known}")


def _objection(layer: Any, is_last: bool) -> str | None:
    if not any(type(layer) in (kind, DEFINITIONS[kind]) for kind in _LAYERS):
        return "it is not a GCNConv, a SAGEConv or a GATConv"
    if not isinstance(layer.in_channels, int):
        return "it takes a pair of inputs"
    if not all(is_plain(part) for name, part in layer.named_children() if name != "aggr_module"):
        return "a linear map in it is replaced, has a hook, or has no size yet"
    if not is_linear(layer.aggr_module):
        return "it aggregates by neither a sum nor a mean"
    if isinstance(layer, pyg.SAGEConv) and (layer.project or layer.normalize):
        return f"{'project' if layer.project else 'normalize'}=True mixes the units of different sub-models"
    if isinstance(layer, pyg.GATConv):
        if layer.lin_edge is not None:
            return "it takes edge features"
        if not layer.concat and not is_last:
            return "it averages the heads of a hidden width"
    return None


def _axes_of(layer: nn.Module, depth: int) -> Iterator[tuple[str, Axes]]:
    for name, parameter in layer.named_parameters():
        if name in ("lin.weight", "lin_l.weight", "lin_r.weight", "res.weight"):
            yield name, Axes((parameter.shape[0], parameter.shape[1]), depth + 1, depth)
        elif name in ("bias", "lin_l.bias"):
            yield name, Axes((parameter.numel(), 1), depth + 1, None)
        elif name in ("att_src", "att_dst"):
            yield name, Axes((1, parameter.numel()), None, depth + 1)
