import pytest
import torch

import fanin
from fanin.graph import Graph, edge_positions
from fanin.graph.shard import Shard
from fanin.graph.shard_part import cut
from tests.distributed.threads import on_ranks


@pytest.mark.parametrize("backend", ["llvm", "torch"])
@pytest.mark.parametrize("adds_loops", [True, False])
def test_a_shard_drops_the_attention_that_the_whole_graph_does(backend, adds_loops, monkeypatch):
    torch.manual_seed(0)
    graph, x = Graph(torch.randint(9, (2, 50)), 9), torch.randn(9, 3, dtype=torch.float64, requires_grad=True)
    conv = fanin.nn.GATConv(3, 2, heads=2, dropout=0.5, add_self_loops=adds_loops).double()
    parts = [*cut(graph, torch.arange(9) % 2, 3)]
    # The ranks are threads here, and share one generator.
    monkeypatch.setattr(torch, "randint", lambda *_, **__: torch.tensor(0x123456789ABCDEF))
    monkeypatch.setattr(edge_positions, "_POSITIONS_AT_ONCE", 16)

    def run(edges, rows):
        with fanin.use_backend(backend):
            out = conv(x[rows], edges)
            return out, torch.autograd.grad(out.square().sum(), x)[0]

    expected, gradient = run(graph, torch.arange(9))
    found = on_ranks(3, lambda group: run(Shard.from_part(p := parts[group.rank()], group), p.nodes))
    for part, (out, _) in zip(parts, found, strict=True):
        torch.testing.assert_close(out, expected[part.nodes])
    torch.testing.assert_close(sum(share for _, share in found), gradient)
