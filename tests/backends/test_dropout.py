import pytest
import torch
import torch.nn.functional as F

import fanin
from tests.reference import PlainVertex, random_edges

EDGES = random_edges(20, 20, 1000)


@fanin.vertex_program
def masks(v, ones, p, count=1):
    return [F.dropout(v.neighbors(ones), p) for _ in range(count)]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("p", [0.1, 0.6])
def test_rate_and_scale(device, p):
    (mask,) = masks(EDGES.to(device), torch.ones(20, 40, device=device), p)
    assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    assert (mask == 0).float().mean().item() == pytest.approx(p, abs=0.01)


def test_edges_columns_uses_and_calls_are_independent(device):
    arguments = EDGES.to(device), torch.ones(20, 40, device=device), 0.5
    drawn = torch.cat([*masks(*arguments, count=2), *masks(*arguments)], 1)
    columns = drawn.T.corrcoef().fill_diagonal_(0)
    assert columns.abs().max() < 5 / 1000**0.5
    assert drawn.corrcoef().fill_diagonal_(0).abs().max() < 5.5 / 120**0.5


@pytest.mark.parametrize("width", [1, 37, 1100])
def test_the_seed_fixes_the_mask_on_every_back_end(device, width):
    def draw(seed):
        torch.manual_seed(seed)
        return masks(EDGES[:, :30].to(device), torch.ones(20, width, device=device), 0.5)[0]

    first, other = draw(1), draw(2)
    with fanin.use_backend("torch"):
        assert torch.equal(draw(1), first)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("edges", [EDGES, random_edges(1, 1, 8300)], ids=["plain", "hub"])
def test_backward_sees_the_same_mask(device, edges):
    x = torch.randn(20, 3, dtype=torch.float64, device=device, requires_grad=True)
    edges = edges.to(device)
    torch.manual_seed(1)
    (mask,) = masks(edges, torch.ones_like(x), 0.3)
    torch.manual_seed(1)
    found = fanin.vertex_program(lambda v: v.sum(F.dropout(v.neighbors(x), 0.3) * v.own(x)))(edges)
    plain = PlainVertex(edges, 20)
    expected = plain.sum(plain.neighbors(x) * mask * plain.own(x))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), x) for out in (found, expected)))
