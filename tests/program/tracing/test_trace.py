"""What the tracer cannot fuse still runs, and is right."""

import copy
import warnings
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import fanin
from fanin.program.tracing import events
from tests.reference import PlainVertex, assert_same_as_plain, random_edges

EDGES = random_edges(6, 6, 14)
PLAIN = PlainVertex(EDGES, 6)


@pytest.fixture(autouse=True)
def quick_backend():
    torch.manual_seed(0)
    with fanin.use_backend("torch"):
        yield


def check(function, **options):
    return assert_same_as_plain(function, EDGES, 6, torch.randn(6, 4), torch.randn(14, 4), **options)


def unfused(record):
    return [event for event in record if isinstance(event, events.Unfused)]


def test_an_unknown_function_is_reported_with_its_line_and_cost():
    def function(v, x, e):
        return v.sum((v.neighbors(x) * e).cumsum(1) * v.own(x))

    (event,) = unfused(check(function, fused=False))
    assert event == ("cumsum runs in torch", __file__, function.__code__.co_firstlineno + 1, 14 * 4)


def test_batch_norm_mixes_edges_and_updates_its_statistics_once():
    norm, x = torch.nn.BatchNorm1d(4), torch.randn(6, 4)
    twin = copy.deepcopy(norm)

    def function(v, norm):
        return v.max(norm(v.neighbors(x) - v.own(x)).relu())

    torch.testing.assert_close(fanin.vertex_program(function)(EDGES, norm), function(PLAIN, twin))
    torch.testing.assert_close(norm.state_dict(), twin.state_dict())


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, how):
        ctx.save_for_backward(x)
        return how(x)

    @staticmethod
    def backward(ctx, g):
        return -g * ctx.saved_tensors[0], None


@pytest.mark.parametrize(
    "how",
    [
        torch.sin,
        torch.enable_grad()(lambda x: x.sin()),
        lambda x: x,
        lambda x: x.view_as(x),
        lambda x: x.cumsum(1),
        lambda x: torch.ones(x.shape).double(),
    ],
    ids=["known", "with gradients", "identity", "view", "unknown", "constant"],
)
def test_a_custom_function_keeps_its_own_gradient(how):
    check(lambda v, x, e: v.sum(Reversal.apply(v.neighbors(x) * e, how)), fused=False)


