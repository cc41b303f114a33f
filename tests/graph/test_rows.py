import pytest
import torch

import fanin
from tests.reference import random_edges


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("count", [0, 1, 500])
def test_rows_are_a_stable_sort_of_the_edges(side, count):
    edges = random_edges(7, 30, count)
    rows = fanin.Graph(edges, (7, 30))._rows(side)
    order = edges[side].argsort(stable=True)
    assert rows.edge_ids.tolist() == order.tolist()
    assert rows.neighbors.tolist() == edges[1 - side, order].tolist()
    assert rows.pointers.tolist() == [int((edges[side] < row).sum()) for row in range((7, 30)[side] + 1)]
    assert rows.hubs is None


def test_the_pieces_of_a_hub_cover_its_edges_once():
    degrees = torch.tensor([5, 8192, 8193, 0, 30_001])
    edges = torch.repeat_interleave(degrees).expand(2, -1)
    rows = fanin.Graph(edges)._rows(1)
    assert rows.hubs.rows[:, 0].tolist() == [2, 4]
    for row, _, _, first, count in rows.hubs.rows.tolist():
        pieces = rows.hubs.pieces[first : first + count].tolist()
        assert count > 1
        covered = [edge for piece in pieces for edge in range(piece[1], piece[2])]
        assert covered == list(range(rows.pointers[row], rows.pointers[row + 1]))
