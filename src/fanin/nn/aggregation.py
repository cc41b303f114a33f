"""PyG's aggregation modules as the reductions of a vertex program."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import aggr

from fanin.nn.direct import Scatter
from fanin.nn.linear import has_hooks
from fanin.program.tracing import Vertex

STD_CUTOFF = 1e-5
"""PyG's standard deviation is 0 up to this variance."""


def aggregate(v: Vertex | Scatter, module: aggr.Aggregation, message: Tensor) -> Tensor:
    """Reduce `message` over each vertex's incoming edges as `module` would.

    A module that has no rule here runs itself, on a tensor of all messages in the caller's edge order.
    """
    if has_rule(module):
        return _RULES[type(module)](v, module, message)
    if isinstance(v, Scatter):
        return module(message, v.destinations, dim_size=v.count, dim=0)
    graph = v.graph
    return v.vertices(module(message, graph.edge_index[1], dim_size=graph.num_destinations, dim=0))


def has_rule(module: aggr.Aggregation) -> bool:
    """Whether `aggregate` turns `module` into reductions. Its parts may still run themselves."""
    return type(module) in _RULES and not has_hooks(module) and not _has_partial_gradient(module)


def is_sum(module: aggr.Aggregation) -> bool:
    return type(module) is aggr.SumAggregation and not has_hooks(module)


def is_linear(module: aggr.Aggregation) -> bool:
    """Whether a linear map may be applied to the messages instead of the result."""
    return type(module) in (aggr.SumAggregation, aggr.MeanAggregation) and not has_hooks(module)


def is_plain_reduction(module: aggr.Aggregation) -> bool:
    """Whether the messages are reduced as they are, with no work on them first."""
    return is_linear(module) or (
        type(module) in (aggr.MaxAggregation, aggr.MinAggregation) and has_rule(module)
    )


def is_zero_without_edges(module: aggr.Aggregation) -> bool:
    """Whether the vertices that have no incoming edge can be left out."""
    return has_rule(module) and type(module) not in (
        aggr.PowerMeanAggregation,
        aggr.MultiAggregation,
        aggr.DegreeScalerAggregation,
    )


def weighted(v: Vertex, message: Tensor, weight: Tensor | None) -> Tensor:
    """`message` times a column of edge weights, if there is one."""
    return message if weight is None else v.edges(weight) * message


def _has_partial_gradient(module: aggr.Aggregation) -> bool:
    # `semi_grad` drops one term of PyG's formula for the variance, and not the same one in a combination.
    return bool(module._modules or type(module) is aggr.VarAggregation) and any(
        type(part) is aggr.VarAggregation and part.semi_grad for part in module.modules()
    )


def _std(v: Vertex, module: aggr.StdAggregation, message: Tensor) -> Tensor:
    variance = v.var(message)
    return torch.where(variance <= STD_CUTOFF, 0.0, variance.clamp(min=STD_CUTOFF).sqrt())


def _softmax(v: Vertex, module: aggr.SoftmaxAggregation, message: Tensor) -> Tensor:
    share = v.softmax(message * module.t)
    return v.sum(message * (share.detach() if module.semi_grad else share))


def _power_mean(v: Vertex, module: aggr.PowerMeanAggregation, message: Tensor) -> Tensor:
    if not module.learn and module.p == 1:
        return v.mean(message)
    # The bounds are fixed in PyG 2.7.
    low, high = getattr(module, "min_value", 0), getattr(module, "max_value", 100)
    return v.mean(message.clamp(low, high).pow(module.p)).clamp(low, high).pow(1 / module.p)


def _combination(v: Vertex, module: aggr.MultiAggregation, message: Tensor) -> Tensor:
    return module.combine([aggregate(v, part, message) for part in module.aggrs])


def _degree_scaled(v: Vertex, module: aggr.DegreeScalerAggregation, message: Tensor) -> Tensor:
    out = aggregate(v, module.aggr, message)
    degree = v.degree.to(out.dtype).view(-1, *[1] * (out.dim() - 1))
    scaled = [
        out if name == "identity" else out * v.vertices(_scale(module, name, degree))
        for name in module.scaler
    ]
    return torch.cat(scaled, dim=-1) if len(scaled) > 1 else scaled[0]


def _scale(module: aggr.DegreeScalerAggregation, name: str, degree: Tensor) -> Tensor:
    match name:
        case "amplification":
            return degree.log1p() / module.avg_deg_log
        case "attenuation":
            return module.avg_deg_log / degree.clamp(min=1).log1p()
        case "linear":
            return degree / module.avg_deg_lin
        case "inverse_linear":
            return module.avg_deg_lin / degree.clamp(min=1)
    raise ValueError(f"unknown degree scaler {name!r}")


_RULES: dict[type[aggr.Aggregation], Callable[[Any, Any, Tensor], Tensor]] = {
    aggr.SumAggregation: lambda v, _, message: v.sum(message),
    aggr.MeanAggregation: lambda v, _, message: v.mean(message),
    aggr.MaxAggregation: lambda v, _, message: v.max(message),
    aggr.MinAggregation: lambda v, _, message: v.min(message),
    aggr.VarAggregation: lambda v, _, message: v.var(message),
    aggr.StdAggregation: _std,
    aggr.SoftmaxAggregation: _softmax,
    aggr.PowerMeanAggregation: _power_mean,
    aggr.MultiAggregation: _combination,
    aggr.DegreeScalerAggregation: _degree_scaled,
}
