"""A gated graph neural network whose steps share their weights, with directed and typed edges."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fanin.aggregation import aggregate
from fanin.compiler import vertex_program
from fanin.graph import Graph, as_graph
from fanin.graph.shard import Shard
from fanin.graph.view import View
from fanin.nn.inputs import at_both_ends
from fanin.nn.relations import RelationPlan, relation_plan
from fanin.nn.views import first_rows, gathered, is_sampled
from fanin.program.tracing import Vertex

# Up to so many types, or values in all, each vertex holds a sum for every type.
_FEW_TYPES, _FEW_VALUES = 4, 64


class GGNN(nn.Module):
    """`num_steps` steps of a GRU over the neighbours' states, from `h = x` of shape (vertices, channels):

        a = Σ_j B h_j + b        z = σ(W_z a + U_z h)        r = σ(W_r a + U_r h)
        h ← (1 - z) ⊙ h + z ⊙ tanh(W a + U (r ⊙ h))

    Unlike `torch.nn.GRUCell`, it applies the reset gate before `U`, and its gates have no biases.

    Args:
        directed: whether a vertex also hears the ends of its outgoing edges, through `B_out`.
        num_edge_types: `B` and `B_out` hold a matrix for each.
    """

    def __init__(
        self, channels: int, num_steps: int, *, directed: bool = False, num_edge_types: int = 1
    ) -> None:
        super().__init__()
        counts = {"channels": channels, "num_steps": num_steps, "num_edge_types": num_edge_types}
        for name, count in counts.items():
            if count < 1:
                raise ValueError(f"{name} must be at least 1, got {count}")
        self.channels, self.num_steps, self.num_edge_types = channels, num_steps, num_edge_types
        self.B = nn.Parameter(torch.empty(num_edge_types, channels, channels))
        self.B_out = nn.Parameter(torch.empty_like(self.B)) if directed else None
        self.b = nn.Parameter(torch.empty(channels))
        self.W_z, self.U_z, self.W_r, self.U_r, self.W, self.U = (
            nn.Parameter(torch.empty(channels, channels)) for _ in range(6)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(self.channels**-0.5), self.channels**-0.5)

    def extra_repr(self) -> str:
        options = f"directed={self.B_out is not None}, num_edge_types={self.num_edge_types}"
        return f"{self.channels}, {self.num_steps}, {options}"

    def forward(self, x: Tensor, graph: Any, edge_type: Tensor | None = None) -> Tensor:
        """Each vertex's output, the mean of its last state, of shape (vertices,)."""
        return self.states(x, graph, edge_type).mean(1)

    def states(self, x: Tensor, graph: Any, edge_type: Tensor | None = None) -> Tensor:
        """The last states. Over `num_steps` of a batch's `layers`, there is a row for each seed."""
        h = gathered(x)
        if h.dim() != 2 or h.shape[1] != self.channels:
            raise ValueError(f"x must have shape (vertices, {self.channels}), not {tuple(h.shape)}")
        if edge_type is None and self.num_edge_types > 1:
            raise ValueError(f"the model has {self.num_edge_types} types of edge, so it needs edge_type")
        h = h if h.layout is torch.strided else h.to_dense()
        if is_sampled(graph):
            return self._on_views(
                h, [graph] * self.num_steps if isinstance(graph, View) else graph, edge_type
            )
        graph = as_graph(graph, len(h))
        incoming, outgoing = _Messages.along(graph, self.B, edge_type), None
        if self.B_out is not None:
            turned = None if edge_type is None else graph.for_reversed(edge_type)
            outgoing = _Messages.along(graph.reversed(), self.B_out, turned)
        for _ in range(self.num_steps):
            heard = None if outgoing is None else _heard(outgoing.graph, outgoing, outgoing.sent(h))
            h = _step(incoming.graph, self, incoming, incoming.sent(h), h, heard)
        return h

    def _on_views(self, h: Tensor, views: list[View], edge_type: Tensor | None) -> Tensor:
        if self.B_out is not None:
            raise ValueError("a batch holds incoming edges only, so a directed GGNN cannot run on it")
        if len(views) != self.num_steps:
            raise ValueError(
                f"GGNN spans {self.num_steps} hops here, so it takes a list of that many of a batch's "
                f"layers, not {len(views)}"
            )
        if len(h) in views[0]._hierarchy.sources:
            h = first_rows(h, views[0].num_sources)
        for view in views:
            incoming = _Messages.along(view, self.B, None if edge_type is None else view.trim(edge_type))
            _, h, own = at_both_ends(view, h)
            h = _step(incoming.graph, self, incoming, incoming.sent(h), own, None)
        return h


