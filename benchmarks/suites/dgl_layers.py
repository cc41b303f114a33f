"""The same layers in DGL, with PyG's weights.

DGL's own modules are used where they compute what PyG's do. The rest are written with its built-in message
and reduce kernels; for PNA that is far faster than DGL's module, which reduces one degree at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import checking, formats
from benchmarks.suite import Task, Trial
from benchmarks.suites import programs
from benchmarks.suites.pyg_layers import APPNP_ALPHA, APPNP_STEPS, HEADS, WITH_SELF_LOOPS, gcn_scale

Weights = dict[str, Tensor]
Forward = Callable[[Tensor], Tensor]
SAGE_NAMES = {
    "fc_neigh.weight": "lin_l.weight",
    "fc_self.weight": "lin_r.weight",
    "fc_self.bias": "lin_l.bias",
}


def _linear(weights: Weights, name: str, x: Tensor) -> Tensor:
    return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))


def _mlp(weights: Weights, x: Tensor) -> Tensor:
    return _linear(weights, "nn.2", _linear(weights, "nn.0", x).relu())


def adopt(module: nn.Module, weights: Weights, names: dict[str, str]) -> nn.Module:
    """Makes the named weights the module's own parameters."""
    for theirs, ours in names.items():
        owner, _, attribute = theirs.rpartition(".")
        setattr(module.get_submodule(owner), attribute, weights[ours])
    return module


