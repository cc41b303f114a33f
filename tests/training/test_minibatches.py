import json
from dataclasses import replace

import pytest
import torch

from fanin.cli import main
from fanin.io import read_dataset, read_folder
from fanin.training.networks import new_model
from fanin.training.nodes import NodeTask, SampledNodeTask, classify_nodes
from fanin.training.preparing import prepare
from fanin.training.settings import Settings
from tests.folders import write_communities

pytestmark = pytest.mark.usefixtures("elsewhere")


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("model", ["gcn", "sage", "gat"])
def test_batches_of_all_neighbours_average_to_the_whole_graphs_loss_and_gradient(tmp_path, model, sparse):
    data = prepare(read_dataset(write_communities(tmp_path, sparse)), directed=True)
    settings = Settings(model, hidden=8, dropout=0.0, fanout=(-1, -1), batch_size=16)
    whole, sampled = NodeTask(data, settings), SampledNodeTask(data, settings)
    network, results = new_model(data.problem, settings), []
    for task, steps in ((whole, 1), (sampled, 4)):
        losses = torch.stack(list(task.losses(network)))
        assert len(losses) == steps
        results.append((losses.mean(), torch.autograd.grad(losses.mean(), list(network.parameters()))))
    torch.testing.assert_close(*results)


def test_a_seed_repeats_a_run_and_scores_use_every_edge(tmp_path):
    data = read_folder(write_communities(tmp_path))
    settings = Settings("gcn", hidden=8, epochs=3, fanout=(1, 1), batch_size=16, device="cpu")
    first, again, other = (classify_nodes(data, replace(settings, seed=seed)) for seed in (0, 0, 1))
    assert first.history == again.history != other.history
    exact = NodeTask(prepare(read_dataset(tmp_path)), replace(settings, fanout=None)).score(
        first.model, "test"
    )
    assert (first.test.loss, first.test.metric) == pytest.approx((exact.loss, exact.metric))


@pytest.mark.parametrize("fanout", ["3,3,all", "3/3/-1", "[3, 3, ALL]"])
def test_the_command_learns_with_a_layer_for_each_fanout(tmp_path, capsys, fanout):
    options = [
        "--model",
        "sage",
        "--hidden",
        "16",
        "--epochs",
        "20",
        "--batch-size",
        "16",
        "--fanout",
        fanout,
    ]
    assert main(["train", str(write_communities(tmp_path)), *options, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["test_accuracy"] >= 0.9
    assert (result["settings"]["layers"], result["settings"]["fanout"]) == (3, [3, 3, -1])


def test_the_report_names_the_batches(tmp_path, capsys):
    assert main(["train", str(write_communities(tmp_path)), "--epochs", "1", "--fanout", "all,2"]) == 0
    assert "batches of 1,024, fan-out all,2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fanout", "5,5", "--layers", "3"], "a number for each of 3 layers, got 2"),
        (["--fanout", "5,0"], "at least 1, or -1"),
        (["--fanout", "5", "--batch-size", "0"], "batch_size must be at least 1"),
    ],
)
def test_mistakes_are_named_before_any_file_is_read(capsys, options, message):
    assert main(["train", "missing", *options]) == 1
    assert message in capsys.readouterr().err


def test_a_batch_size_alone(tmp_path, capsys):
    assert main(["train", str(write_communities(tmp_path)), "--batch-size", "8"]) == 1
    assert "--batch-size needs --fanout" in capsys.readouterr().err


def test_a_fanout_that_is_not_whole(capsys):
    with pytest.raises(SystemExit):
        main(["train", "missing", "--fanout", "2.5"])
    assert "a whole number for each layer" in capsys.readouterr().err
