"""Gathers and scatters by a graph's own indices give what torch gives with plain integers."""

import pytest
import torch

import fanin
from fanin.program.ir import DESTINATION, SOURCE
from fanin.program.tracing import events
from fanin.program.tracing.indexing import Indices
from tests.reference import derivatives, random_edges

EDGES = 23
# In these, j and i index the rows of x and y; m is a message, and J and I are j and i in its shape.
FUSED = [
    "x[j] * y[i]",
    "x.index_select(0, j) + torch.index_select(y, -2, index=i)",
    "x[e[0], 1:] * y[e[-1], ..., :2]",
    "x[e.unbind()[0].contiguous()]",
    "x.gather(0, J) - torch.gather(y, 0, I)",
    "torch.cat([x, y])[j]",
    "m.new_zeros(y.shape).scatter_add_(0, I, m)",
    "m.new_zeros(x.shape).scatter_add_(0, J, m)",
    "m.new_zeros(y.shape).index_add_(0, i, m, alpha=2)[i] * m",
    "m.new_zeros(x.shape).index_add(0, j, m)[j] * m",
    "m.new_zeros(len(y)).scatter_add_(0, i, m.new_ones(len(m)))[i, None] * m",
    "torch.zeros_like(y).scatter_add_(0, I, m)",
    "y.clone().index_add_(0, i, m)",
    "torch.index_add(y, 0, i, m) + torch.scatter_add(y, 0, I, m)",
    "y.scatter_reduce(0, I, m, 'sum')",
    *(
        f"{target}.scatter_reduce_(0, I, m, '{kind}', include_self=False)"
        for kind in ("sum", "mean", "amax", "amin")
        for target in ("m.new_zeros(y.shape)", "y.clone()")
    ),
    "m.new_zeros(x.shape).scatter_reduce_(0, J, m, 'amax', include_self=False)[j] - m",
    "torch.cross(m, x[j], dim=1) + torch.linalg.cross(y[i], m)",
]
UNFUSED = [
    "x[j.flip(0)] * m",
    "x[j[1:]]",
    "y[(i + 1) % len(y)]",
    "x[e[0] * 0] * m",
    "m[j % 3] * i[:, None]",
    "x[j, j % 3]",
    "torch.cat([x, y])[e]",
    "x.T.index_select(1, j)",
    "x.gather(0, J[:, :2])",
    "(j == i).double() * m[:, 0]",
    "torch.arange(30)[j] * m[:, 0]",
    "m.new_zeros(len(y) + 2, 3).scatter_add_(0, I, m)",
    "m.new_zeros(y.shape).scatter_add_(0, I[:, :1], m[:, :1])",
    "m.new_zeros(x.shape).scatter_reduce_(0, J, m, 'mean', include_self=False)",
    "y.scatter_reduce(0, I, m, 'amax')",
    "y.scatter_reduce(0, I, m, 'prod', include_self=False)",
    "m.new_zeros(y.shape).add_(1).index_add_(0, i, m)",
    "m.new_zeros(y.shape).index_put_((i,), m, accumulate=True)",
]
WRONG = [
    "x[:2][j]",
    "m.new_zeros(2, 3).scatter_add_(0, I, m)",
    "y.float().scatter_add(0, I, m)",
    "y.index_add(0, i, m[:, :2])",
    "y.index_add(0, I, m)",
    "y.scatter_add(0, i, m)",
    "x.index_select(2, j)",
]


def run(call, sizes, fused):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(rows, 3, generator=generator).double().requires_grad_() for rows in sizes]
    # The last vertex on each side has no edge.
    edge_index = random_edges(sizes[0] - 1, sizes[1] - 1, EDGES)

    def function(e, x, y):
        j, i = e[0], e[1]
        m = x[j] * y[i].cos() + x[j].sum(-1, keepdim=True)
        names = {"e": e, "x": x, "y": y, "j": j, "i": i, "m": m}
        return eval(
            call, {"torch": torch}, {**names, "J": j[:, None].expand(-1, 3), "I": i.view(-1, 1).expand_as(m)}
        )

    @fanin.vertex_program
    def program(v):
        with Indices(v, edge_index, (SOURCE, DESTINATION)) as indices:
            return function(indices.edge_index, *inputs)

    with events.recording() as record:
        result = program(fanin.Graph(edge_index, sizes)) if fused else function(edge_index, *inputs)
    assert type(result) is torch.Tensor
    return (result, derivatives([result], inputs, 1)), record


@pytest.mark.parametrize("sizes", [(6, 6), (7, 5), (EDGES, EDGES)], ids=str)
@pytest.mark.parametrize("call", FUSED + UNFUSED)
def test_agrees_with_torch(call, sizes):
    found, record = run(call, sizes, fused=True)
    torch.testing.assert_close(found, run(call, sizes, fused=False)[0])
    if call in FUSED and EDGES not in sizes:
        assert any(type(event) is events.Ran for event in record)
        assert not any(type(event) is events.Unfused and event.edge_values for event in record)


@pytest.mark.parametrize("call", WRONG)
def test_wrong_calls_raise_what_torch_raises(call):
    with pytest.raises((RuntimeError, IndexError)) as expected:
        run(call, (7, 5), fused=False)
    with pytest.raises(expected.type) as found:
        run(call, (7, 5), fused=True)
    assert str(found.value) == str(expected.value)


def test_an_index_that_was_changed_is_read_as_it_now_is():
    x, edge_index = torch.arange(3.0), torch.tensor([[0, 1], [1, 2]])

    @fanin.vertex_program
    def program(v):
        with Indices(v, edge_index, (SOURCE, DESTINATION)) as indices:
            sources = indices.edge_index[0]
            before = x[sources]
            sources += 1
            return before, x[sources]

    assert [rows.tolist() for rows in program(fanin.Graph(edge_index))] == [[0, 1], [1, 2]]
