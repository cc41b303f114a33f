"""Results repeat bit for bit, however many threads share the work."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fanin
from fanin.native import jit, openmp, threads
from tests.backends import examples
from tests.reference import PlainVertex, derivatives, random_edges

EDGES = torch.cat(
    [random_edges(3000, 3000, 40_000), random_edges(3000, 1, 9000), random_edges(1, 3000, 9000)], 1
)


def results(function, graph, inputs):
    return examples.with_gradients(fanin.vertex_program(function)(graph, *inputs), inputs)


def assert_repeats(function, inputs, set_threads, monkeypatch):
    set_threads(1)
    expected = results(function, EDGES, inputs)
    teams, run_in_pool = [], threads._run_in_pool
    for count in (2, 3, 8):
        set_threads(count)
        torch.testing.assert_close(results(function, EDGES, inputs), expected, atol=0, rtol=0)
    monkeypatch.setattr(openmp, "region", lambda: None)
    monkeypatch.setattr(threads, "_run_in_pool", lambda *call: (teams.append(call[-1]), run_in_pool(*call)))
    torch.testing.assert_close(results(function, EDGES, inputs), expected, atol=0, rtol=0)
    assert max(teams) == 8


@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_any_number_of_threads(set_threads, monkeypatch, function):
    assert_repeats(function, examples.inputs(3000, EDGES.shape[1], (2, 5)), set_threads, monkeypatch)


def test_narrow_rows_of_a_large_graph(set_threads, monkeypatch, as_if_large):
    assert_repeats(
        examples.recurrent, examples.inputs(3000, EDGES.shape[1], (1, 3)), set_threads, monkeypatch
    )


@pytest.mark.skipif(jit.host().vector_bytes < 32, reason="torch multiplies the matrices here")
def test_generated_matrix_products(set_threads, monkeypatch):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((3000, 64), (64, 48))]
    assert_repeats(lambda v, x, w: v.mean(v.neighbors(x)) @ w, inputs, set_threads, monkeypatch)


def test_work_shared_among_threads_is_right(set_threads):
    set_threads(3)
    inputs = examples.inputs(3000, EDGES.shape[1], (2, 8), torch.float64)
    outputs = [fanin.vertex_program(examples.attention)(EDGES, *inputs)]
    outputs.append(examples.attention(PlainVertex(EDGES, 3000), *inputs))
    torch.testing.assert_close(*(derivatives(output, inputs, 1) for output in outputs))


def test_python_threads_compile_and_run_at_once(set_threads):
    set_threads(2)
    graph = fanin.Graph(EDGES)
    calls = [
        (function, graph, examples.inputs(3000, EDGES.shape[1], (1, 13)))
        for function in (examples.weighted_sum, examples.attention) * 6
    ]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda call: results(*call), calls))
    torch.testing.assert_close(found, [results(*call) for call in calls], atol=0, rtol=0)
