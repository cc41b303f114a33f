import pytest
import torch
import torch.nn.functional as F

import fanin
from fanin import compiler
from fanin.backends.tiles import TiledBackend
from tests.reference import assert_same_as_plain, random_edges


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(compiler, "_FEW_EDGE_VALUES", 0)
    monkeypatch.setattr(TiledBackend, "cpu_tile_elements", 1)


@pytest.mark.parametrize("reduction", ["sum", "max", "std"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 1e-3)])
def test_a_two_layer_message_over_several_tiles(reduction, dtype, tolerance):
    def program(v, x, e, first, second, bias):
        hidden = F.linear(torch.cat([v.own(x), v.neighbors(x)], -1), first).tanh() * v.edges(e)
        message = F.linear(hidden, second, bias).sigmoid()
        return v.reduce(reduction, message), message.sum(-1)

    torch.manual_seed(0)
    inputs = (
        torch.randn(40, 5),
        torch.randn(530, 1),
        torch.randn(36, 10),
        torch.randn(33, 36) / 6,
        torch.randn(33),
    )
    edges = random_edges(38, 39, 530)
    (run,) = assert_same_as_plain(program, edges, 40, *inputs, dtype=dtype, tolerance=tolerance)[-1:]
    assert "tiles" in run.reason


def test_dropout_draws_the_same_mask_in_every_walk():
    @fanin.vertex_program
    def program(v, x, weight):
        torch.manual_seed(0)
        return v.max(F.dropout((v.neighbors(x) * v.own(x)) @ weight, 0.3))

    x, weight = torch.randn(30, 40, dtype=torch.float64, requires_grad=True), torch.randn(40, 40).double()
    graph = fanin.Graph(random_edges(30, 30, 600), 30)
    assert torch.autograd.gradcheck(lambda x: program(graph, x, weight), x, fast_mode=True)
