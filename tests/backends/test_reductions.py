"""Exact values where other libraries have gone wrong."""

import math

import pytest
import torch

import fanin
from tests.reference import random_edges

REDUCTIONS = ["sum", "mean", "max", "min", "var", "std"]
INF = math.inf


@pytest.fixture
def star(device):
    """Reduces values at one vertex, beside a vertex without edges. Gives the results and the gradient."""

    def reduce(name, values, dtype=torch.float32):
        x = torch.tensor(values, dtype=dtype, device=device, requires_grad=True)
        sources = torch.arange(len(x), device=device)
        out = fanin.aggregate(fanin.Graph(torch.stack([sources, sources * 0]), (len(x), 2)), x, name)
        assert out.dtype == dtype
        out.sum().backward()
        return out.tolist(), x.grad.tolist()

    return reduce


@pytest.mark.parametrize(
    ("name", "values", "result", "gradient"),
    [
        ("max", [-3, -1], -1, [0, 1]),
        ("min", [3, 1], 1, [0, 1]),
        ("max", [2, 2, 1], 2, [0.5, 0.5, 0]),
        ("max", [0, -1], 0, [1, 0]),
        ("max", [-INF, -INF], -INF, [0.5, 0.5]),
        ("min", [INF, 1], 1, [0, 1]),
        ("std", [5, 5], 0, [0, 0]),
        ("std", [0.1] * 7, 0, [0] * 7),
        ("std", [0.7] * 3001, 0, [0] * 3001),
        ("std", [10000, 10001], 0.5, [-0.5, 0.5]),
        ("var", [1, 5], 4, [-2, 2]),
        ("sum", [INF, 1], INF, [1, 1]),
    ],
)
def test_values_and_gradients(star, name, values, result, gradient):
    assert star(name, values) == ([result, 0], gradient)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("values", [[math.nan, 1, 2], [1, 2, math.nan]])
def test_nan_is_not_hidden(star, name, values):
    (result, alone), _ = star(name, values)
    assert math.isnan(result)
    assert alone == 0


def test_half_precision_accumulates_in_float32(star):
    assert star("sum", [1] * 5000, torch.float16)[0] == [5000, 0]
    assert star("mean", [100] * 1000, torch.float16)[0] == [100, 0]
    assert star("sum", [1] * 1024, torch.bfloat16)[0] == [1024, 0]


def test_tied_maxima_share_the_gradient_across_the_pieces_of_a_hub(star):
    assert star("max", [1] + [0] * 9000 + [1]) == ([1, 0], [0.5] + [0] * 9000 + [0.5])


def test_softmax_of_extreme_scores(device):
    edges = torch.tensor([[0] * 8, [0, 0, 1, 1, 2, 2, 3, 3]], device=device)
    scores = torch.tensor([1000, 1001, -1000, -999, -INF, 0, -INF, -INF], device=device, requires_grad=True)
    weights = fanin.vertex_program(lambda v: v.softmax(scores))(edges)
    assert weights.tolist() == pytest.approx([0.2689, 0.7311] * 2 + [0, 1, 0, 0], abs=5e-5)
    weights[::2].sum().backward()
    assert scores.grad.tolist() == pytest.approx([0.1966, -0.1966] * 2 + [0] * 4, abs=5e-5)


def test_duplicate_edges_count_each_time(device):
    edges, x = torch.tensor([[0, 0, 1], [2, 2, 2]], device=device), torch.tensor([1.0, 4, 0], device=device)
    assert fanin.aggregate(edges, x, "mean").tolist() == [0, 0, 2]


def test_a_vertex_that_no_edge_reads_gets_a_zero_gradient(device):
    x = torch.tensor([0.0, 1], device=device, requires_grad=True)
    program = fanin.vertex_program(lambda v: v.sum(v.neighbors(x).sqrt()))
    program(torch.tensor([[1], [0]], device=device)).sum().backward()
    assert x.grad.tolist() == [0, 0.5]


