"""A converted `edge_index` is reused, and is never stale."""

import gc
import weakref

import pytest
import torch

import fanin
from fanin.graph import as_graph, edge_values
from tests.reference import random_edges

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
EDITS = {
    "in place": lambda tensor, new: tensor.copy_(new),
    "numpy": lambda tensor, new: tensor.numpy().__setitem__(..., new.numpy()),
    "data": lambda tensor, new: tensor.data.copy_(new),
    "new data": lambda tensor, new: setattr(tensor, "data", new),
}


def test_equal_contents_give_the_same_graph():
    edges = random_edges(9, 9, 30)
    graph = as_graph(edges, 9)
    assert all(as_graph(same, 9) is graph for same in (edges, edges.clone(), edges.int(), graph))
    assert as_graph(edges, 10).num_nodes == 10
    assert as_graph(edges, (9, 9)) is graph


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("is_inference", [False, True])
def test_an_edit_is_seen(edit, is_inference):
    with torch.inference_mode(is_inference):
        edges, x = torch.tensor([[0, 1], [1, 0]]), torch.tensor([1.0, 3, 5])
        assert fanin.aggregate(edges, x).tolist() == [3, 1, 0]
        edit(edges, torch.tensor([[0, 2], [2, 0]]))
        assert fanin.aggregate(edges, x).tolist() == [5, 0, 1]
        edit(edges, torch.tensor([[0, 2], [3, 0]]))
        with pytest.raises(IndexError, match="destination 3"):
            fanin.aggregate(edges, x)


@pytest.mark.parametrize("position", [0, 16_383, 16_384, 150_000, 300_001])
def test_one_changed_index_in_a_large_tensor_is_seen(position):
    edges = random_edges(50, 50, 150_001)
    as_graph(edges, 51)
    edges.numpy().flat[position] = 50
    assert torch.equal(as_graph(edges, 51).edge_index, edges)


def test_an_edit_to_the_high_bits_is_seen():
    edges = torch.tensor([[0], [1]])
    as_graph(edges, 2)
    edges[0, 0] = 2**32
    with pytest.raises(IndexError, match="4294967296"):
        as_graph(edges, 2)


def test_backward_uses_the_edges_of_its_own_call():
    edges, x = torch.tensor([[0], [1]]), torch.ones(3, requires_grad=True)
    out = fanin.aggregate(edges, x)
    edges[0] = 2
    out.sum().backward()
    assert x.grad.tolist() == [1, 0, 0]


def test_an_edit_to_a_sparse_matrix_is_seen():
    matrix, x = torch.tensor([[0.0, 2], [0, 0]]).to_sparse_csr(), torch.tensor([1.0, 10])
    assert as_graph(matrix) is as_graph(matrix)
    assert fanin.aggregate(matrix, x).tolist() == [20, 0]
    matrix.col_indices().numpy()[0], matrix.values().numpy()[0] = 0, 3
    assert fanin.aggregate(matrix, x).tolist() == [3, 0]


def test_duplicates_in_a_coo_matrix_count_each_time():
    matrix = torch.sparse_coo_tensor([[1, 0, 1], [0, 0, 0]], [2.0, 3, 4], (2, 1))
    assert as_graph(matrix).edge_index.tolist() == [[0, 0, 0], [1, 0, 1]]
    assert edge_values(matrix).tolist() == [2, 3, 4]
    assert edge_values(torch.tensor([[0], [0]])) is None


def test_graphs_do_not_pile_up():
    graphs = [weakref.ref(as_graph(random_edges(9, 9, 30, seed))) for seed in range(50)]
    gc.collect()
    assert sum(graph() is not None for graph in graphs) <= 4
    fanin.empty_cache()
    assert all(graph() is None for graph in graphs)


def test_a_graph_must_have_the_sizes_asked_for():
    with pytest.raises(ValueError, match="the graph has 2 destination vertices, but 3 rows"):
        as_graph(fanin.Graph(torch.tensor([[0], [1]])), (None, 3))
