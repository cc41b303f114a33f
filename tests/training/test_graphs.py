import pytest
import torch

from fanin.training import graphs
from fanin.training.defaults import choose_settings
from fanin.training.networks import new_model
from fanin.training.preparing import prepare
from tests.datasets import rings_and_stars


@pytest.mark.parametrize(
    ("model", "by_bonds"), [("gin", True), ("gin", False), ("gcn", False), ("gat", False)]
)
def test_a_graphs_outputs_do_not_depend_on_its_batch(model, by_bonds, monkeypatch):
    monkeypatch.setattr(graphs, "_VERTICES_AT_ONCE", 20)
    data = prepare(rings_and_stars(12, by_bonds))
    settings = choose_settings(data.problem, model=model, hidden=8, float64=True)
    task, network, inputs = (
        graphs.GraphTask(data, settings),
        new_model(data.problem, settings).eval(),
        data.inputs,
    )
    whole = network(task.x, inputs.edge_index, inputs.sizes, *task.edge_values.values())
    chosen = torch.tensor([7, 0, 11, 7, 4, 5])
    torch.testing.assert_close(task.collection.in_pieces(network, chosen), whole[chosen])
    assert not torch.allclose(whole[0], whole[1])
