import copy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import to_edge_index

import fanin
from tests.nn.checks import SOURCES, WIDTH, check, edges, features, matrix, no_edges, twins, weights

pytestmark = pytest.mark.fused_and_not

REVERSE = {"flow": "target_to_source"}
GCN, SGC, APPNP = ("GCNConv", WIDTH, 4), ("SGConv", WIDTH, 4, 2), ("APPNP", 3, 0.2)
LAYERS = [
    (GCN, {}),
    (("GCNConv", WIDTH, 20), {}),
    (GCN, {"bias": False, "improved": True}),
    (GCN, {"add_self_loops": False}),
    (GCN, {"normalize": False}),
    (GCN, {"normalize": False, "aggr": "max"}),
    (GCN, {"aggr": "mean", "improved": True}),
    (GCN, {"aggr": "max", "add_self_loops": False}),
    (GCN, {"aggr": ["sum", "min"], "bias": False}),
    (GCN, {"cached": True}),
    (GCN, REVERSE),
    (SGC, {}),
    (("SGConv", WIDTH, 20, 3), {"add_self_loops": False}),
    (SGC, {"aggr": "mean", "bias": False, **REVERSE}),
    (SGC, {"aggr": "max"}),
    (SGC, {"cached": True}),
    (APPNP, {}),
    (APPNP, {"dropout": 0.3}),
    (APPNP, {"dropout": 0.3, "cached": True, **REVERSE}),
    (APPNP, {"normalize": False}),
    (APPNP, {"add_self_loops": False}),
]
layers = pytest.mark.parametrize(("layer", "options"), LAYERS, ids=str)


@layers
@pytest.mark.parametrize("edge_weight", [None, weights()], ids=["unweighted", "weighted"])
def test_matches_pyg(layer, options, edge_weight):
    check(twins(*layer, **options), features(), edges(), edge_weight)


@pytest.mark.parametrize("layer", [GCN, SGC, APPNP], ids=str)
def test_without_edges(layer):
    check(twins(*layer), features(), no_edges())
    check(twins(*layer), features(), no_edges(), weights(0))


@pytest.mark.parametrize(("layer", "options"), [case for case in LAYERS if "flow" not in case[1]], ids=str)
def test_a_sparse_matrix_means_its_weighted_edges(layer, options):
    index, values = to_edge_index(matrix())
    check(twins(*layer, **options), features(), matrix(), reference_args=(features(), index.flip(0), values))


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo], ids=str)
@pytest.mark.parametrize("options", [{}, {"improved": True}, {"normalize": False}], ids=str)
@pytest.mark.filterwarnings("ignore:Converting sparse tensor")
def test_the_values_of_a_sparse_matrix_overrule_edge_weight(layout, options):
    adj_t = matrix(layout, loops=False)
    check(twins(*GCN, **options), features(), adj_t, weights(adj_t._nnz()))


@pytest.mark.parametrize("layer", [GCN, SGC, APPNP], ids=str)
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo], ids=str)
def test_sparse_features(layer, layout):
    x = features().relu()
    check(
        twins(*layer), x.to_sparse(layout=layout), edges(), weights(), reference_args=(x, edges(), weights())
    )


@pytest.mark.parametrize("layer", [GCN, SGC, APPNP], ids=str)
@pytest.mark.parametrize("options", [{}, REVERSE], ids=str)
@pytest.mark.parametrize("step", ["go on", "copy", "to pyg", "from pyg", "reset"])
def test_cached_keeps_the_first_graph(layer, options, step):
    ours, theirs = twins(*layer, cached=True, **options)
    own_class, x = type(ours), features()
    if step == "from pyg":
        ours.__class__ = type(theirs)
    assert_close(ours(x, edges(), weights()), theirs(x, edges(), weights()))

    ours.__class__ = type(theirs) if step == "to pyg" else own_class
    if step == "copy":
        ours = copy.deepcopy(ours)
    if step == "reset":
        ours.reset_parameters()
        theirs.reset_parameters()
        ours.load_state_dict(theirs.state_dict())
    for _ in range(2):
        assert_close(ours(2 * x, edges()[:, :5]), theirs(2 * x, edges()[:, :5]))


def test_edge_weights_of_the_wrong_length_are_named():
    with pytest.raises(ValueError, match="3 values for 40 edges"):
        twins(*GCN)[0](features(), edges(), weights(3))


def test_normalisation_refuses_a_bipartite_graph():
    with pytest.raises(ValueError, match="square"):
        twins(*GCN)[0](features(), fanin.Graph(edges(7), (SOURCES, 7)))
