import itertools
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fanin.graph import Graph
from fanin.graph.partition import METHODS, partition
from tests.graph.test_partition import random_graph


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


def work(graph, owners, parts):
    return torch.bincount(owners, graph.in_degree.double() + 1, parts)


def halo(graph, owners):
    owner = owners.tolist()
    return len({(a, owner[b]) for a, b in graph.edge_index.T.tolist() if owner[a] != owner[b]})


def with_degrees(degrees):
    destinations = torch.repeat_interleave(torch.tensor(degrees))
    return Graph(torch.stack([torch.arange(len(destinations)) % len(degrees), destinations]), len(degrees))


@pytest.mark.parametrize(("parts", "skew"), [(2, 1.0), (3, 4.0), (16, 2.0)])
def test_work_is_within_three_percent(method, parts, skew):
    graph = random_graph(600, 2400, skew)
    loads = work(graph, partition(graph, parts, method), parts)
    assert loads.max() <= 1.03 * loads.mean()


def test_a_hub_that_nearly_fills_a_part_is_balanced(method):
    graph = with_degrees([1] * 100 + [180] + [1] * 200)
    loads = work(graph, partition(graph, 4, method), 4)
    assert loads.max() <= 1.03 * loads.mean()


def test_a_hub_that_overfills_a_part_is_alone_and_the_rest_is_balanced(method):
    graph = with_degrees([1] * 100 + [5000] + [1] * 200)
    assert sorted(work(graph, partition(graph, 4, method), 4).tolist()) == pytest.approx(
        [200, 200, 200, 5001], abs=12
    )


def test_a_few_heavy_vertices_are_packed_as_well_as_can_be(method):
    graph = with_degrees([29, 29, 19, 19, 19])
    assert work(graph, partition(graph, 2, method), 2).tolist() == [60, 60]


def test_any_small_graph_is_shared_out_in_silence_and_nearly_at_best(method, capfd):
    @settings(max_examples=25)
    @given(st.lists(st.integers(0, 12), min_size=1, max_size=7), st.integers(1, 3))
    def check(degrees, parts):
        graph = with_degrees(degrees)
        owners = partition(graph, parts, method)
        assert (owners.shape, owners.dtype) == ((len(degrees),), torch.int64)
        every = np.array([*itertools.product(range(parts), repeat=len(degrees))])
        best = np.max([(every == part) @ (np.array(degrees) + 1) for part in range(parts)], axis=0).min()
        assert len(loads := work(graph, owners, parts)) == parts
        assert loads.max() <= 1.1 * best

    check()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("nodes", "parts", "sizes"), [(0, 2, [0, 0]), (3, 4, [0, 1, 1, 1]), (12, 3, [4] * 3)]
)
def test_graphs_without_edges(method, nodes, parts, sizes):
    owners = partition(Graph(torch.empty(2, 0, dtype=torch.int64), nodes), parts, method)
    assert sorted(owners.bincount(minlength=parts).tolist()) == sizes


def test_the_same_arguments_give_the_same_parts(method):
    graph = random_graph(300, 900)
    first, _, again = (partition(graph, 3, method, seed=seed) for seed in (2, 3, 2))
    assert torch.equal(first, again)


def test_the_hypergraph_counts_the_rows_that_a_directed_graph_sends():
    """One cut of four rings crosses 96 edges from 4 vertices, and the other 32 edges from 32."""
    writers = [(writer, (writer ^ 8) + step) for writer in range(0, 32, 8) for step in range(8)] * 3
    ladders = [(a, a + 16) for a in range(16)] + [(a + 16, a) for a in range(16)]
    rings = [(start + a, start + (a + 1) % 8) for start in range(0, 32, 8) for a in range(8)] * 20
    graph = Graph(torch.tensor(writers + ladders + rings).T)
    assert halo(graph, partition(graph, 2, "hypergraph")) == 4
    assert halo(graph, partition(graph, 2, "block")) == 32


def test_bad_arguments_and_a_missing_extra_are_named(method, monkeypatch):
    graph = random_graph(9, 9)
    with pytest.raises(ValueError, match="parts must be at least 1"):
        partition(graph, 0, method)
    with pytest.raises(ValueError, match="block, metis, hypergraph, not 'mondriaan'"):
        partition(graph, 2, "mondriaan")
    monkeypatch.setitem(sys.modules, "pymetis", None)
    monkeypatch.setitem(sys.modules, "mtkahypar", None)
    if method == "block":
        assert partition(graph, 2, method).unique().tolist() == [0, 1]
    else:
        with pytest.raises(ModuleNotFoundError, match=rf"fanin\[{method}\]"):
            partition(graph, 2, method)
