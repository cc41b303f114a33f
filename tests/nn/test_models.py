import pytest
import torch
import torch_geometric.nn

from fanin.nn import models

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")


@pytest.mark.parametrize(("name", "options"), [("GCN", {}), ("GraphSAGE", {}), ("GAT", {"heads": 2})])
@pytest.mark.parametrize(("layers", "outputs"), [(1, 3), (3, 3), (2, None)])
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_values_and_gradients_match_pyg(name, options, layers, outputs, sparse):
    torch.manual_seed(0)
    x = torch.randn(12, 5, dtype=torch.float64).relu()
    edge_index = torch.randint(10, (2, 30))
    theirs = getattr(torch_geometric.nn, name)(5, 8, layers, outputs, dropout=0.5, **options).double().eval()
    ours = getattr(models, name)(5, 8, layers, outputs, 0.5, input_dropout=0.5, **options).double().eval()
    ours.load_state_dict(theirs.state_dict())

    expected, actual = theirs(x, edge_index), ours(x.to_sparse_csr() if sparse else x, edge_index)
    torch.testing.assert_close(actual, expected)
    expected.square().sum().backward()
    actual.square().sum().backward()
    gradients = [{key: value.grad for key, value in model.named_parameters()} for model in (ours, theirs)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("option", ["dropout", "input_dropout"])
def test_dropout_acts_in_training(option):
    torch.manual_seed(0)
    model, x, edge_index = (
        models.GCN(4, 16, 2, 3, **{option: 0.5}),
        torch.randn(6, 4),
        torch.randint(6, (2, 9)),
    )
    assert not torch.allclose(model.train()(x, edge_index), model.eval()(x, edge_index))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_drop_zeroes_its_share_and_scales_the_rest(rate):
    torch.manual_seed(0)
    x = torch.ones(401, 251, requires_grad=True)
    dropped = models.drop(x, rate)
    assert (dropped == 0).float().mean().item() == pytest.approx(rate, abs=0.005)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    assert torch.equal(torch.autograd.grad(dropped.sum(), x)[0], dropped)


def test_drop_follows_torchs_seed():
    x = torch.ones(1000)
    torch.manual_seed(0)
    first, second = models.drop(x, 0.5), models.drop(x, 0.5)
    torch.manual_seed(0)
    assert torch.equal(models.drop(x, 0.5), first) and not torch.equal(first, second)


def test_drop_keeps_a_sparse_tensors_structure():
    torch.manual_seed(0)
    x = torch.eye(100).to_sparse_csr()
    dropped = models.drop(x, 0.5)
    assert torch.equal(dropped.col_indices(), x.col_indices())
    assert dropped.values().unique().tolist() == [0, 2] and x.values().unique().tolist() == [1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: models.GCN(4, 8, 0), "num_layers"),
        (lambda: models.GCN(4, 8, 2, dropout=1.0), "dropout"),
        (lambda: models.GAT(4, 8, 2, heads=3), "must divide"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
