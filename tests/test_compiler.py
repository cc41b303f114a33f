import functools
import inspect
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import fanin
from fanin.native import jit
from tests.reference import PlainVertex, random_edges

EDGES = random_edges(6, 6, 14)
PLAIN = PlainVertex(EDGES, 6)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@fanin.vertex_program
def neighbor_sum(v, x, scale=1.0):
    """Adds up."""
    return v.sum(v.neighbors(x) * scale)


def test_a_program_keeps_its_name_and_docstring_and_pickles():
    assert (neighbor_sum.__name__, neighbor_sum.__doc__) == ("neighbor_sum", "Adds up.")
    assert "scale" in inspect.signature(neighbor_sum).parameters
    assert pickle.loads(pickle.dumps(neighbor_sum)) is neighbor_sum


def test_a_program_needs_no_source_file():
    namespace = {"fanin": fanin}
    exec("@fanin.vertex_program\ndef f(v, x): return v.max(v.neighbors(x))", namespace)
    assert namespace["f"](torch.tensor([[0, 1], [1, 1]]), torch.tensor([-3.0, -1.0])).tolist() == [0, -1]


def test_any_callable_can_be_a_program():
    program = fanin.vertex_program(functools.partial(neighbor_sum.__wrapped__, scale=2))
    assert torch.equal(program(EDGES, x=torch.ones(6)), 2 * PLAIN.degree.float())


def test_results_may_be_nested_and_hold_anything():
    def function(v, x):
        m = v.neighbors(x)
        return {"sum": v.sum(m), "more": (m, [v.max(m), x]), "degree": v.degree, "none": None, "number": 3}

    x = torch.randn(6, 2)
    torch.testing.assert_close(fanin.vertex_program(function)(EDGES, x), function(PLAIN, x))


def test_modules_and_closures_get_gradients():
    mlp = nn.Sequential(nn.Linear(8, 40), nn.LayerNorm(40), nn.PReLU(), nn.Linear(40, 3)).double()
    scale, x = nn.Parameter(torch.tensor(0.5).double()), torch.randn(6, 4).double()

    def function(v):
        return v.max(mlp(torch.cat([v.own(x), v.neighbors(x) - v.own(x)], -1)) * scale)

    outputs = fanin.vertex_program(function)(EDGES), function(PLAIN)
    torch.testing.assert_close(
        *[torch.autograd.grad(o.square().sum(), [scale, *mlp.parameters()]) for o in outputs]
    )


def test_python_state_is_read_at_every_call():
    layer = nn.Module()
    layer.scale = 2.0

    @fanin.vertex_program
    def program(v, x):
        return v.sum(v.neighbors(x) * layer.scale + (0 if layer.training else 100))

    edge, x = torch.tensor([[0], [1]]), torch.tensor([1.0, 3.0])
    assert program(edge, x).tolist() == [0, 2]
    layer.scale = 5.0
    assert program(edge, x).tolist() == [0, 5]
    layer.eval()
    assert program(edge, x).tolist() == [0, 105]


def test_new_numbers_and_new_graphs_compile_nothing(monkeypatch):
    neighbor_sum(EDGES, torch.ones(6, 3), 0.5)
    neighbor_sum(EDGES, torch.ones(6, 3), 0.5)
    monkeypatch.setattr(jit.Kernel, "__init__", None)
    edges = random_edges(9, 9, 40)
    assert torch.equal(neighbor_sum(edges, torch.ones(9, 3), 0.25)[:, 0], PlainVertex(edges, 9).degree / 4)


def test_backward_uses_the_numbers_of_its_own_call():
    x = torch.ones(6, requires_grad=True)
    first, _ = neighbor_sum(EDGES, x, 2.0), neighbor_sum(EDGES, x, 7.0)
    first.sum().backward()
    assert torch.equal(x.grad, 2.0 * EDGES[0].bincount(minlength=6))


