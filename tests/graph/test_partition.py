import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fanin.graph import Graph
from fanin.graph.partition import metis_parts


def random_graph(nodes, edges, skew=1.0, seed=0):
    ends = torch.rand(2, edges, generator=torch.Generator().manual_seed(seed))
    ends[1] **= skew
    return Graph((ends * nodes).long().clamp(max=max(nodes - 1, 0)), nodes)


def imbalance(owner, weights):
    loads = torch.bincount(owner, weights.double())
    return float(loads.max() / loads.mean())


@pytest.mark.parametrize("parts", [4, 12])
@pytest.mark.parametrize("joined", [True, False])
def test_finds_shuffled_communities_whose_edges_point_one_way(parts, joined):
    inside = torch.triu_indices(20, 20, 1)
    edges = [inside + 20 * part for part in range(parts)]
    if joined:
        edges.append(torch.stack([torch.arange(parts), torch.arange(parts).roll(1)]) * 20)
    ids = torch.randperm(20 * parts, generator=torch.Generator().manual_seed(0))
    owner = metis_parts(Graph(ids[torch.cat(edges, 1)]), parts)[ids].view(parts, 20)
    assert (owner == owner[:, :1]).all()
    assert sorted(owner[:, 0].tolist()) == list(range(parts))


@pytest.mark.parametrize("parts", [3, 16])
def test_balances_work_or_vertices(parts):
    graph = random_graph(2000, 10000, skew=2.0)
    assert imbalance(metis_parts(graph, parts), graph.in_degree + 1) < 1.05
    assert imbalance(metis_parts(graph, parts, balance="vertices"), torch.ones(2000)) < 1.05


def test_a_seed_fixes_the_parts():
    graph = random_graph(500, 2000)
    first, other, again = (metis_parts(graph, 4, seed=seed) for seed in (1, 2, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_directed_ring_with_a_repeated_edge_and_a_loop_is_cut_twice():
    ring = torch.stack([torch.arange(12), torch.arange(12).roll(-1)])
    owner = metis_parts(torch.cat([ring, torch.tensor([[0, 5], [1, 5]])], 1), 2)
    assert (owner[ring[0]] != owner[ring[1]]).sum() == 2
    assert owner[0] == owner[1]


def test_more_parts_than_vertices():
    assert sorted(metis_parts(Graph(torch.tensor([[0, 1], [1, 2]])), 4).tolist()) == [0, 1, 2]


def test_any_small_graph_is_shared_out_in_silence(capfd):
    @given(st.integers(0, 80), st.integers(0, 6), st.integers(1, 20), st.sampled_from([1.0, 4.0, 50.0]))
    def check(nodes, degree, parts, skew):
        owner = metis_parts(random_graph(nodes, nodes * degree, skew), parts)
        assert (owner.shape, owner.dtype) == ((nodes,), torch.int64)
        assert set(owner.tolist()) <= set(range(parts))
        assert len(owner.unique()) >= min(nodes, parts) * 0.75

    check()
    assert capfd.readouterr() == ("", "")


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="parts must be at least 1"):
        metis_parts(random_graph(9, 9), 0)
    with pytest.raises(ValueError, match="balance must be"):
        metis_parts(random_graph(9, 9), 2, balance="edges")
    with pytest.raises(ValueError, match="bipartite"):
        metis_parts(Graph(torch.tensor([[0], [1]]), (1, 2)), 2)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(ModuleNotFoundError, match=r"fanin\[metis\]"):
        metis_parts(random_graph(9, 9), 2)
