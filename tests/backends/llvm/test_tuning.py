"""The loops over edges that large graphs get: padded turns, several chains, panels and stored messages."""

import random

import pytest
import torch

import fanin
from fanin.backends.llvm import tuning
from fanin.backends.llvm.launch import SweepLaunch
from tests.backends import examples
from tests.backends.llvm.variants import variants_run
from tests.backends.programs import random_case
from tests.reference import PlainVertex, assert_same_as_plain, derivatives, random_edges

pytestmark = pytest.mark.usefixtures("as_if_large")


def every_degree(most):
    destinations = torch.arange(most + 1).repeat_interleave(torch.arange(most + 1))
    return torch.stack([random_edges(most + 1, 1, len(destinations))[0], destinations])


def assert_right(function, edges, inputs):
    """Returns the variants that ran."""
    graph = fanin.Graph(edges, len(inputs[0]))
    outputs = (
        fanin.vertex_program(function)(graph, *inputs),
        function(PlainVertex(edges, len(inputs[0])), *inputs),
    )
    torch.testing.assert_close(*(derivatives(output, inputs, 1) for output in outputs))
    return variants_run(graph)


@pytest.mark.parametrize(("most", "turn"), [(9, 4), (26, 8)])
@pytest.mark.parametrize("function", [examples.weighted_sum, examples.attention, examples.statistics])
def test_rows_of_every_length(function, most, turn):
    edges = every_degree(most)
    inputs = examples.inputs(most + 1, edges.shape[1], (1, 2), torch.float64)
    assert turn in {variant.turn for variant in assert_right(function, edges, inputs)}


@pytest.mark.parametrize("reduce", ["sum", "max", "min"])
@pytest.mark.parametrize("width", [1, 3])
def test_infinities_and_nans_reach_their_own_rows_alone(reduce, width):
    edges, x = every_degree(9), torch.arange(10.0 * width).view(10, width)
    x[1], x[4], x[7] = torch.inf, torch.nan, -torch.inf
    expected = getattr(PlainVertex(edges, 10), reduce)(x[edges[0]])
    torch.testing.assert_close(fanin.aggregate(fanin.Graph(edges, 10), x, reduce), expected, equal_nan=True)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(seed):
    case = random_case(random.Random(seed), most_steps=4)
    assert_same_as_plain(case.function(), case.edge_index, case.sizes, *case.inputs(), order=1)


def scaled_sum(v, x, scale, bias):
    return v.sum(v.neighbors(x) * v.neighbors(scale)[:, None, None]) + v.vertices(x) * bias


@pytest.mark.parametrize("shape", [(1, 64), (2, 35)], ids=str)
def test_panels(monkeypatch, set_threads, shape):
    monkeypatch.setattr(tuning, "PANEL_BYTES", 20 * 128)
    edges, inputs = (
        random_edges(20, 20, 20 * tuning.PANELED_DEGREE),
        examples.inputs(20, 20, shape, torch.float64),
    )
    for threads in (1, 3):
        set_threads(threads)
        assert any(variant.packed for variant in assert_right(scaled_sum, edges, inputs))


@pytest.mark.parametrize("shape", [(1, 1), (2, 5)], ids=str)
def test_messages_are_stored_first_on_a_dense_graph(monkeypatch, shape):
    launched, call = [], SweepLaunch.__call__
    monkeypatch.setattr(
        SweepLaunch, "__call__", lambda self, *args: (launched.append(self.sweep), call(self, *args))
    )
    edges, inputs = (
        random_edges(20, 20, 20 * tuning.STAGED_DEGREE),
        examples.inputs(20, 20, shape, torch.float64),
    )
    assert_right(scaled_sum, edges, inputs)
    assert launched[1].far_reads == launched[0].targets


@pytest.mark.parametrize("width", [3, 47])
def test_stored_messages_keep_the_digits_of_half_precision(width):
    edges, x = (
        random_edges(20, 20, 20 * tuning.STAGED_DEGREE),
        examples.inputs(20, 0, (width,), torch.bfloat16)[0],
    )
    assert fanin.aggregate(edges, x.detach(), "max").equal(
        PlainVertex(edges, 20).max(x.double()[edges[0]]).bfloat16()
    )