class _Messages(NamedTuple):
    """How `Σ_j B h_j` is taken in one direction: as a sum over `graph` of the rows that are `sent`.

    With few types, a vertex sums the states of each type apart, and multiplies once. With many, only the
    pairs of a type and a vertex that occur have a row, and `plan` lays those out for one `bmm`.
    """

    graph: Graph
    weight: Tensor
    has_type: Tensor | None = None
    plan: RelationPlan | None = None
    shard: Shard | None = None

    @staticmethod
    def along(graph: Graph, B: Tensor, edge_type: Tensor | None) -> "_Messages":
        types, channels, _ = B.shape
        if edge_type is not None and types > _FEW_TYPES and types * channels > _FEW_VALUES:
            shard = graph if isinstance(graph, Shard) else None
            plan = relation_plan(graph if shard is None else shard.local, edge_type, types)
            return _Messages(plan.out_of_slots, B.index_select(0, plan.block_relations).mT, None, plan, shard)
        has_type = None if edge_type is None else _one_hot(edge_type, types, graph.num_edges)
        return _Messages(graph, B.transpose(0, 1).flatten(1), has_type if types > 1 else None)

    def sent(self, h: Tensor) -> Tensor:
        if self.plan is None:
            return h
        h = h if self.shard is None else self.shard.with_halo(h)
        blocks = aggregate(self.plan.into_slots, h).unflatten(0, (len(self.weight), self.plan.block_size))
        return torch.bmm(blocks, self.weight).flatten(0, 1)

    def summed(self, v: Vertex, sent: Tensor) -> Tensor:
        rows = v.neighbors(sent)
        if self.has_type is not None:
            rows = torch.where(v.edges(self.has_type).unsqueeze(2), rows.unsqueeze(1), 0.0).flatten(1)
        return F.linear(v.sum(rows), self.weight) if self.plan is None else v.sum(rows)


def _one_hot(edge_type: Tensor, types: int, edges: int) -> Tensor:
    if edge_type.shape != (edges,):
        raise ValueError(f"edge_type has shape {tuple(edge_type.shape)} for {edges} edges")
    has_type = edge_type.unsqueeze(1) == torch.arange(types, device=edge_type.device)
    if has_type.count_nonzero() != edges:
        wrong = edge_type[~has_type.any(1)][0].item()
        raise ValueError(f"edge_type holds {wrong}, not an integer from 0 to {types - 1}")
    return has_type


@vertex_program
def _heard(v: Vertex, messages: _Messages, sent: Tensor) -> Tensor:
    return messages.summed(v, sent)


@vertex_program
def _step(
    v: Vertex, model: GGNN, messages: _Messages, sent: Tensor, h: Tensor, heard: Tensor | None
) -> Tensor:
    a = messages.summed(v, sent) + model.b
    if heard is not None:
        a = a + v.vertices(heard)
    h = v.vertices(h)
    z = (F.linear(a, model.W_z) + F.linear(h, model.U_z)).sigmoid()
    r = (F.linear(a, model.W_r) + F.linear(h, model.U_r)).sigmoid()
    candidate = (F.linear(a, model.W) + F.linear(r * h, model.U)).tanh()
    return (1 - z) * h + z * candidate
