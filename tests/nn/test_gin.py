import pytest
import torch
import torch_geometric.nn as pyg

from tests.nn.checks import (
    DESTINATIONS,
    EDGES,
    SOURCES,
    WIDTH,
    check,
    edges,
    features,
    matrix,
    mlp,
    no_edges,
    normal,
    pair,
    twins,
)

pytestmark = pytest.mark.fused_and_not

NETWORKS = {
    "linear": torch.nn.Linear(WIDTH, 3),
    "mlp": mlp(WIDTH, 20, 3),
    "batch norm": pyg.MLP([WIDTH, 8, 3]),
    "in place": torch.nn.Sequential(torch.nn.Linear(WIDTH, 3), torch.nn.ReLU(inplace=True)),
}
OPTIONS = [{}, {"eps": 0.3, "train_eps": True}, {"aggr": "max", "flow": "target_to_source"}]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_gin(network, options):
    both = twins("GINConv", NETWORKS[network], **options)
    check(both, features(), edges())
    check(both, features(), no_edges())
    torch.testing.assert_close(both[0].state_dict(), both[1].state_dict())


@pytest.mark.parametrize("edge_dim", [None, 2])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_gine(edge_dim, options):
    both = twins("GINEConv", NETWORKS["mlp"], edge_dim=edge_dim, **options)
    check(both, features(), edges(), normal(EDGES, edge_dim or WIDTH))
    check(both, features(), no_edges(), normal(0, edge_dim or WIDTH))


@pytest.mark.parametrize(("name", "extra"), [("GINConv", ()), ("GINEConv", (normal(EDGES, WIDTH),))])
def test_bipartite(name, extra):
    both = twins(name, NETWORKS["mlp"], train_eps=True)
    check(both, pair(), edges(DESTINATIONS), *extra)
    check(both, (features(), None), edges(DESTINATIONS), *extra, size=(SOURCES, DESTINATIONS))


def test_sparse_matrix():
    check(twins("GINConv", NETWORKS["mlp"]), features(), matrix())
    check(twins("GINEConv", NETWORKS["mlp"]), features(), matrix(), normal(matrix()._nnz(), WIDTH))


@pytest.mark.parametrize(
    ("edge_attr", "message"), [(None, "needs edge_attr"), (normal(EDGES, 2), "edge_dim")]
)
def test_gine_names_what_is_wrong_with_the_edge_features(edge_attr, message):
    with pytest.raises(ValueError, match=message):
        twins("GINEConv", NETWORKS["mlp"])[0](features(), edges(), edge_attr)
