"""Both forms, decoded in plain Python, and the tree against the paper's exact construction."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fanin
from fanin.graph.optimizer import tree
from fanin.graph.optimizer.checks import dependencies
from tests.communities import near_cliques
from tests.reference import random_edges

PAPER = np.array([[1, 1, 0, 0, 0], [1, 1, 1, 0, 0], [1, 0, 1, 0, 0], [0, 0, 1, 1, 1], [0, 0, 1, 1, 0]])


def decoded(blocks):
    """How often each (row, neighbour) is added."""
    found, sources, slots = Counter(), iter(blocks.sources.tolist()), iter(blocks.slots.tolist())
    lines = list(zip(blocks.targets.tolist(), blocks.entry_counts().tolist(), strict=True))
    for first, stop in zip(blocks.starts[:-1, 0].tolist(), blocks.starts[1:, 0].tolist(), strict=True):
        held = {}
        for target, (num_sources, num_slots) in lines[first:stop]:
            total = Counter()
            for source in (next(sources) for _ in range(num_sources)):
                total[max(source, ~source)] += 1 if source >= 0 else -1
            for _ in range(num_slots):
                total.update(held[next(slots)])
            if target < 0:
                held[~target] = total
            else:
                found.update({(target, neighbor): count for neighbor, count in total.items() if count})
    return found


def compressed(edges, sizes, form, alpha=0, order="ids"):
    return fanin.Graph(edges, sizes).optimize(order=order, compression=form, alpha=alpha)._layout.blocks


@pytest.mark.parametrize("form", ["sums", "tree"])
@settings(max_examples=40)
@given(
    st.tuples(st.sampled_from([1, 5, 30, 700]), st.sampled_from([1, 5, 70, 700])),
    st.sampled_from([0, 3, 200, 3000]),
    st.sampled_from([0, 1, 8]),
    st.sampled_from(["ids", "communities"]),
)
def test_every_edge_is_kept(form, sizes, count, alpha, order):
    edges = random_edges(*sizes, count, seed=alpha)
    by_source, by_destination = compressed(edges, sizes, form, alpha, order)
    assert decoded(by_source) == Counter(map(tuple, edges.t().tolist()))
    assert decoded(by_destination) == Counter(map(tuple, edges.flip(0).t().tolist()))


def fewest_deltas(matrix, alpha):
    """Prim's algorithm over all pairs of rows, from an empty row. Any other parent costs `alpha` more."""
    cost, total = dict(enumerate(matrix.sum(1))), 0
    while cost:
        row = min(cost, key=cost.get)
        total += cost.pop(row)
        cost = {other: min(c, abs(matrix[other] - matrix[row]).sum() + alpha) for other, c in cost.items()}
    return total


def deltas_found(matrix, alpha):
    pointers = np.concatenate([[0], matrix.sum(1).cumsum()])
    neighbors = np.repeat(np.tile(np.arange(matrix.shape[1]), len(matrix)), matrix.ravel()).astype(np.int32)
    _, parents = tree.spanning_tree(pointers, neighbors, np.full(matrix.shape[1], -1), alpha)
    above = np.where(parents[:, None] < 0, 0, matrix[parents])
    return abs(matrix - above).sum() + alpha * (parents >= 0).sum()


def test_the_example_of_the_paper_has_seven_deltas():
    edges = torch.from_numpy(np.stack(PAPER.nonzero())).flip(0)
    assert len(compressed(edges, 5, "tree")[1].sources) == fewest_deltas(PAPER, 0) == 7


@given(st.integers(0, 1 << 30), st.integers(1, 9), st.sampled_from([0, 1, 3]))
def test_a_small_tree_is_the_minimum(seed, rows, alpha):
    matrix = np.random.default_rng(seed).binomial(1, 0.6, (rows, 12))
    assert deltas_found(matrix, alpha) == fewest_deltas(matrix, alpha)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_larger_tree_is_near_the_minimum(repeats):
    random = np.random.default_rng(0)
    matrix = random.binomial(repeats, 0.1, (12, 400))[random.integers(12, size=200)]
    matrix = np.where(random.random(matrix.shape) < 0.01, matrix == 0, matrix)
    assert fewest_deltas(matrix, 2) <= deltas_found(matrix, 2) <= 1.1 * fewest_deltas(matrix, 2)


def test_the_depth_of_a_tree_is_bounded():
    rows = torch.arange(300).repeat_interleave(40)
    band = torch.stack([rows + torch.arange(40).repeat(300), rows])
    blocks = compressed(band, (340, 300), "tree")[1]
    assert tree.DEEPEST <= dependencies(blocks)[1].max() <= tree.DEEPEST + 1
    assert decoded(blocks) == Counter(map(tuple, band.flip(0).t().tolist()))


@pytest.mark.parametrize("form", ["sums", "tree"])
def test_alpha_trades_entries_for_partial_sums(form):
    edges = near_cliques(4, 40, shuffled=False)
    small, large = (compressed(edges, 160, form, alpha)[1] for alpha in (0, 10_000))
    assert small.entries < edges.shape[1] / 2 < large.entries
    assert large.entries >= edges.shape[1]


def test_cliques_take_a_few_entries_a_row():
    edges = near_cliques(5, 100, keep=1, shuffled=False)
    assert compressed(edges, 500, "sums", 4)[1].entries < 4 * 500
    assert compressed(edges[:, edges[0] != edges[1]], 500, "sums", 4)[1].entries < 10 * 500


def test_a_line_may_have_more_entries_than_15_bits_count():
    # Only among this many edges is so long a row not a hub.
    edges = torch.stack([torch.arange(1 << 23) % 40_000, torch.arange(1 << 23) // 40_000 * 600]).int()
    graph = fanin.Graph(edges[:, :5_200_000], (40_000, 80_000))
    x = torch.arange(40_000.0).double()
    blocks = (optimized := graph.optimize(order="ids", compression="sums", alpha=1 << 30))._layout.blocks[1]
    assert blocks.entry_counts().max() > 1 << 15
    assert torch.equal(fanin.aggregate(optimized, x), fanin.aggregate(graph, x))


def test_collab_is_eleven_times_smaller(shared_data):
    import scipy.sparse

    graph = fanin.Graph.from_scipy(
        scipy.sparse.load_npz(shared_data / "collab/adjacency.npz")
    ).with_self_loops()
    by_source, by_destination = graph.optimize()._layout.blocks
    assert by_source is by_destination
    assert 4 * (graph.num_edges + graph.num_nodes + 1) >= 11 * by_destination.nbytes