@pytest.mark.parametrize(
    "function",
    [
        lambda v, x, w: v.sum(v.neighbors(x).log() * v.own(x).sqrt() * w[0]),
        lambda v, x, w: v.max(torch.cat([v.own(x), v.neighbors(x) - v.own(x)], -1) @ w.repeat(2, 1)),
        lambda v, x, w: v.mean((v.neighbors(x) @ w).relu()),
        lambda v, x, w: v.sum(v.neighbors(x)) @ w[:, :1],
        lambda v, x, w: v.var(v.own(x * 1) / w[0] + v.neighbors(x)),
        lambda v, x, w: v.sum(v.softmax(v.own(x) + v.neighbors(x)) * v.own(x) * w[0]),
    ],
)
@pytest.mark.parametrize("poison", [math.nan, INF])
def test_a_vertex_without_edges_leaks_nothing(check, function, poison):
    torch.manual_seed(0)
    x = torch.rand(5, 40) + 0.5
    x[4] = poison
    check(function, random_edges(4, 4, 12), 5, x, torch.rand(40, 40) + 0.5)


def test_second_derivatives(device):
    edges = torch.tensor([[0, 1], [0, 0]], device=device)
    x = torch.tensor([1.0, 2], device=device, requires_grad=True)

    def loss(x):
        return fanin.aggregate(edges, x)[0] ** 2

    assert torch.autograd.grad(loss(x), x)[0].tolist() == [6, 6]
    assert torch.autograd.functional.hessian(loss, x).tolist() == [[2, 2], [2, 2]]


def test_third_derivatives(check):
    def function(v, x):
        return v.sum(v.softmax(v.own(x) * v.neighbors(x)) * v.neighbors(x))

    check(function, random_edges(4, 4, 9), 4, torch.linspace(-1, 1, 8).view(4, 2), order=3)


def test_int32_indices_whose_product_overflows(device):
    edges = torch.tensor([[0, 65536], [1, 1]], dtype=torch.int32, device=device)
    x = torch.arange(131072.0, device=device) + 1
    assert fanin.aggregate(edges, x)[:3].tolist() == [0, 65538, 0]


@pytest.mark.parametrize(
    "view",
    [
        lambda wide: wide[:, 3],
        lambda wide: wide[:, 1:4],
        lambda wide: wide[:, ::2],
        lambda wide: wide.T,
        lambda wide: wide[:1].expand(6, -1),
        lambda wide: wide[:, :1].expand(-1, 5),
        lambda wide: wide.view(6, 2, 3).mT,
        lambda wide: torch.complex(wide, wide).conj().imag,
    ],
)
def test_strides_change_nothing(device, view):
    edges = random_edges(6, 6, 15).to(device)
    wide = torch.arange(36.0, device=device).view(6, 6).requires_grad_()
    x = view(wide)
    results = []
    for given in (x, x.resolve_neg().contiguous()):
        out = fanin.aggregate(edges, given, "max")
        results.append((out, *torch.autograd.grad(out.sum(), x)))
    results.append((out, *torch.autograd.grad(fanin.aggregate(edges, x, "max"), x, torch.ones_like(out))))
    torch.testing.assert_close(results[0], results[1], atol=0, rtol=0)
    torch.testing.assert_close(results[0], results[2], atol=0, rtol=0)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(
    ("sizes", "width"), [((3, 3), 2), ((0, 0), 2), ((0, 3), 2), ((3, 0), 2), ((3, 3), 0)]
)
def test_nothing_to_reduce(device, name, sizes, width):
    graph = fanin.Graph(torch.empty(2, 0, dtype=torch.int64, device=device), sizes)
    x = torch.ones(sizes[0], width, device=device, requires_grad=True)
    out = fanin.aggregate(graph, x, name)
    out.sum().backward()
    assert torch.equal(out, x.new_zeros(sizes[1], width))
    assert torch.equal(x.grad, torch.zeros_like(x))


def test_a_tensor_swapped_before_backward_is_an_error(device):
    x = torch.ones(6, 4, device=device, requires_grad=True)
    out = fanin.aggregate(random_edges(6, 6, 15).to(device), x, "max")
    x.data = x.new_ones(2, 4)
    with pytest.raises(RuntimeError, match=r"shape \(6, 4\).* shape \(2, 4\)"):
        out.sum().backward()
