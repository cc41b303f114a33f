"""Whole programs against gather and scatter in float64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import fanin
from tests.backends import examples
from tests.backends.programs import KINDS, random_case
from tests.reference import PlainVertex, random_edges


@pytest.mark.parametrize("kind", KINDS)
def test_random_programs(check, kind):
    # Among a hub's thousands of messages, float32 would pick another maximum now and then.
    dtypes = [torch.float64] if kind == "hub" else [torch.float64, torch.float32]

    @settings(max_examples=KINDS[kind], suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True), st.sampled_from(dtypes))
    def run(random, dtype):
        case = random_case(random, [kind])
        note(f"{case.sizes} {case.shapes}\n{case.source}")
        tolerance = 1e-8 if dtype == torch.float64 else 1e-3
        check(case.function(), case.edge_index, case.sizes, *case.inputs(), dtype=dtype, tolerance=tolerance)

    run()


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (4, 100), (2, 1501)], ids=str)
@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_any_width(check, function, shape):
    inputs = examples.inputs(6, 20, shape)
    check(function, random_edges(5, 5, 20), 6, *inputs, order=1, dtype=torch.float32, tolerance=1e-4)


@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_a_hub_in_float32(check, function):
    edges = torch.cat([random_edges(1, 1, 8300), random_edges(6, 6, 30)], 1)
    check(function, edges, 6, *examples.inputs(6, 8330, (2, 5)), order=1, dtype=torch.float32, tolerance=1e-3)


def test_rows_too_wide_for_a_kernel(check):
    check(examples.weighted_sum, random_edges(3, 3, 5), 3, *examples.inputs(3, 5, (1, 70_000)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_half_precision_is_rounded_once(device, function, dtype):
    edges, inputs = random_edges(8, 8, 300), examples.inputs(8, 300, (2, 19), dtype)
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    out = fanin.vertex_program(function)(edges.to(device), *(tensor.to(device) for tensor in inputs)).cpu()
    expected = function(PlainVertex(edges, 8), *exact)
    seed = out.detach()
    found = [out, *torch.autograd.grad(out, inputs, seed, materialize_grads=True)]
    wanted = [expected, *torch.autograd.grad(expected, exact, seed.double(), materialize_grads=True)]
    for got, want in zip(found, wanted, strict=True):
        assert got.dtype == dtype
        torch.testing.assert_close(got.double(), want, rtol=torch.finfo(dtype).eps, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize(
    "message",
    [
        lambda a, b, w: (a * b * w[0] + a).tanh() * b,
        lambda a, b, w: F.normalize(a * b + 1, dim=-1) * (a * b).sum(-1, keepdim=True),
        lambda a, b, w: F.linear(torch.cat([b, a - b], -1), w.repeat(1, 2), w[0]),
        lambda a, b, w: F.linear(F.linear(a - b, w).relu() * b, w),
        lambda a, b, w: F.layer_norm(a * 0.3 + b, w.shape[1:], w[0]).softmax(-1),
    ],
)
def test_the_gradient_of_a_maximum_finds_every_winning_message_again(device, message, width, dtype):
    torch.manual_seed(0)
    edges = random_edges(30, 30, 200).to(device)
    x, w = (torch.randn(rows, width).to(device, dtype).requires_grad_() for rows in (30, width))
    probe = x.new_zeros(200, width, requires_grad=True)
    program = fanin.vertex_program(lambda v: v.max(message(v.neighbors(x), v.own(x), w) + probe))
    shares, _, _ = torch.autograd.grad(program(edges).sum(), [probe, x, w], allow_unused=True)
    totals = x.new_zeros(30, width, dtype=torch.float32).index_add_(0, edges[1], shares.float())
    torch.testing.assert_close(totals, torch.ones_like(totals), atol=0.01, rtol=0)


def test_products_on_edges_span_several_tiles(check):
    def function(v, x, first, second):
        return v.max(F.linear(F.linear(v.neighbors(x) - v.own(x), first).tanh(), second))

    torch.manual_seed(0)
    weights = torch.randn(200, 4), torch.randn(20, 200) / 14
    check(function, random_edges(50, 50, 3000), 50, torch.randn(50, 4), *weights)


def test_a_step_function_after_products_has_zero_derivatives(check):
    def function(v, x, first, second):
        return F.linear(F.linear(v.mean(v.neighbors(x) * v.own(x)), first), second).floor()

    torch.manual_seed(0)
    check(function, random_edges(4, 4, 9), 4, torch.randn(4, 3), torch.randn(2, 3), torch.randn(5, 2))


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_no_vector_is_stored_for_an_edge(device, function):
    edges, (heads, width) = 20_000, (2, 64)
    graph = fanin.Graph(random_edges(100, 100, edges).to(device))
    inputs = [tensor.to(device) for tensor in examples.inputs(100, edges, (heads, width))]
    with LargestTensor() as largest:
        examples.with_gradients(fanin.vertex_program(function)(graph, *inputs), inputs)
    assert 100 * heads * width * 4 <= largest.size < edges * heads * width * 4 / 4
