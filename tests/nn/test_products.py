import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import fanin
from tests.nn.users import twins
from tests.reference import derivatives, random_edges

ROWS = 4100
EDGES = random_edges(ROWS, ROWS, 9000)


class Own(pyg.MessagePassing):
    def __init__(self):
        super().__init__()
        self.before, self.after = torch.nn.Linear(33, 70), pyg.Linear(70, 65, bias=False)

    def forward(self, x, edge_index):
        return self.after(self.propagate(edge_index, x=self.before(x).relu_()))


def features():
    return torch.randn(ROWS, 33, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("graph", [EDGES, fanin.Graph(EDGES, ROWS)], ids=["edge_index", "Graph"])
def test_large_products_in_forward_are_fanins_and_give_torchs_answers(graph):
    (fast, plain), x = twins(Own), features()
    out = fast(x, graph)
    assert "Differentiable" in out.grad_fn.name()
    assert_close(
        derivatives(out, [x, *fast.parameters()], 2),
        derivatives(plain(x, EDGES), [x, *plain.parameters()], 2),
    )


def test_autocast_and_inference_mode():
    fast, plain = (layer.float() for layer in twins(Own))
    x = features().float()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert_close(fast(x, EDGES), plain(x, EDGES), atol=0.05, rtol=0.05)


def test_transforms_and_watchers_still_see_torchs_products():
    (fast, plain), x = twins(Own), features()
    assert_close(
        *(torch.func.grad(lambda x, layer=layer: layer(x, EDGES).sum())(x) for layer in (fast, plain))
    )
    with FlopCounterMode(display=False) as counter:
        fast(x, EDGES)
    assert counter.get_total_flops() == 2 * ROWS * 70 * (33 + 65)


def test_an_error_is_torchs_and_leaves_no_mode():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        twins(Own)[0](torch.ones(ROWS, 40, dtype=torch.float64), EDGES)
    assert not torch._C._len_torch_function_stack()
