import dataclasses

import pytest
import torch
import torch_geometric.nn as pyg

from fanin.graph import mapped
from fanin.training import checkpoints, settings
from fanin.training import gist as training
from fanin.training.defaults import choose_settings
from fanin.training.loop import Trainer
from fanin.training.preparing import prepare
from fanin.training.runs import train
from fanin.training.settings import Settings
from tests.datasets import rings_and_stars, villages

pytestmark = pytest.mark.parametrize("small_graphs", ["unfused"], indirect=True)
SMALL = Settings(
    model="sage", layers=3, hidden=13, epochs=60, dropout=0.1, gist=2, local_steps=5, device="cpu"
)


@pytest.fixture(scope="module")
def data():
    return prepare(villages())


def run(data, folder=None, on_epoch=None, **changes):
    return train(data, dataclasses.replace(SMALL, **changes), on_epoch, folder=folder)


@pytest.mark.parametrize(
    "changes",
    [
        {"model": "gcn", "gist_widths": (0, 2)},
        {"model": "gat", "hidden": 20},
        {"fanout": (3, 3, 3), "batch_size": 40, "epochs": 16},
        {"clusters": 12, "batch_size": 54},
        {"ladies": 60, "batch_size": 40, "epochs": 16},
    ],
    ids=str,
)
def test_it_learns(data, changes):
    assert run(data, **changes).test.metric >= 0.9


def test_it_learns_links():
    assert run(prepare(villages(None)), layers=2, epochs=60).test.metric > 0.7


@pytest.mark.parametrize(
    ("changes", "stops", "steps"),
    [
        ({"epochs": 23}, [10, 20, 23], [5] * 4 + [2] * 2),
        ({"epochs": 1, "gist": 3}, [1], [1] * 3),
        ({"epochs": 9, "local_steps": 1}, [4, 8, 9], [1] * 10),
        ({"epochs": 5, "local_steps": 4, "fanout": (2, 2, 2), "batch_size": 40}, [4, 5], [4] * 4),
    ],
)
def test_the_sub_models_share_out_the_steps(data, monkeypatch, changes, stops, steps):
    taken, descend = [], Trainer.descend

    def counted(self, losses):
        taken.append(0)
        return descend(self, (taken.append(taken.pop() + 1) or loss for loss in losses))

    monkeypatch.setattr(Trainer, "descend", counted)
    finished = run(data, **changes)
    assert ([epoch.number for epoch in finished.history], taken) == (stops, steps)
    assert finished.rounds == len(steps) // changes.get("gist", 2)


def test_the_checkpoint_loads_into_pyg(data, tmp_path):
    finished, plain = run(data, tmp_path, epochs=10), pyg.GraphSAGE(4, 13, 3, 3).eval()
    plain.load_state_dict(checkpoints.load_checkpoint(tmp_path).best_weights)
    rows = data.splits["test"]
    loss = torch.nn.functional.cross_entropy(plain(data.inputs.x, data.inputs.edge_index)[rows], data.y[rows])
    assert loss.item() == pytest.approx(finished.test.loss, rel=1e-5)


def test_mapped_weights_and_blocks_give_the_same_run(data, monkeypatch):
    expected, directories, empty = run(data, epochs=20), [], mapped.empty
    monkeypatch.setattr(settings, "_WIDEST_WHOLE", 12)
    monkeypatch.setattr(training, "_SHARE_OF_MEMORY", 0)
    monkeypatch.setattr(mapped, "empty", lambda *args: directories.append(args[2]) or empty(*args))
    found = run(data, epochs=20)
    torch.testing.assert_close(found.model.state_dict(), expected.model.state_dict(), atol=0, rtol=0)
    assert found.test.loss == pytest.approx(expected.test.loss, rel=1e-5)
    # Nine parameters, and three layers' outputs at two stops and in the test.
    assert len(directories) == 9 + 3 * 3 and all(directories)


def test_a_finished_run_goes_on_for_more_epochs(data, tmp_path):
    run(data, tmp_path, epochs=13)
    assert [epoch.number for epoch in run(data, tmp_path, epochs=31).history] == [10, 13, 20, 30, 31]


def test_by_default_each_sub_model_gets_the_steps_of_a_whole_model():
    problem = prepare(villages(None)).problem
    whole, split = choose_settings(problem), choose_settings(problem, gist=4)
    assert (split.epochs, split.patience) == (4 * whole.epochs, 4 * whole.patience)
    assert choose_settings(problem, gist=4, epochs=7).epochs == 7
    assert choose_settings(problem, gist=4, patience=7).patience == 7


def test_labels_for_whole_graphs_are_refused():
    with pytest.raises(ValueError, match="these labels are for whole graphs"):
        run(prepare(rings_and_stars()))
