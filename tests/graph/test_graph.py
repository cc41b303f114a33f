import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.utils import add_self_loops, remove_self_loops

import fanin
from fanin import Graph

EDGES = torch.tensor([[0, 2, 1, 2, 1], [1, 1, 1, 0, 3]])
edge_lists = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=25).map(
    lambda pairs: torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T
)


@given(edge_lists)
def test_degrees_and_derived_graphs_match_pyg(edges):
    graph = Graph(edges, 8)
    assert torch.equal(graph.edge_index, edges)
    assert torch.equal(graph.out_degree, edges[0].bincount(minlength=8))
    assert torch.equal(graph.in_degree, edges[1].bincount(minlength=8))
    assert torch.equal(graph.reversed().edge_index, edges.flip(0))
    plain, kept = remove_self_loops(edges, torch.arange(edges.shape[1]))
    assert torch.equal(graph.without_self_loops().edge_index, plain)
    assert torch.equal(graph.with_self_loops().edge_index, add_self_loops(plain, num_nodes=8)[0])
    if plain.shape == edges.shape:
        assert graph.non_loop_edges is None
    else:
        assert torch.equal(graph.non_loop_edges, kept)


@pytest.mark.parametrize(
    ("num_nodes", "sizes"),
    [(None, (4, 4)), (9, (9, 9)), ((3, 5), (3, 5)), ([3, None], (3, 4)), (np.int64(4), (4, 4))],
)
def test_sizes(num_nodes, sizes):
    graph = Graph(EDGES, num_nodes)
    assert (graph.num_sources, graph.num_destinations, graph.num_edges) == (*sizes, 5)
    assert graph.reversed().sizes == sizes[::-1]


def test_an_empty_graph():
    graph = Graph(torch.empty(2, 0, dtype=torch.int64))
    assert (graph.num_nodes, graph.num_edges, graph.in_degree.tolist()) == (0, 0, [])


def test_a_bipartite_graph_has_no_single_size():
    with pytest.raises(ValueError, match=r"bipartite: Graph\(num_nodes=\(3, 5\), num_edges=5\)"):
        _ = Graph(EDGES, (3, 5)).num_nodes


@pytest.mark.parametrize(
    "edges",
    [
        *(EDGES.to(dtype) for dtype in (torch.int32, torch.int16, torch.int8, torch.uint8)),
        EDGES.T.contiguous().T,
        EDGES.repeat_interleave(2, 1)[:, ::2],
        EdgeIndex(EDGES),
    ],
)
def test_any_integer_tensor_will_do(edges):
    assert torch.equal(Graph(edges).edge_index, EDGES)
    assert fanin.aggregate(edges, torch.arange(4.0)).tolist() == [2, 3, 0, 1]


def test_a_pyg_edge_index_keeps_its_sizes():
    edges = EdgeIndex(EDGES, sparse_size=(3, 6))
    assert Graph(edges).sizes == (3, 6)
    assert fanin.aggregate(edges, torch.ones(3)).tolist() == [1, 3, 0, 1, 0, 0]


def test_indices_are_32_bits_where_they_fit():
    assert Graph(EDGES, 2**31 - 1)._ends.dtype == torch.int32
    assert Graph(EDGES, 2**31)._ends.dtype == torch.int64


def test_nothing_that_it_takes_or_gives_can_change_it():
    edges = EDGES.int()
    graph = Graph(edges)
    for tensor in (edges, graph.edge_index, graph.in_degree, graph.out_degree, graph.non_loop_edges):
        tensor.fill_(1000)
    for name in ("num_nodes", "num_edges", "edge_index", "sizes", "other"):
        with pytest.raises(AttributeError):
            setattr(graph, name, 1)
    assert torch.equal(graph.edge_index, EDGES)
    assert graph.without_self_loops().num_edges == 4
    assert fanin.aggregate(graph, torch.ones(4), "mean").tolist() == [1, 1, 0, 1]


def test_derived_things_are_built_once():
    graph, built = Graph(EDGES), []
    for _ in range(2):
        graph.derived("key", lambda: built.append(1))
    assert built == [1]
    assert graph.with_self_loops() is graph.with_self_loops()


def test_of_two_overlapping_builds_the_first_to_finish_is_kept():
    graph = Graph(EDGES)
    assert graph.derived("key", lambda: graph.derived("key", lambda: "first") and "second") == "first"


