import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.utils import to_edge_index

import fanin
from fanin.nn.relations import relation_plan
from tests.nn.checks import DESTINATIONS, EDGES, SOURCES, WIDTH, check, edges, features, matrix, pair, twins

RELATIONS = 5
OPTIONS = [
    {},
    {"aggr": "sum", "root_weight": False, "bias": False},
    {"aggr": "max"},
    {"num_bases": 2},
    {"num_blocks": 2},
]


def types(count=EDGES):
    """Relations of unequal size, one of them unused."""
    return torch.tensor([4, 0, 0, 1, 0, 4, 0, 3, 0, 0]).repeat(EDGES)[:count]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_matches_pyg(options):
    check(twins("RGCNConv", WIDTH, 4, RELATIONS, **options), features(), edges(), types())
    check(twins("RGCNConv", (WIDTH, 5), 4, RELATIONS, **options), pair(5), edges(DESTINATIONS), types())
    check(
        twins("RGCNConv", WIDTH, 4, RELATIONS, flow="target_to_source", **options),
        features(),
        edges(),
        types(),
    )


@pytest.mark.parametrize("options", OPTIONS[:-1], ids=str)
def test_featureless(options):
    both = twins("RGCNConv", SOURCES, 4, RELATIONS, **options)
    check(both, None, edges(), types())
    check(both, torch.arange(SOURCES) % 3, edges(), types())
    check(both, (None, torch.arange(DESTINATIONS).flip(0)), edges(DESTINATIONS), types())


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 10), st.integers(0, 4)), max_size=80))
def test_any_mix_of_relations(triples):
    table = torch.tensor(triples, dtype=torch.long).reshape(-1, 3).t()
    check(twins("RGCNConv", WIDTH, 4, RELATIONS), features(), table[:2], table[2])


def test_sparse_matrix():
    edge_index = to_edge_index(matrix())[0].flip(0)
    edge_type = types(edge_index.size(1))
    both = twins("RGCNConv", WIDTH, 4, RELATIONS)
    check(both, features(), matrix(), edge_type, reference_args=(features(), edge_index, edge_type))


def test_an_aggregation_that_is_not_zero_without_edges_is_left_to_pyg():
    check(twins("RGCNConv", WIDTH, 4, RELATIONS, aggr="mul"), features(), edges(), types(), handed_over=True)


def test_the_plan_lasts_as_long_as_the_contents_of_edge_type():
    both, graph, edge_type = twins("RGCNConv", WIDTH, 4, RELATIONS), fanin.Graph(edges(), SOURCES), types()
    with torch.inference_mode():
        plan = relation_plan(graph, edge_type, RELATIONS)
    assert relation_plan(graph, edge_type.clone(), RELATIONS) is plan
    for _ in range(2):
        check(both, features(), graph, edge_type, reference_args=(features(), edges(), edge_type))
        edge_type.numpy()[:20] = 2


@pytest.mark.parametrize(
    ("edge_type", "message"),
    [(None, "needs edge_type"), (types() + 1, "holds 5"), (types() - 1, "holds -1"), (types(3), "40 edges")],
)
def test_bad_edge_types_are_named(edge_type, message):
    with pytest.raises(ValueError, match=message):
        twins("RGCNConv", WIDTH, 4, RELATIONS)[0](features(), edges(), edge_type)