class TestSizesOfAPlainEdgeIndex:
    edges = torch.tensor([[0, 2, 2], [1, 1, 0]])

    def test_vertices_after_the_last_with_an_edge_are_kept(self):
        assert neighbor_sum(self.edges, torch.ones(5)).tolist() == [1, 2, 0, 0, 0]

    @pytest.mark.parametrize("destinations", [3, 5])
    @pytest.mark.parametrize(
        "function",
        [
            lambda v, x, y: v.sum(v.neighbors(x) * v.own(y)),
            lambda v, x, y: v.sum(v.neighbors(x)) + y,
            lambda v, x, y: v.sum(v.neighbors(x)) / v.degree.clamp(min=1)[:, None] + y,
            lambda v, x, y: v.degree[:, None] * v.sum(v.own(y) * v.neighbors(x)),
            lambda v, x, y: v.sum(v.own(y).cumsum(1) * v.neighbors(x)),
            lambda v, x, y: v.sum(v.neighbors(x).cumsum(1) * v.own(y)),
        ],
    )
    def test_each_side_takes_its_size_from_its_tensors(self, function, destinations):
        x, y = torch.randn(3, 2), torch.randn(destinations, 2)
        expected = function(PlainVertex(self.edges, destinations), x, y)
        torch.testing.assert_close(fanin.vertex_program(function)(self.edges, x, y), expected)

    def test_a_side_that_no_tensor_sized_in_time_is_taken_to_be_like_the_other(self):
        def function(v, x, y):
            return v.sum(v.own(y).cumsum(1) * v.neighbors(x))

        with pytest.raises(
            IndexError, match=r"source 2, out of range for 2 .* bipartite, pass a fanin.Graph"
        ):
            fanin.vertex_program(function)(self.edges, torch.ones(3, 2), torch.ones(2, 2))

    def test_with_edge_values_alone_the_largest_index_decides(self):
        assert fanin.vertex_program(lambda v, e: v.sum(e))(self.edges, torch.ones(3)).tolist() == [1, 2, 0]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_graph_first_used_without_gradients_trains_later(mode):
    graph, x = fanin.Graph(EDGES, 6), torch.ones(6, requires_grad=True)
    with mode():
        assert not neighbor_sum(graph, x).requires_grad
        assert torch.equal(neighbor_sum(EDGES.clone(), torch.ones(6)), PLAIN.degree.float())
    neighbor_sum(graph, x).sum().backward()
    assert torch.equal(x.grad, EDGES[0].bincount(minlength=6).float())


def test_a_change_in_place_is_seen_under_inference_mode():
    def function(v, x):
        own = x + 1
        before = v.neighbors(own)
        return v.sum(before * v.own(own.mul_(3)))

    with torch.inference_mode():
        x = torch.randn(6)
        torch.testing.assert_close(fanin.vertex_program(function)(EDGES, x), function(PLAIN, x))


def test_a_result_may_be_changed_in_place_before_backward():
    def function(v, x):
        return v.max(v.neighbors(x))

    x = torch.randn(6, 3, requires_grad=True)
    outputs = fanin.vertex_program(function)(EDGES, x), function(PLAIN, x)
    torch.testing.assert_close(*[torch.autograd.grad(out.add_(1).relu_().sum(), x) for out in outputs])


def test_an_input_changed_before_backward_is_an_error():
    x = torch.randn(6, 3, requires_grad=True) + 1
    out = fanin.aggregate(EDGES, x, "max")
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_autocast_sets_the_dtype_of_products():
    linear, x = nn.Linear(4, 3), torch.randn(6, 4)

    def function(v):
        return v.sum(linear(v.neighbors(x)))

    with torch.autocast("cpu", torch.bfloat16):
        found, expected = fanin.vertex_program(function)(EDGES), function(PLAIN)
    torch.testing.assert_close(found, expected, atol=0.05, rtol=0.05)


def test_a_program_runs_inside_torch_compile():
    x = torch.randn(6, 3, requires_grad=True)
    out = torch.compile(lambda x: neighbor_sum(EDGES, x.sin()) + 1, backend="eager")(x)
    torch.testing.assert_close(out, PLAIN.sum(PLAIN.neighbors(x.sin())) + 1)


def test_torch_jit_trace_is_refused_since_it_would_record_a_constant():
    with pytest.warns(), pytest.raises(NotImplementedError, match=r"torch\.jit\.trace"):
        torch.jit.trace(lambda x: neighbor_sum(EDGES, x), torch.ones(6, 2))


@pytest.mark.parametrize("mode", ["real", "fake"])
def test_export_is_refused(mode):
    with pytest.raises(NotImplementedError, match=r"torch\.export"):
        make_fx(lambda x: neighbor_sum(EDGES, x), tracing_mode=mode)(torch.ones(6, 2))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_whole_program_can_be_checkpointed(use_reentrant):
    program = fanin.vertex_program(lambda v, x: v.sum(F.dropout(v.neighbors(x).sin()) * v.own(x)))
    gradients = []
    for run in (program, functools.partial(checkpoint, program, use_reentrant=use_reentrant)):
        torch.manual_seed(0)
        x = torch.randn(6, 3, requires_grad=True)
        run(EDGES, x).sum().backward()
        gradients.append(x.grad)
    assert torch.equal(*gradients)


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.jacrev, torch.func.jacfwd])
def test_function_transforms_are_refused(transform):
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        transform(lambda x: neighbor_sum(EDGES, x))(torch.ones(6, 6))


def test_a_long_chain_needs_no_deep_recursion():
    def function(v, x):
        m = v.neighbors(x) * v.own(x)
        for _ in range(300):
            m = m * 0.99 + 0.01
        return v.sum(m)

    x = torch.randn(6, 2).double()
    torch.testing.assert_close(fanin.vertex_program(function)(EDGES, x), function(PLAIN, x))


def test_large_results_under_the_profiler():
    @fanin.vertex_program
    def both(v, x):
        return v.sum(v.neighbors(x)), v.max(v.neighbors(x))

    x = torch.ones(512, 512, requires_grad=True)
    with torch.profiler.profile(record_shapes=True):
        total, peak = both(torch.tensor([[0, 1], [2, 2]]), x)
    (total + peak).sum().backward()
    assert (total[2, 0], peak[2, 0], x.grad[0, 0]) == (2, 1, 1.5)