def _gcn(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    # Scaling rows keeps the sum on LIBXSMM's path, and the scale is computed once.
    scale = gcn_scale(task.dataset).to(task.case.torch_dtype)[:, None]
    return lambda x: dgl.ops.copy_u_sum(graph, _linear(weights, "lin", x * scale)) * scale + weights["bias"]


def _sage(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    layer = adopt(dgl.nn.SAGEConv(task.case.width, task.case.width, "mean"), weights, SAGE_NAMES)
    return lambda x: layer(graph, x)


def _gin(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    layer = dgl.nn.GINConv(lambda x: _mlp(weights, x))
    layer.to(task.case.torch_dtype)
    return lambda x: layer(graph, x)


def _gat(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    layer = dgl.nn.GATConv(task.case.width, weights["att_src"].shape[-1], HEADS, allow_zero_in_degree=True)
    adopt(
        layer, weights, {"fc.weight": "lin.weight", "attn_l": "att_src", "attn_r": "att_dst", "bias": "bias"}
    )
    return lambda x: layer(graph, x)


def _gatv2(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    layer = dgl.nn.GATv2Conv(task.case.width, weights["att"].shape[-1], HEADS, allow_zero_in_degree=True)
    sides = {"fc_src": "lin_l", "fc_dst": "lin_r"}
    names = {
        f"{theirs}.{part}": f"{ours}.{part}" for theirs, ours in sides.items() for part in ("weight", "bias")
    }
    adopt(layer, weights, names | {"attn": "att"})
    return lambda x: layer(graph, x).flatten(1) + weights["bias"]


def _transformer(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    def forward(x: Tensor) -> Tensor:
        query, key, value = (
            _linear(weights, f"lin_{name}", x).view(len(x), HEADS, -1) for name in ("query", "key", "value")
        )
        attention = dgl.ops.edge_softmax(graph, dgl.ops.u_dot_v(graph, key, query) / key.shape[-1] ** 0.5)
        return dgl.ops.u_mul_e_sum(graph, value, attention).flatten(1) + _linear(weights, "lin_skip", x)

    return forward


def _edge_conv(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    own, difference = weights.pop("nn.weight").detach().chunk(2, dim=1)
    weights |= {"own": nn.Parameter(own.contiguous()), "difference": nn.Parameter(-difference)}
    layer = dgl.nn.EdgeConv(task.case.width, task.case.width, allow_zero_in_degree=True)
    adopt(layer, weights, {"phi.weight": "own", "phi.bias": "nn.bias", "theta.weight": "difference"})
    layer.theta.bias = None
    return lambda x: layer(graph, x)


def pna(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    import dgl.function as fn

    degree = graph.in_degrees().to(task.case.torch_dtype)[:, None]
    typical = weights["aggr_module.avg_deg_log"].detach()
    scales = torch.log(degree + 1) / typical, typical / torch.log(degree.clamp(min=1) + 1)
    sources, destinations = graph.edges()

    def reduce(messages: Tensor, how: Callable[..., Any]) -> Tensor:
        with graph.local_scope():
            graph.edata["m"] = messages
            graph.update_all(fn.copy_e("m", "m"), how("m", "h"))
            return graph.dstdata["h"]

    def forward(x: Tensor) -> Tensor:
        ends = torch.cat([x.index_select(0, destinations), x.index_select(0, sources)], dim=1)
        messages = _linear(weights, "pre_nns.0.0", ends)
        mean = reduce(messages, fn.mean)
        variance = reduce(messages * messages, fn.mean) - mean * mean
        std = variance.clamp(min=1e-5).sqrt().masked_fill(variance <= 1e-5, 0)
        pooled = torch.cat([mean, reduce(messages, fn.min), reduce(messages, fn.max), std], dim=1)
        scaled = torch.cat(
            [x[: len(pooled)] if graph.is_block else x, pooled, *(pooled * scale for scale in scales)], dim=1
        )
        return _linear(weights, "lin", _linear(weights, "post_nns.0.0", scaled))

    return forward


def _gine(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    edge_attr = checking.edge_values(task, task.case.width)
    return lambda x: _mlp(weights, x + programs.edge_message.in_dgl(dgl.ops, graph, x, edge_attr))


def _graph_conv(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    return lambda x: (
        _linear(weights, "lin_rel", dgl.ops.copy_u_sum(graph, x)) + _linear(weights, "lin_root", x)
    )


def _appnp(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    scale = gcn_scale(task.dataset).to(task.case.torch_dtype)[:, None]

    def forward(x: Tensor) -> Tensor:
        h = x
        for _ in range(APPNP_STEPS):
            h = torch.lerp(dgl.ops.copy_u_sum(graph, h * scale) * scale, x, APPNP_ALPHA)
        return h

    return forward


def _res_gated(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    def forward(x: Tensor) -> Tensor:
        value, key, query, skip = (
            _linear(weights, f"lin_{name}", x) for name in ("value", "key", "query", "skip")
        )
        return programs.gated.in_dgl(dgl.ops, graph, value, key, query) + skip + weights["bias"]

    return forward


def _edge_mlp(dgl: Any, graph: Any, weights: Weights, task: Task) -> Forward:
    def forward(x: Tensor) -> Tensor:  # the first linear map is applied to vertices
        own, other = weights["network.0.weight"].chunk(2, dim=1)
        hidden = dgl.ops.u_add_v(graph, F.linear(x, other), F.linear(x, own, weights["network.0.bias"]))
        return dgl.ops.copy_e_mean(graph, _linear(weights, "network.2", hidden.relu()).relu())

    return forward


_LAYERS = {
    "GCN": _gcn,
    "SAGE": _sage,
    "GIN": _gin,
    "GAT": _gat,
    "GATv2": _gatv2,
    "Transformer": _transformer,
    "EdgeConv": _edge_conv,
    "PNA": pna,
    "GINE": _gine,
    "GraphConv": _graph_conv,
    "APPNP": _appnp,
    "ResGated": _res_gated,
    "EdgeMLP": _edge_mlp,
}


def prepare(task: Task) -> Trial:
    import dgl
    import dgl.nn

    graph = formats.for_dgl(task.dataset, task.case.group in WITH_SELF_LOOPS)
    weights: Weights = {name: nn.Parameter(value) for name, value in checking.stored_weights(task).items()}
    forward = _LAYERS[task.case.group](dgl, graph, weights, task)
    return checking.trial(task, forward, weights.values())
