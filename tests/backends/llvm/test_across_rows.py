"""Narrow work on vertices, with a row in each lane."""

import pytest
import torch

import fanin
from fanin.backends.llvm import tuning
from fanin.backends.plans import plan_of
from fanin.program.plan import Sweep
from tests.backends import examples
from tests.backends.llvm.variants import variants_run
from tests.distributed.threads import on_shards
from tests.reference import PlainVertex, assert_same_as_plain, random_edges

pytestmark = pytest.mark.usefixtures("as_if_large")
EDGES = random_edges(37, 35, 90)


def every_kind_of_node(v, x, e, a):
    own, total = v.vertices(x), v.sum(v.neighbors(x))
    joined = torch.cat([own.transpose(1, 2).flatten(1), v.mean(v.neighbors(x))[:, 0, 1:]], 1).tanh()
    rounded = (own * 0.3).bfloat16().to(own.dtype).exp()
    return total, joined.sum(1), (rounded * a.sum()).amax(1), own.softmax(2) > 0.3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_no_bit_of_a_row_changes(monkeypatch, dtype):
    inputs, program = examples.inputs(37, 90, (2, 3), dtype), fanin.vertex_program(every_kind_of_node)
    inputs[0].data[3, 0], inputs[0].data[5, 1, 2] = -0.0, torch.nan
    with torch.no_grad():
        across = program(graph := fanin.Graph(EDGES, 37), *inputs)
        assert any(variant.across_rows for variant in variants_run(graph))
        monkeypatch.setattr(tuning, "MANY_ROWS", 38)
        torch.testing.assert_close(across, program(graph, *inputs), atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize(("rows", "width"), [(16, 1), (37, 1), (37, 3)])
def test_small_products_join_the_kernels(rows, width):
    edges, inputs = random_edges(rows, rows, 90), examples.inputs(rows, 90, (1, width))
    (run,) = assert_same_as_plain(examples.recurrent, edges, rows, *inputs, order=1 + (width == 1))
    assert [type(step) for step in plan_of(run.program).steps] == [Sweep]


def test_rows_with_gaps_and_a_gradient_without_memory():
    wide, e, a = examples.inputs(37, 90, (1, 5), torch.float64)
    x, a = wide[:, :, 1:4], a[:, :3]
    outputs = (
        fanin.vertex_program(examples.recurrent)(EDGES, x, e, a),
        examples.recurrent(PlainVertex(EDGES, 37), x, e, a),
    )
    torch.testing.assert_close(*([out, *torch.autograd.grad(out.sum(), [x, e, a])] for out in outputs))


def largest_product(v, x, weight):
    return v.max(v.neighbors((v.sources(x) @ weight).tanh()))


def assert_right_on_shards(function, *inputs):
    """The first input is on the vertices, and the others are shared."""
    expected = torch.autograd.grad(function(PlainVertex(EDGES, 37), *inputs).sum(), inputs)

    def on_rank(shard, group):
        out = fanin.vertex_program(function)(shard, inputs[0][shard.nodes], *inputs[1:])
        return torch.autograd.grad(out.sum(), inputs)

    shares = on_shards(fanin.Graph(EDGES, 37), torch.arange(37) % 2, 2, on_rank)
    torch.testing.assert_close(tuple(map(sum, zip(*shares, strict=True))), expected)


def test_a_maximum_finds_its_edges_on_shards():
    """The wider result is not sent: each rank makes it again, the halo's one row at a time."""
    torch.manual_seed(0)
    assert_right_on_shards(
        largest_product, *(torch.randn(size, requires_grad=True) for size in ((37, 3), (3, 5)))
    )


def test_own_terms_on_shards():
    def function(v, x, a):
        return (v.sum(v.neighbors(x)) + (v.vertices(x) * a).tanh()).sigmoid()

    x, _, a = examples.inputs(37, 0, (2,))
    assert_right_on_shards(function, x, a)