def test_a_used_graph_pickles_and_copies():
    graph, x = Graph(EDGES, (3, 5)), torch.arange(3.0)
    expected = fanin.aggregate(graph, x)
    for twin in (pickle.loads(pickle.dumps(graph)), copy.copy(graph), copy.deepcopy(graph)):
        assert torch.equal(twin.edge_index, EDGES)
        assert torch.equal(fanin.aggregate(twin, x), expected)


@pytest.mark.parametrize("form", ["coo_array", "csr_array", "csc_matrix", "lil_matrix", "dok_array"])
def test_scipy_rows_are_sources(form):
    dense = np.array([[0, 2, 0], [5, 0, 7]])
    graph = Graph.from_scipy(getattr(scipy.sparse, form)(dense))
    assert graph.sizes == (2, 3)
    assert sorted(graph.edge_index.T.tolist()) == [[0, 1], [1, 0], [1, 2]]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_torch_sparse_rows_are_destinations(layout):
    graph = Graph.from_sparse(torch.tensor([[0.0, 2, 0], [5, 0, 7]]).to_sparse(layout=layout))
    assert graph.sizes == (3, 2)
    assert sorted(graph.edge_index.T.tolist()) == [[0, 1], [1, 0], [2, 1]]


@pytest.mark.parametrize(
    ("edges", "num_nodes", "error", "message"),
    [
        ([[0, 3], [1, 2]], 3, IndexError, "edge 1 has source 3, out of range for 3"),
        ([[0, 1], [-1, 2]], 3, IndexError, "edge 0 has destination -1"),
        ([[0, 1], [-1, 2]], None, IndexError, "edge 0 has destination -1"),
        ([[2**32], [0]], 3, IndexError, "source 4294967296"),
        ([[0], [2]], (3, 2), IndexError, "destination 2, out of range for 2"),
        ([[0.0], [1.0]], None, TypeError, "integer dtype, not torch.float32"),
        ([[True], [False]], None, TypeError, "integer dtype, not torch.bool"),
        ([[0, 1], [1, 2], [2, 0]], None, ValueError, r"shape \(2, edges\), not \(3, 2\)"),
        ([0, 1], None, ValueError, r"shape \(2, edges\), not \(2,\)"),
        ([[0], [1]], -1, ValueError, "num_nodes must be at least 0"),
        ([[0], [1]], 2.0, TypeError, "num_nodes must be an integer"),
        ([[0], [1]], (2, 2, 2), TypeError, "num_nodes must be an integer or a pair"),
        ([[0], [2**63 - 1]], None, ValueError, r"below 2\*\*62"),
    ],
)
def test_bad_edges_are_named(edges, num_nodes, error, message):
    with pytest.raises(error, match=message):
        Graph(torch.tensor(edges), num_nodes)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Graph([[0], [1]]), TypeError, "not list"),
        (lambda: Graph(EDGES.numpy()), TypeError, "not ndarray"),
        (lambda: Graph(scipy.sparse.eye(2)), TypeError, "use Graph.from_scipy"),
        (lambda: Graph(torch.eye(2).to_sparse()), TypeError, "use Graph.from_sparse"),
        (lambda: Graph(EDGES.to("meta")), ValueError, "meta device"),
        (lambda: Graph.from_scipy(np.eye(2)), TypeError, "SciPy sparse matrix, not ndarray"),
        (lambda: Graph.from_sparse(torch.eye(2)), TypeError, "not a dense Tensor"),
        (lambda: Graph.from_sparse(torch.ones(2, 2, 2).to_sparse()), ValueError, "matrix of scalars"),
        (lambda: Graph.from_sparse(torch.eye(2).to_sparse_bsr((1, 1))), TypeError, "COO, CSR or CSC"),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_other_objects_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    ("pointers", "columns", "message"),
    [
        ([0, 1, 9], [0, 1], "index pointers"),
        ([0, 3, 2], [0, 1], "index pointers"),
        ([1, 1, 2], [0, 1], "index pointers"),
        ([0, 2], [0, 1], "index pointers"),
        ([0, 1, 2], [0, 2], "source 2"),
        ([0, 1, 2], [-1, 0], "source -1"),
    ],
)
def test_a_malformed_sparse_matrix_is_refused(pointers, columns, message):
    matrix = torch.sparse_csr_tensor(pointers, columns, [1.0, 1.0], (2, 2), check_invariants=False)
    with pytest.raises((ValueError, IndexError), match=message):
        fanin.aggregate(matrix, torch.ones(2))
