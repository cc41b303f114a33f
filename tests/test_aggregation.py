import pytest
import torch

import fanin
from tests.reference import PlainVertex, random_edges

EDGES = random_edges(5, 5, 12)
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min", "var", "std"])
@pytest.mark.parametrize("weights", [None, (12,), (12, 2), (12, 1, 3)])
def test_weights_line_up_with_the_first_axes(reduce, weights):
    torch.manual_seed(0)
    x, plain = torch.randn(5, 2, 3).double(), PlainVertex(EDGES, 5)
    weight = None if weights is None else torch.randn(weights).double()
    scale = 1 if weight is None else weight.view(*weights, *[1] * (3 - len(weights)))
    expected = plain.reduce(reduce, plain.neighbors(x) * scale)
    torch.testing.assert_close(fanin.aggregate(EDGES, x, reduce, edge_weight=weight), expected)


@pytest.mark.parametrize("reduce", ["sum", "max", "std"])
def test_gradients_agree_with_finite_differences(reduce):
    torch.manual_seed(0)
    inputs = torch.randn(5, 2).double().requires_grad_(), torch.randn(12).double().requires_grad_()

    def function(x, weight):
        return fanin.aggregate(EDGES, x, reduce, weight)

    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_a_sparse_matrix_is_multiplied(layout):
    dense = torch.tensor([[0, 0.5, 0], [1.5, 0, 2.5]], dtype=torch.float64)
    x = torch.arange(6.0).view(3, 2)
    matrix = dense.to_sparse(layout=layout)
    torch.testing.assert_close(fanin.aggregate(matrix, x), dense.float() @ x)
    torch.testing.assert_close(fanin.aggregate(matrix, x.long()), dense @ x.double())
    torch.testing.assert_close(fanin.aggregate(matrix, x, edge_weight=torch.ones(3)), (dense > 0).float() @ x)


@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_the_values_of_a_sparse_matrix_get_gradients(convert):
    dense = torch.tensor([[0, 0.5, 0], [1.5, 0, 2.5]], requires_grad=True)
    fanin.aggregate(convert(dense), torch.tensor([1.0, 2, 3])).sum().backward()
    assert dense.grad.tolist() == [[0, 2, 0], [1, 0, 3]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.ones(5, 3), "add"), ValueError, "unknown reduction 'add'"),
        ((torch.ones(5, 3), torch.ones(12)), ValueError, "unknown reduction"),
        ((torch.ones(4, 3),), IndexError, "out of range for 4 .* the rows of the features"),
        ((torch.ones(5, 3), "sum", torch.ones(11)), ValueError, "11 rows, but the graph has 12 edges"),
        ((torch.ones(5, 3), "sum", torch.ones(12, 2)), ValueError, r"edge_weight of shape \(12, 2\)"),
        ((torch.ones(5), "sum", torch.ones(12, 1)), ValueError, r"edge_weight of shape \(12, 1\)"),
        ((torch.ones(5), "sum", 2.0), TypeError, "dense tensor, not float"),
        (([1.0] * 5,), TypeError, "dense tensor, not list"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        fanin.aggregate(EDGES, *arguments)