def test_torchscript_helper():
    def helper(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a.sin() * b + a.size(0)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        scripted = torch.jit.script(helper)
    check(lambda v, x, e: v.sum(scripted(v.neighbors(x), v.edges(e))), fused=False)


def changes_a_slice(v, x, e):
    m = v.neighbors(x) * e
    m[:, :2].mul_(3)
    return v.sum(m)


def changes_the_base_of_a_view(v, x, e):
    m = v.neighbors(x) + e
    view = m.view(-1, 2, 2)
    m += 1
    return v.sum(view)


def assigns_to_a_slice(v, x, e):
    m = v.neighbors(x) + e
    before = m * 2
    m[:, 0] = e[:, 1]
    return v.sum(m + before)


def changes_a_view_by_an_unknown_function(v, x, e):
    m = v.neighbors(x) + e
    m[:, 1:].fill_(2)
    return v.sum(m)


def changes_the_base_by_an_unknown_function(v, x, e):
    m = v.neighbors(x) + e
    view = m[:, 1:]
    m.cumsum_(1)
    return v.sum(view)


def changes_a_chunk_after_both_became_real(v, x, e):
    m = v.neighbors(x) + e
    view = m[:, 1:]
    total = m.sum() + view.sum()
    m.mul_(2)
    return v.sum(view) + total


def changes_a_clone(v, x, e):
    m = v.neighbors(x) + e
    twin = m.clone()
    twin.cumsum_(1)
    return v.sum(m * twin)


def changes_one_of_two_equal_values(v, x, e):
    first, second = v.sum(v.neighbors(x)), v.sum(v.neighbors(x))
    first.cumsum_(0)
    return first, second


def changes_its_own_tensor_after_reading_it(v, x, e):
    own = x + 1
    m = v.neighbors(own)
    own.mul_(2)
    return v.sum(m * v.own(own))


def changes_its_own_edge_tensor(v, x, e):
    own = e + 1
    v.edges(own).mul_(2)
    return v.sum(own)


def changes_what_it_gave_to_edges(v, x, e):
    own = e + 1
    same = v.edges(own)
    own.mul_(2)
    return v.sum(same)


def changes_a_view_of_what_it_gave_to_edges(v, x, e):
    own = e + 1
    v.edges(own)[:, 0].fill_(2)
    return v.sum(own)


def changes_a_result_and_reads_it_again(v, x, e):
    out = v.sum(v.neighbors(x))
    before = v.own(out)
    out += x
    out[0] = 1
    return v.mean(before * v.neighbors(out))


def changes_a_value_without_gradients(v, x, e):
    m = v.neighbors(x) + e
    with torch.no_grad():
        m.clamp_(min=0)
    return v.sum(m.sin())


def fills_a_buffer(v, x, e):
    out = x.new_zeros(6, 8)
    out[:, :4] = v.sum(v.neighbors(x))
    out[:, 4:] += v.max(e)
    return out


def has_a_block_without_gradients(v, x, e):
    m = v.neighbors(x) * e
    with torch.no_grad():
        scale = v.own(v.max(m.abs())) + m.cumsum(1)
    return v.sum(m * scale)


def differentiates_inside(v, x, e):
    m = v.neighbors(x) * e
    (force,) = torch.autograd.grad(v.sum(m.sin()).square().sum(), m, create_graph=True)
    return v.sum(force)


def hooks_a_gradient(v, x, e):
    m = v.neighbors(x) * e
    m.register_hook(lambda g: g * 2)
    return v.sum(m.sin())


def checkpoints(v, x, e):
    return v.sum(checkpoint(lambda m: m.sin().cumsum(1).sin(), v.neighbors(x) * e, use_reentrant=False))


def checkpoints_known_work(v, x, e):
    return v.sum(checkpoint(lambda m: (m * e.sin()).sin(), v.neighbors(x), use_reentrant=False))


def checkpoints_a_closure(v, x, e):
    m = v.neighbors(x)
    return v.sum(checkpoint(lambda e: (m.sin() * e.sin()).sin(), e, use_reentrant=False))


def branches_on_values(v, x, e):
    m = v.neighbors(x) * e
    return v.sum(m) if m.abs().max() > 0.1 and f"{m}".startswith("tensor") else v.max(m)


def catches_every_exception(v, x, e):
    m = v.neighbors(x) + e
    try:
        m[:, 0].zero_().add_(1)
        m[:, 1].add_(1)
    except Exception:
        m = m * 0
    return v.sum(m)


def copies_a_value(v, x, e):
    return v.sum(copy.deepcopy(v.neighbors(x).detach()) * copy.copy(v.own(x).detach()) * e)


def holds_a_weak_reference(v, x, e):
    m = v.neighbors(x) * e
    reference = weakref.ref(m)
    return v.sum(m.cumsum(1) * reference())


def iterates(v, x, e):
    return torch.stack([row * i for i, row in enumerate(v.sum(v.neighbors(x) * e))])


def sets_data(v, x, e):
    m = v.neighbors(x) + e
    m.data = m.data * 2
    return v.sum(m)


def changes_data(v, x, e):
    m = v.neighbors(x) + e
    m.data.clamp_(min=0)
    return v.sum(m)


@pytest.mark.parametrize(
    "function",
    [
        f
        for f in list(globals().values())
        if getattr(getattr(f, "__code__", None), "co_varnames", ())[:1] == ("v",)
    ],
    ids=lambda function: function.__name__,
)
def test_awkward_programs_are_right(function):
    check(function, fused=False)


def test_in_place_work_on_a_fresh_value_fuses():
    def function(v, x, e):
        m = same = v.neighbors(x) + e
        before = m * 2
        m += 1
        F.relu(m, inplace=True)
        out = v.sum(same * before)
        out /= 3
        return out

    check(function)


def test_changing_an_argument_between_reading_and_using_it_is_an_error():
    @fanin.vertex_program
    def program(v, x):
        m = v.neighbors(x)
        x.add_(1)
        return v.sum(m)

    x = torch.zeros(6, 2)
    with pytest.raises(RuntimeError, match="changed a tensor in place"):
        program(EDGES, x)
    assert (x == 1).all()


def test_an_argument_changed_through_a_stand_in_is_changed_once():
    @fanin.vertex_program
    def program(v, e):
        return v.sum(v.edges(e).add_(1))

    e = torch.zeros(14)
    assert torch.equal(program(fanin.Graph(EDGES, 6), e), PLAIN.degree.float())
    assert (e == 1).all()


def test_gradients_can_be_turned_on_inside():
    def function(v, x):
        with torch.enable_grad():
            m = v.neighbors(x).requires_grad_()
            (force,) = torch.autograd.grad(v.sum(m.sin()).square().sum(), m)
        return v.sum(force)

    x = torch.randn(6, 3)
    with torch.no_grad():
        torch.testing.assert_close(fanin.vertex_program(function)(EDGES, x), function(PLAIN, x))


def test_a_value_kept_on_self_is_real_and_lies_on_the_path_of_the_gradient():
    class Layer:
        def attend(self, v, x):
            self.alpha = v.softmax((v.neighbors(x) * v.own(x)).sum(-1, keepdim=True))
            return v.sum(self.alpha * v.neighbors(x))

    x, results = torch.randn(6, 4, requires_grad=True), []
    for run in (lambda f: fanin.vertex_program(f)(EDGES, x), lambda f: f(PLAIN, x)):
        layer = Layer()
        out = run(layer.attend)
        assert type(layer.alpha) is torch.Tensor
        results.append([layer.alpha, *torch.autograd.grad(out.square().sum(), [layer.alpha, x])])
    torch.testing.assert_close(*results)


def test_a_returned_value_that_is_also_kept_is_one_tensor():
    kept = []

    @fanin.vertex_program
    def program(v, x):
        kept.append(v.sum(v.neighbors(x)))
        return kept[0]

    out = program(EDGES, torch.ones(6))
    assert out is kept[0]
    assert out.numpy().tolist() == PLAIN.degree.tolist()


def test_a_value_kept_by_a_call_that_failed_can_still_be_read():
    kept, x = [], torch.randn(6, 2)

    @fanin.vertex_program
    def program(v):
        kept.append(v.neighbors(x))
        raise KeyError

    with pytest.raises(KeyError):
        program(EDGES)
    assert torch.equal(kept[0], x[EDGES[0]])


def test_one_program_inside_another():
    other = random_edges(6, 6, 9, seed=1)

    def inner(v, h, closed_over):
        return v.max(v.neighbors(h) * v.own(closed_over()))

    def outer(v, x, e):
        h = v.sum(v.neighbors(x) * e)
        if isinstance(v, PlainVertex):
            return v.mean(v.neighbors(inner(PlainVertex(other, 6), h, h.sin)) * v.own(h))
        return v.mean(v.neighbors(fanin.vertex_program(inner)(other, h, h.sin)) * v.own(h))

    check(outer)
