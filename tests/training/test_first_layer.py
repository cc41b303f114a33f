import pytest
import torch
import torch_geometric.nn as pyg

from fanin import Graph
from fanin.nn.models import GCN, GraphSAGE
from fanin.training.first_layer import FirstLayer


def inputs():
    """Directed, with repeats, loops and vertices that have no edge."""
    torch.manual_seed(0)
    return torch.randn(30, 5, dtype=torch.float64), torch.randint(25, (2, 120))


@pytest.mark.parametrize(
    ("ours", "theirs", "is_weighted"),
    [(GCN, pyg.GCN, False), (GCN, pyg.GCN, True), (GraphSAGE, pyg.GraphSAGE, False)],
)
def test_outputs_and_gradients_are_pygs_without_the_edges_being_read(ours, theirs, is_weighted):
    x, ends = inputs()
    ends = ends.unique(dim=1) if is_weighted else ends  # PyG keeps any one of a repeated loop's weights
    weights = [torch.rand(ends.shape[1], dtype=torch.float64)] * is_weighted
    model, peer, graph = ours(5, 8, 2, 3).double(), theirs(5, 8, 2, 3).double(), Graph(ends, 30)
    peer.load_state_dict(model.state_dict())
    edges_read = []
    model.convs[0].register_forward_hook(lambda _, given, __: edges_read.append(given[1].num_edges))
    with FirstLayer(x, graph, *weights).aggregated(model):
        found = model(x, graph, *weights)
    expected = peer(x, ends, *weights)
    torch.testing.assert_close(found, expected)
    gradients = torch.autograd.grad(found.square().sum(), model.parameters())
    torch.testing.assert_close(gradients, torch.autograd.grad(expected.square().sum(), peer.parameters()))
    model(x, graph, *weights)
    assert edges_read[0] <= 30 < edges_read[1]


def test_dropout_on_the_inputs_still_acts():
    x, ends = inputs()
    model, graph = GCN(5, 8, 1, input_dropout=0.5).double(), Graph(ends, 30)
    with FirstLayer(x, graph).aggregated(model):
        assert not torch.equal(model(x, graph), model(x, graph))
