import pytest
import torch

import fanin

EDGES, SIZES = 70_001, (50, 900)


def many_edges(dtype):
    random = torch.Generator().manual_seed(0)
    return torch.stack([torch.randint(size, (EDGES,), generator=random) for size in SIZES]).to(dtype)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("sizes", [SIZES, (None, 900), (50, 1 << 40)])
def test_many_edges_are_copied_exactly(dtype, sizes):
    edges = many_edges(dtype)
    for given in (edges, edges.t().contiguous().t()):
        graph = fanin.Graph(given, sizes)
        assert graph.edge_index.equal(edges.long())
        assert graph.sizes == (50, sizes[1])


@pytest.mark.parametrize("edge", [0, 16_384, EDGES - 1])
@pytest.mark.parametrize(("side", "index"), [(0, 50), (0, -1), (1, 900), (1, (1 << 32) + 3)])
def test_one_stray_index_among_many_is_named(edge, side, index):
    edges = many_edges(torch.int64)
    edges[side, edge] = index
    with pytest.raises(IndexError, match=f"edge {edge} has {('source', 'destination')[side]} {index},"):
        fanin.Graph(edges, SIZES)
