import numpy as np
import pytest
import torch

import fanin
from tests.reference import PlainVertex, assert_same_as_plain, random_edges

EDGES = random_edges(5, 3, 8)
GRAPH = fanin.Graph(EDGES, (5, 3))


def run(function, graph=GRAPH):
    return fanin.vertex_program(function)(graph)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            lambda v: v.neighbors(torch.ones(4)),
            ValueError,
            "v.neighbors has 4 rows, but the graph has 5 source",
        ),
        (lambda v: v.own(torch.ones(5, 2)), ValueError, "v.own has 5 rows, but the graph has 3 destination"),
        (lambda v: v.edges(torch.ones(9)), ValueError, "v.edges has 9 rows, but the graph has 8 edges"),
        (lambda v: v.vertices(torch.ones(5)), ValueError, "v.vertices has 5 rows"),
        (lambda v: v.sum(torch.ones(5)), ValueError, "to reduce has 5 rows, but the graph has 8 edges"),
        (lambda v: v.neighbors(v.sum(torch.ones(8))), ValueError, "has 3 rows, but the graph has 5 source"),
        (lambda v: v.neighbors(torch.tensor(1.0)), ValueError, "must have rows"),
        (lambda v: v.neighbors(np.ones(5)), TypeError, "dense tensor, not ndarray"),
        (lambda v: v.neighbors(None), TypeError, "dense tensor, not NoneType"),
        (lambda v: v.neighbors(torch.eye(5).to_sparse()), TypeError, "sparse_coo"),
        (
            lambda v: v.neighbors(torch.ones(5, device="meta")),
            ValueError,
            "on device meta, but the graph is on cpu",
        ),
        (lambda v: v.neighbors(torch.ones(5, 2)) * torch.ones(2, device="meta"), RuntimeError, "meta"),
        (lambda v: v.sum(v.sum(torch.ones(8))), ValueError, "did you mean v.neighbors or v.own"),
        (lambda v: v.own(v.own(torch.ones(3))), ValueError, "reduce it first"),
        (lambda v: v.own(torch.ones(3)) + v.sum(torch.ones(8)), RuntimeError, r"\(8\) must match .* \(3\)"),
        (
            lambda v: v.reduce("median", torch.ones(8)),
            ValueError,
            "unknown reduction 'median'; choose from sum",
        ),
        (lambda v: v.mean(torch.ones(8).long()), TypeError, "mean of dtype torch.int64"),
        (lambda v: v.sum(torch.ones(8).cfloat()), TypeError, "complex64"),
        (lambda v: v.sum(torch.ones(8).to(torch.float8_e5m2)), TypeError, "float8"),
        (lambda v: v.softmax(torch.ones(8).long()), TypeError, "floating-point dtype, not torch.int64"),
    ],
)
def test_bad_input_is_named(function, error, message):
    with pytest.raises(error, match=message):
        run(function)


@pytest.mark.parametrize("how", ["neighbors", "own"])
def test_too_few_rows_for_a_plain_edge_index(how):
    with pytest.raises(IndexError, match=r"edge \d+ has (source|destination) \d, out of range for 2"):
        run(lambda v: v.sum(getattr(v, how)(torch.ones(2))), EDGES)


def test_integers_keep_all_their_digits():
    x = torch.arange(5) + 2**55
    found = run(lambda v: [v.reduce(name, v.neighbors(x)) for name in ("sum", "max", "min")])
    groups = [x[EDGES[0, EDGES[1] == vertex]].tolist() for vertex in range(3)]
    assert [result.tolist() for result in found] == [list(map(f, groups)) for f in (sum, max, min)]


def test_truth_values_are_counted():
    x = torch.arange(5.0)
    found = run(lambda v: (v.sum(v.neighbors(x) > 1), v.max(v.neighbors(x > 1))))
    counts = PlainVertex(EDGES, 3).sum((x[EDGES[0]] > 1).long())
    torch.testing.assert_close(found, (counts, counts > 0))


def test_degree_is_a_copy():
    run(lambda v: v.degree.zero_())
    assert torch.equal(run(lambda v: v.degree), EDGES[1].bincount(minlength=3))


@pytest.mark.parametrize("sizes", [(5, 3), (5, 5), (5, 8), (8, 8)])
def test_work_on_vertices_and_sources_joins_the_program(sizes):
    def function(v, x, y):
        h = v.sources(x).sin()
        return v.sum(v.neighbors(h)) * v.vertices(y).cos(), h, v.vertices(y)

    assert_same_as_plain(function, EDGES, sizes, torch.randn(sizes[0], 2), torch.randn(sizes[1], 2))


def test_parameters_and_buffers_are_ordinary_tensors():
    x = torch.nn.Parameter(torch.ones(5))
    run(lambda v: v.sum(v.neighbors(x) * v.own(torch.nn.Buffer(torch.ones(3))))).sum().backward()
    assert torch.equal(x.grad, GRAPH.out_degree.float())
