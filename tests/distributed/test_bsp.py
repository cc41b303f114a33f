import pytest
import torch

from fanin.distributed.bsp import Loads, Machine, halved_loads
from fanin.graph import Graph
from fanin.graph.shard_part import cut
from tests.graph.test_partition import random_graph


def test_the_table_counts_what_the_shards_hold():
    graph, owners = random_graph(40, 150, 2.0), torch.arange(40) % 7 % 4
    loads = Loads.of(graph, owners, 5)
    held = [[len(ids) for ids in (p.nodes, p.edges, p.halo, p.send)] for p in cut(graph, owners, 5)]
    assert [*map(list, zip(loads.vertices, loads.edges, loads.halo, loads.requested, strict=True))] == held


def test_a_superstep_costs_work_words_and_latency():
    # Vertex 0 sends its row to three other parts, and one of them reads it twice.
    loads = Loads.of(Graph(torch.tensor([[0, 0, 0, 0], [1, 1, 2, 3]])), torch.arange(4), 4)
    assert (loads.h, loads.imbalance) == (3, 0.5)
    seconds, efficiency = Machine(r=10, g=5, l=100).predict(loads, width=2)
    cost = (2 * 2 + 8) + 3 * 2 * 5 + 2 * 100
    assert (seconds, efficiency) == pytest.approx((cost / 10, (4 * 2 + 4 * 8) / 4 / cost))


@pytest.mark.parametrize("nodes", [48, 640])
def test_each_halving_cuts_a_shuffled_ring_into_arcs(nodes):
    ids = torch.randperm(nodes, generator=torch.Generator().manual_seed(0))
    found = [*halved_loads(Graph(torch.stack([ids, ids.roll(1)])), 64, "metis")]
    assert [len(loads.vertices) for loads in found] == [64, 32, 16, 8, 4, 2, 1]
    assert all(loads.h <= 3 and loads.imbalance <= 0.03 for loads in found[3:])


def test_one_part_is_fully_efficient():
    loads = Loads.of(random_graph(9, 20), torch.zeros(9, dtype=torch.int64), 1)
    assert Machine(1, 5, 100).predict(loads, 3)[1] == 1
