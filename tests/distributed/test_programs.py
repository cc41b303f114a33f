"""Any vertex program on shards, against gather and scatter in one process, to the second derivative."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, note, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import fanin
from fanin.graph.exchange import shared_sum
from tests.backends.programs import NARROW, case_on
from tests.communities import awkward_edges
from tests.distributed.threads import on_shards
from tests.reference import PlainVertex, random_edges


def derivatives(outputs, inputs, order=2):
    current = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    found = list(current)
    for level in range(order):
        loss = sum((t + 0.25 * t * t).sum() for t in current)
        if not loss.requires_grad:
            break
        current = torch.autograd.grad(loss, inputs, create_graph=level + 1 < order, materialize_grads=True)
        found += current
    return found


def check(function, edge_index, nodes, inputs, ranks=3, prepare=lambda shard: shard, order=2):
    """An input's number of rows says whether it is on the vertices, on the edges or shared."""
    leaves = [x.clone().requires_grad_() for x in inputs]
    outputs = function(PlainVertex(edge_index, nodes), *leaves)
    outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    expected = derivatives(outputs, leaves, order)
    program = fanin.vertex_program(function)

    def on_rank(shard, group):
        # Each rank holds a share of each input, so that its gradients are those of the global loss.
        leaves = [x.clone().requires_grad_() for x in inputs]
        rows = {(nodes,): shard.nodes, edge_index.shape[1:]: shard.edges}
        whole = [shared_sum(x, group) / ranks for x in leaves]
        got = program(prepare(shard), *(x[rows.get(x.shape[:1], ...)] for x in whole))
        got = list(got) if isinstance(got, tuple | list) else [got]
        found = [x.detach() for x in got]
        for level in range(order):
            loss = sum((t + 0.25 * t * t).sum() for t in got) / (ranks if level else 1)
            if not loss.requires_grad:
                break
            shares = torch.autograd.grad(loss, leaves, create_graph=level + 1 < order, materialize_grads=True)
            got = [share * ranks for share in shares]
            found += got
        own = [x[rows[x.shape[:1]]] for x in outputs]
        return found, own + expected[len(own) :]

    owners = torch.randint(ranks, (nodes,), generator=torch.Generator().manual_seed(0))
    for found, wanted in on_shards(fanin.Graph(edge_index, nodes), owners, ranks, on_rank):
        assert_close(found, wanted, rtol=1e-7, atol=1e-7)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape)))


@settings(max_examples=12)
@given(st.randoms(use_true_random=True), st.sampled_from(["llvm", "llvm", "torch"]))
def test_random_programs(random, backend):
    case = case_on(random, random_edges(22, 22, 61, random.randint(0, 99)), (23, 23), random.choice(NARROW))
    note(f"{case.shapes}\n{case.source}")
    with fanin.use_backend(backend):
        check(case.function(), case.edge_index, 23, case.inputs())


def two_hops(v, x, w):
    first = v.mean(v.neighbors(x)).tanh()
    return v.max(v.neighbors(first @ w) * v.own(first @ w)) + v.sum(
        v.neighbors(v.degree).unsqueeze(1).double() / 2
    )


def attention(v, x, w):
    keys = v.sources(x) @ w
    return v.sum(v.softmax((v.own(keys) * v.neighbors(keys)).sum(-1, keepdim=True) / 8) * v.neighbors(x))


def edge_network(v, x, w):
    return v.mean(F.silu(v.neighbors(x) @ w + v.own(x) @ w) @ (w.T @ w / 64))


def unknown_function(v, x, w):
    return v.sum(v.neighbors(x).cumsum(1) @ w)


def plain_sum(v, x, w):
    return (v.sum(v.neighbors(x)) + 2 * v.vertices(x)) @ w


@pytest.mark.parametrize("function", [two_hops, attention, edge_network, unknown_function, plain_sum])
@pytest.mark.parametrize("outputs", [2, 40])
def test_a_hub_that_spans_the_ranks(function, outputs):
    edge_index = random_edges(50, 50, 60_000)
    edge_index[0, :20_000], edge_index[1, 20_000:50_000] = 3, 7
    inputs = [normal(50, 5) / 100, normal(5, outputs)]
    with fanin.use_backend("llvm"):
        check(function, edge_index, 50, inputs, ranks=2, order=1)


@pytest.mark.parametrize("function", [plain_sum, attention])
@pytest.mark.parametrize("compression", ["none", "sums", "tree"])
def test_optimised_shards(function, compression):
    edge_index, nodes = awkward_edges(), 70

    def optimised(shard):
        shard = shard.optimize(order="communities", compression=compression)
        assert f"order=communities, compression={compression}" in repr(shard)
        return shard

    inputs = [normal(nodes, 5) / 10, normal(5, 3)]
    check(function, edge_index, nodes, inputs, 2, optimised, order=1)
