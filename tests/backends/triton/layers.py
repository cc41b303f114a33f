"""Each layer of `fanin.nn` at a given width, with what it takes besides features and a graph."""

import torch
from torch import nn

import fanin.nn as layers


def _mlp(inputs, width):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))


def _weights(width, edges):
    return (torch.rand(edges, requires_grad=True),)


def _features(width, edges):
    return (torch.rand(edges, width, requires_grad=True),)


def _nothing(width, edges):
    return ()


def _pna(width):
    scalers = ["identity", "amplification", "attenuation"]
    return layers.PNAConv(width, width, ["mean", "min", "max", "std"], scalers, torch.ones(9))


LAYERS = {
    "APPNP": (lambda width: layers.APPNP(2, 0.1), _nothing),
    "EdgeConv": (lambda width: layers.EdgeConv(nn.Linear(2 * width, width)), _nothing),
    "GATConv": (lambda width: layers.GATConv(width, width // 4, 4, dropout=0.1), _nothing),
    "GATv2Conv": (lambda width: layers.GATv2Conv(width, width // 4, 4), _nothing),
    "GCNConv": (lambda width: layers.GCNConv(width, width), _nothing),
    "GINConv": (lambda width: layers.GINConv(_mlp(width, width), train_eps=True), _nothing),
    "GINEConv": (lambda width: layers.GINEConv(_mlp(width, width)), _features),
    "GatedGraphConv": (lambda width: layers.GatedGraphConv(width, 1), _nothing),
    "GraphConv": (lambda width: layers.GraphConv(width, width, "max"), _weights),
    "PNAConv": (_pna, _nothing),
    "RGCNConv": (
        lambda width: layers.RGCNConv(width, width, 3),
        lambda width, edges: (torch.arange(edges) % 3,),
    ),
    "SAGEConv": (lambda width: layers.SAGEConv(width, width), _nothing),
    "SGConv": (lambda width: layers.SGConv(width, width), _weights),
    "TransformerConv": (lambda width: layers.TransformerConv(width, width // 4, 4), _nothing),
}


def step(name, width, graph, dtype=torch.float32):
    """A function that runs the layer forward and backward, and returns the output and the gradients."""
    torch.manual_seed(0)
    build, extras = LAYERS[name]
    layer = build(width).to(graph.device, dtype)
    inputs = [torch.randn(graph.num_nodes, width, requires_grad=True), *extras(width, graph.num_edges)]
    x, *others = (
        t.detach().to(graph.device, dtype).requires_grad_() if t.requires_grad else t.to(graph.device)
        for t in inputs
    )
    leaves = [tensor for tensor in (x, *others, *layer.parameters()) if tensor.requires_grad]

    def run():
        out = layer(x, graph, *others)
        return [out, *torch.autograd.grad(out, leaves, out.detach(), materialize_grads=True)]

    return run
