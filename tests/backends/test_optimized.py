"""Programs on optimised graphs, against gather and scatter in float64."""

import pytest
import torch

import fanin
from fanin.backends.llvm import block_kernel
from tests.backends import examples
from tests.communities import awkward_edges, near_cliques, with_hubs
from tests.reference import PlainVertex, derivatives

EDGES = awkward_edges()
FORMS = ["sums", "tree"]


def normalised(v, x, scale, bias):
    own = v.vertices(scale)
    return own * (v.sum(v.neighbors(scale) * v.neighbors(x)) + own * v.vertices(x)) + bias


def two_sums(v, x, scale, bias):
    return v.mean(v.neighbors(x * bias)) * v.sum(v.neighbors(scale)), v.sum(v.own(x) * v.neighbors(x).tanh())


def plain_sum(v, x):
    return v.sum(v.neighbors(x))


def random(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]


def assert_right(function, graph, inputs, device="cpu", order=1, tolerance=1e-10):
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    given = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
    expected = function(PlainVertex(graph.edge_index, graph.num_destinations), *exact)
    found = fanin.vertex_program(function)(graph.to(device), *given)
    for got, want in zip(derivatives(found, given, order), derivatives(expected, exact, order), strict=True):
        scale = float(want.detach().abs().max())
        torch.testing.assert_close(got.double().cpu(), want, atol=tolerance * scale, rtol=tolerance)


def optimized(edges, sizes, form):
    graph = fanin.Graph(edges, sizes).optimize(order="communities", compression=form, alpha=0)
    assert all(blocks.partial_sums > 2 for blocks in graph._layout.blocks)
    assert graph._layout.blocks[1].subtracts == (form == "tree")
    return graph


@pytest.mark.parametrize("form", FORMS)
def test_scaled_sum_with_two_derivatives(device, form):
    assert_right(normalised, optimized(EDGES, 70, form), random((70, 5), (70, 1), 5), device, order=2)


def test_several_sums_in_a_sweep(device):
    assert_right(two_sums, optimized(EDGES, 70, "sums"), random((70, 5), (70, 1), 5), device)


@pytest.mark.parametrize("form", FORMS)
def test_rectangle_with_hubs(device, form):
    assert_right(plain_sum, optimized(with_hubs(EDGES), (75, 68), form), random((75, 3)), device)


@pytest.mark.parametrize("function", [examples.attention, examples.statistics])
def test_other_programs_visit_the_rows_in_order(device, function):
    graph = optimized(EDGES, 70, "sums")
    assert_right(function, graph, examples.inputs(70, graph.num_edges, (2, 16), torch.float64), device)


@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_an_order_changes_no_bit_of_a_row(function):
    graph = fanin.Graph(with_hubs(EDGES), 70)
    inputs, program = examples.inputs(70, graph.num_edges, (2, 16)), fanin.vertex_program(function)
    plain, ordered = (
        examples.with_gradients(program(own, *inputs), inputs[:2])
        for own in (graph, graph.optimize(order="communities", compression="none"))
    )
    assert all(map(torch.equal, plain, ordered))


@pytest.mark.parametrize("width", [1, 100, 500])
@pytest.mark.parametrize("in_panels", [False, True])
def test_any_width(monkeypatch, width, in_panels):
    if in_panels:
        monkeypatch.setattr(block_kernel, "_CACHED_BYTES", 0)
    inputs = random((70, width), (70, 1), width, dtype=torch.float32)
    assert_right(normalised, optimized(with_hubs(EDGES), 70, "sums"), inputs, tolerance=1e-3)


def test_streamed_output_of_many_blocks():
    graph = optimized(near_cliques(300, 12), 3600, "sums")
    (x,) = random((3600, 600), dtype=torch.float32)
    matrix = torch.sparse_coo_tensor(
        graph.edge_index.flip(0), torch.ones(graph.num_edges), check_invariants=True
    )
    torch.testing.assert_close(fanin.aggregate(graph, x), matrix @ x)


def test_half_precision_is_rounded_once(device):
    (x,) = random((70, 20), dtype=torch.bfloat16)
    x = (x * 16).round()  # so that float32 sums are exact in any order
    found = fanin.aggregate(optimized(EDGES, 70, "sums").to(device), x.to(device))
    assert torch.equal(found.cpu(), plain_sum(PlainVertex(EDGES, 70), x.double()).bfloat16())


@pytest.mark.parametrize("form", FORMS)
def test_any_number_of_threads_gives_the_same_bits(form):
    graph, before, found = optimized(near_cliques(60, 40), 2400, form), torch.get_num_threads(), []
    assert graph._layout.blocks[1].count > 4
    inputs = [x.requires_grad_() for x in random((2400, 40), (2400, 1), 40, dtype=torch.float32)]
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            found.append(examples.with_gradients(fanin.vertex_program(normalised)(graph, *inputs), inputs))
    finally:
        torch.set_num_threads(before)
    assert all(all(map(torch.equal, found[0], other)) for other in found[1:])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("outlier", [1e6, 1e30, torch.inf, torch.nan])
def test_an_outlier_reaches_its_neighbours_alone(device, form, outlier):
    (x,) = random((70, 3), dtype=torch.float32)
    x[::23] = outlier
    found = fanin.aggregate(optimized(EDGES, 70, form).to(device), x.to(device)).cpu().double()
    plain = PlainVertex(EDGES, 70)
    exact, magnitude = plain_sum(plain, x.double()), plain_sum(plain, x.double().abs())
    is_finite = exact.isfinite()
    assert 0 < (magnitude < 1e3).sum() < magnitude.numel()
    torch.testing.assert_close(found[~is_finite], exact[~is_finite], equal_nan=True)
    assert ((found - exact).abs() <= plain.degree[:, None] * 2.0**-24 * magnitude)[is_finite].all()


def test_shared_sums_meet_the_bound_on_any_scale(device):
    x, exponents = random((70, 40), (70, 40), dtype=torch.float32)
    x = x.relu() * (exponents * 10).exp()
    found = fanin.aggregate(optimized(EDGES, 70, "sums").to(device), x.to(device)).cpu().double()
    plain = PlainVertex(EDGES, 70)
    exact = plain_sum(plain, x.double())
    assert ((found - exact).abs() <= plain.degree[:, None] * 2.0**-24 * exact).all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("side", [0, 1])
def test_the_compressed_form_is_what_runs(backend, device, form, side):
    graph = optimized(EDGES, 70, form)
    graph._layout.blocks[side].sources.clamp_(-1, 0)
    x, seed = (tensor.to(device).requires_grad_() for tensor in random((70, 2), (70, 2)))
    outputs = [fanin.aggregate(own.to(device), x) for own in (graph, fanin.Graph(EDGES, 70))]
    gradients = [torch.autograd.grad(out, x, seed)[0] for out in outputs]
    is_spoilt = [not torch.allclose(*pair) for pair in (gradients, outputs)]
    assert is_spoilt == [backend != "torch" and side == i for i in (0, 1)]


def test_a_tree_is_not_used_where_a_message_could_overflow():
    (x,) = random((70, 3), dtype=torch.float32)
    x[5] = 100

    def exponential(v, x):
        return v.sum(v.neighbors(x).exp())

    found = fanin.vertex_program(exponential)(optimized(EDGES, 70, "tree"), x)
    torch.testing.assert_close(found, exponential(PlainVertex(EDGES, 70), x))
