import pytest
import torch

import fanin
from fanin.nn import GGNN
from fanin.nn.ggnn_stack import GGNNStack
from tests.distributed.threads import on_shards
from tests.sampling.examples import one_batch, random_graph

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")


def dense_states(model, x, edge_index, edge_type):
    """The equations, with states as columns and an adjacency matrix for each type."""
    adjacency = x.new_zeros(model.num_edge_types, len(x), len(x))
    adjacency.index_put_((edge_type, *edge_index), x.new_ones(()), accumulate=True)
    h = x.T
    for _ in range(model.num_steps):
        a = (model.B @ h @ adjacency).sum(0) + model.b[:, None]
        if model.B_out is not None:
            a = a + (model.B_out @ h @ adjacency.mT).sum(0)
        z = torch.sigmoid(model.W_z @ a + model.U_z @ h)
        r = torch.sigmoid(model.W_r @ a + model.U_r @ h)
        h = (1 - z) * h + z * torch.tanh(model.W @ a + model.U @ (r * h))
    return h.T


def example(width, types, nodes=21, edges=60):
    """With loops, repeated edges and vertices that have none."""
    torch.manual_seed(0)
    x = torch.randn(nodes, width, dtype=torch.float64, requires_grad=True)
    return x, torch.randint(nodes - 2, (2, edges)), torch.randint(types, (edges,))


def assert_same_with_gradients(actual, expected, leaves):
    seed = torch.randn_like(expected)
    torch.testing.assert_close(
        *([out, *torch.autograd.grad(out, leaves, seed)] for out in (actual, expected))
    )


@pytest.mark.parametrize(
    ("width", "directed", "types"), [(1, False, 1), (3, False, 1), (3, True, 1), (3, True, 2), (3, True, 30)]
)
def test_follows_the_equations(width, directed, types):
    x, edge_index, edge_type = example(width, types)
    model = GGNN(width, 4, directed=directed, num_edge_types=types).double()
    actual = model(x, edge_index, edge_type if types > 1 else None)
    expected = dense_states(model, x, edge_index, edge_type).mean(1)
    assert_same_with_gradients(actual, expected, [x, *model.parameters()])


@pytest.mark.parametrize("types", [2, 30])
def test_gradcheck(types):
    x, edge_index, edge_type = example(3, types, nodes=6, edges=10)
    model = GGNN(3, 2, directed=True, num_edge_types=types).double()
    names, parameters = zip(*model.named_parameters(), strict=True)

    def run(x, *parameters):
        return torch.func.functional_call(
            model, dict(zip(names, parameters, strict=True)), (x, edge_index, edge_type)
        )

    assert torch.autograd.gradcheck(run, (x, *parameters), fast_mode=True)


@pytest.mark.parametrize("types", [1, 2, 30])
def test_shards_give_the_whole_graphs_values_and_gradients(types):
    x, edge_index, edge_type = example(3, types)
    model = GGNN(3, 3, directed=True, num_edge_types=types).double()
    leaves, expected = [x, *model.parameters()], dense_states(model, x, edge_index, edge_type).mean(1)

    def on_rank(shard, group):
        out = model(x[shard.nodes], shard, edge_type[shard.edges])
        torch.testing.assert_close(out, expected[shard.nodes])
        return torch.autograd.grad(out.square().sum(), leaves)

    shares = on_shards(fanin.Graph(edge_index, len(x)), torch.arange(len(x)) % 3, 3, on_rank)
    torch.testing.assert_close(
        tuple(map(sum, zip(*shares, strict=True))), torch.autograd.grad(expected.square().sum(), leaves)
    )


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_the_stack_maps_in_and_out(sparse):
    x, edge_index, edge_type = example(5, 1)
    x, model = x.detach().relu(), GGNNStack(5, 3, 2, 4, 0.5, input_dropout=0.5).double().eval()
    expected = model.output_map(dense_states(model.ggnn, model.input_map(x), edge_index, edge_type))
    actual = model(x.to_sparse_csr() if sparse else x, fanin.Graph(edge_index, len(x)))
    assert_same_with_gradients(actual, expected, list(model.parameters()))


@pytest.mark.parametrize("option", ["dropout", "input_dropout"])
def test_dropout_acts_in_training(option):
    x, edge_index, _ = example(5, 1)
    model = GGNNStack(5, 3, 2, 4, **{option: 0.5}).double()
    assert not torch.allclose(model.train()(x, edge_index), model.eval()(x, edge_index))


@pytest.mark.parametrize("types", [1, 2, 30])
def test_a_batch_of_all_neighbours_gives_the_whole_graphs_rows(types):
    torch.manual_seed(0)
    data = random_graph()
    data.edge_type = torch.randint(types, (data.num_edges,))
    model, batch = (
        GGNNStack(data.num_features, 3, 2, num_edge_types=types).double(),
        one_batch(data, [-1, -1]),
    )
    expected = model(data.x, data.edge_index, data.edge_type)[batch.n_id[: batch.batch_size]]
    actual = model(batch.x, batch.layers(2), batch.edge_type)
    assert_same_with_gradients(actual, expected, list(model.parameters()))


@pytest.mark.parametrize(
    ("options", "layers", "message"),
    [({"directed": True}, 2, "incoming edges only"), ({}, 1, "spans 2 hops")],
)
def test_a_batch_that_would_be_wrong_is_refused(options, layers, message):
    batch = one_batch(random_graph(), [-1, -1])
    with pytest.raises(ValueError, match=message):
        GGNNStack(batch.x.shape[1], 3, 2, **options).double()(batch.x, batch.layers(layers))


@pytest.mark.parametrize("types", [2, 30])
@pytest.mark.parametrize(
    ("width", "edge_type", "message"),
    [
        (2, [0, 1], r"shape \(vertices, 3\)"),
        (3, None, "needs edge_type"),
        (3, [0], "for 2 edges"),
        (3, [0, 30], "holds 30"),
        (3, [-1, 0], "holds -1"),
        (3, [0.5, 0], "holds 0.5"),
    ],
)
def test_bad_inputs_are_named(types, width, edge_type, message):
    model, edge_index = GGNN(3, 1, num_edge_types=types), torch.tensor([[0, 1], [1, 2]])
    with pytest.raises(ValueError, match=message):
        model(torch.ones(3, width), edge_index, edge_type and torch.tensor(edge_type))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: GGNN(3, 0), "num_steps"),
        (lambda: GGNNStack(4, 8, 0), "num_layers"),
        (lambda: GGNNStack(4, 8, 2, dropout=1.0), "dropout"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
