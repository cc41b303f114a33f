import pytest
import torch
from torch_geometric import EdgeIndex

from tests.nn.checks import (
    DESTINATIONS,
    SOURCES,
    WIDTH,
    check,
    edges,
    features,
    matrix,
    no_edges,
    pair,
    twins,
    weights,
)

pytestmark = pytest.mark.fused_and_not

LAYERS = [
    ("SAGEConv", {}),
    ("SAGEConv", {"aggr": "max", "bias": False}),
    ("SAGEConv", {"aggr": "sum", "root_weight": False}),
    ("SAGEConv", {"normalize": True, "project": True}),
    ("SAGEConv", {"aggr": ["mean", "max", "std"]}),
    ("GraphConv", {}),
    ("GraphConv", {"aggr": "mean", "bias": False}),
    ("GraphConv", {"aggr": "min"}),
    ("GraphConv", {"aggr": "softmax"}),
]
layers = pytest.mark.parametrize(("name", "options"), LAYERS, ids=str)
names = pytest.mark.parametrize("name", ["SAGEConv", "GraphConv"])


@layers
@pytest.mark.parametrize("out_channels", [3, 20])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_matches_pyg(name, options, out_channels, flow):
    both = twins(name, WIDTH, out_channels, flow=flow, **options)
    check(both, features(), edges())
    check(both, (features(), features().cos()), edges())
    check(both, features(), no_edges())
    if name == "GraphConv":
        check(both, features(), edges(), weights())


@layers
def test_bipartite(name, options):
    both, edge_index = twins(name, (WIDTH, 5), 3, **options), edges(DESTINATIONS)
    check(both, pair(5), edge_index)
    check(both, (features(), None), edge_index)
    check(both, (features(), None), edge_index, size=(SOURCES, DESTINATIONS))
    check(both, (features(), None), edge_index, size=(None, DESTINATIONS))
    check(both, (features(), None), EdgeIndex(edge_index, sparse_size=(SOURCES, DESTINATIONS)))


@layers
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo], ids=str)
@pytest.mark.filterwarnings("ignore:Converting sparse tensor")
def test_the_values_of_a_sparse_matrix_count_where_they_do_in_pyg(name, options, layout):
    both = twins(name, WIDTH, 3, **options)
    check(both, features(), matrix(layout))
    check(both, pair(), matrix(layout, DESTINATIONS))
    if name == "GraphConv":
        check(both, features(), matrix(layout), weights(matrix()._nnz()))


@layers
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo], ids=str)
def test_sparse_features(name, options, layout):
    x = features() * (features().abs() > 0.7)
    check(twins(name, WIDTH, 3, **options), x.to_sparse(layout=layout), edges(), reference_args=(x, edges()))


@names
def test_a_size_that_contradicts_the_features_is_named(name):
    with pytest.raises(ValueError, match=r"11 rows.*\(11, 7\)"):
        twins(name, WIDTH, 3)[0](features(), edges(DESTINATIONS), size=(SOURCES, DESTINATIONS))
