"""Training with the global steps gives the loss, gradients and weights of PyG in one process."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import nn
from torch.testing import assert_close

import fanin
from fanin import distributed
from fanin.graph.partition import METHODS
from tests.distributed.threads import on_ranks
from tests.nn.checks import normal
from tests.reference import random_edges

WIDTH = 4
LAYERS = {
    "gcn": lambda: pyg.GCNConv(WIDTH, WIDTH),
    "gatv2": lambda: pyg.GATv2Conv(WIDTH, WIDTH // 2, heads=2),
    "sage-max": lambda: pyg.SAGEConv(WIDTH, WIDTH, "max"),
    "ggnn": lambda: States(WIDTH, 2),
    "directed ggnn": lambda: States(WIDTH, 2, directed=True),
}


class States(fanin.nn.GGNN):
    forward = fanin.nn.GGNN.states


class Net(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.first, self.norm, self.second = LAYERS[kind](), pyg.BatchNorm(WIDTH), LAYERS[kind]()

    def forward(self, x, graph):
        return self.second(self.norm(self.first(x, graph)).tanh(), graph)


def train(model, x, graph, y, mean=torch.mean, after_backward=lambda: None):
    optimizer, record = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.5), []
    for _ in range(3):
        optimizer.zero_grad()
        out = model(x, graph)
        loss = mean(F.cross_entropy(out[y >= 0], y[y >= 0], reduction="none"))
        loss.backward()
        after_backward()
        record.append((loss.detach(), [parameter.grad.clone() for parameter in model.parameters()]))
        optimizer.step()
    return out.detach(), record, model.state_dict()


def check(kind, edge_index, y, ranks, method):
    torch.manual_seed(0)
    x, plain = normal(len(y), WIDTH), Net(kind).double()
    models = [copy.deepcopy(plain), *(Net(kind).double() for _ in range(1, ranks))]
    expected = train(plain, x, edge_index, y)

    def on_rank(group):
        shard = distributed.shard(fanin.Graph(edge_index, len(y)), method, group=group)
        model = distributed.convert_batch_norm(fanin.accelerate(models[shard.rank]), group)
        distributed.broadcast_parameters(model, group)
        out, *rest = train(
            model,
            x[shard.nodes],
            shard,
            y[shard.nodes],
            lambda losses: distributed.global_mean(losses, group),
            lambda: distributed.sum_gradients(model, group),
        )
        assert_close((distributed.gather_rows(out, shard), *rest), expected, rtol=1e-9, atol=1e-10)
        return shard.nodes

    assert torch.cat(on_ranks(ranks, on_rank)).sort().values.equal(torch.arange(len(y)))


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("method", METHODS)
def test_one_to_four_ranks(kind, method):
    for ranks in range(1, 5):
        check(kind, random_edges(60, 60, 200), torch.arange(60) % 5 - 1, ranks, method)


@pytest.mark.parametrize("method", METHODS)
def test_a_directed_ring_with_a_repeated_edge_and_a_loop(method):
    ring = torch.tensor([[0, 1, 2, 3, 4, 5, 2, 4], [1, 2, 3, 4, 5, 0, 3, 4]])
    check("gcn", ring, torch.arange(6) % WIDTH, 2, method)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("method", METHODS)
def test_three_vertices_on_four_ranks(kind, method):
    check(kind, torch.tensor([[0, 1, 2, 0], [1, 2, 0, 2]]), torch.tensor([0, 1, 2]), 4, method)


@pytest.mark.parametrize("kind", LAYERS)
def test_all_labels_on_one_rank(kind):
    owners = torch.arange(20) % 3
    check(kind, random_edges(20, 20, 60), torch.where(owners == 1, torch.arange(20) % WIDTH, -1), 3, owners)


@pytest.mark.parametrize("name", ["global_add_pool", "global_mean_pool", "global_max_pool"])
@pytest.mark.parametrize("size", [None, 5])
def test_pooling(name, size):
    # Ties within a rank and across ranks, only negative values, an empty graph and an empty rank.
    x = -torch.tensor([[1.0, 2], [1, 5], [1, 3], [4, 4], [2, 7], [6, 6]], dtype=torch.float64)
    batch, rows = torch.tensor([0, 0, 0, 1, 1, 3]), [[0, 1, 3], [], [2, 4, 5]]
    heads = [nn.Linear(2, 1).double()]
    heads += [copy.deepcopy(heads[0]) for _ in rows]
    whole = x.clone().requires_grad_()
    expected = getattr(pyg, name)(whole, batch, size)
    heads[-1](expected).square().mean().backward()

    def on_rank(group):
        own, head = x[rows[group.rank()]].requires_grad_(), heads[group.rank()]
        pooled = getattr(distributed, name)(own, batch[rows[group.rank()]], size, group)
        distributed.global_mean(head(pooled).square(), group).backward()
        distributed.sum_gradients(head, group)
        assert_close(pooled, expected)
        assert_close((own.grad, head.weight.grad), (whole.grad[rows[group.rank()]], heads[-1].weight.grad))

    on_ranks(3, on_rank)


def test_a_gradient_that_only_some_ranks_have():
    def on_rank(group):
        model = nn.ParameterList([torch.ones(2), torch.ones(3)])
        if group.rank():
            model[0].sum().backward()
        distributed.sum_gradients(model, group)
        assert model[0].grad.tolist() == [2, 2] and model[1].grad is None
        assert distributed.global_sum(torch.ones(group.rank(), dtype=torch.bool), group).item() == 3

    on_ranks(3, on_rank)
