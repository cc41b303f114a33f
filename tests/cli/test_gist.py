"""`fanin train --gist` on ranks, against the same command in one process."""

import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fanin.cli import main
from fanin.cli.result import result_of
from fanin.distributed import gist
from fanin.io import read_dataset
from fanin.training import checkpoints, settings
from fanin.training.preparing import prepare
from fanin.training.runs import train
from tests.folders import write_communities
from tests.ranks import Nodes, fork_ranks

# As outside the tests, and so as in the ranks' processes.
pytestmark = pytest.mark.parametrize("small_graphs", ["unfused"], indirect=True)
RUNS = {
    "two": "--gist 2 --model sage --layers 3 --hidden 12 --epochs 20 --local-steps 5",
    "five": "--gist 5 --hidden 13 --epochs 30 --local-steps 2 --gist-widths 0,1",
    "three": "--gist 3 --model gat --hidden 16 --clusters 6 --batch-size 16 --epochs 10",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_communities(tmp_path_factory.mktemp("data"))


def command(data, name, *more):
    return ["train", str(data), *RUNS[name].split(), "--out", name, *more]


def on_own_machine(folder, commands, fatal_round=None):
    """Each rank has its own working folder, so none sees another's run."""
    (own := folder / os.environ["RANK"]).mkdir(exist_ok=True)
    os.chdir(own)
    checkpoints._SECONDS_BETWEEN_SAVES, take = 0, gist.Split.take
    taken = []

    def take_or_die(self, index):
        taken.append(index)
        if fatal_round and len(taken) == self.count * fatal_round:
            os.kill(os.getpid(), signal.SIGKILL)
        return take(self, index)

    gist.Split.take = take_or_die
    return max(map(main, commands))


def assert_same(run, expected):
    found, wanted = (checkpoints.load_checkpoint(Path(each)) for each in (run, expected))
    for part in ("weights", "best_weights"):
        torch.testing.assert_close(getattr(found, part), getattr(wanted, part), rtol=0, atol=0)
    assert found.history == wanted.history


@pytest.fixture(scope="module")
def on_three_nodes(data, tmp_path_factory):
    folder, commands = tmp_path_factory.mktemp("nodes"), [command(data, name, "--json") for name in RUNS]
    first, *others = Nodes(folder, 3, on_own_machine, folder, commands).finish()
    assert (first[0], others) == (0, [(0, "", "")] * 2), first[2]
    assert not [*folder.glob("[12]/*")]
    return folder / "0", dict(zip(RUNS, map(json.loads, first[1].splitlines()), strict=True))


@pytest.mark.parametrize("name", RUNS)
def test_three_ranks_train_what_one_process_does(name, data, on_three_nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(command(data, name)) == 0
    assert_same(on_three_nodes[0] / name, name)


def test_only_blocks_travel(on_three_nodes):
    result, widths = on_three_nodes[1]["two"], [(40, 6), (6, 6), (6, 3)]
    values = sum((2 * inputs + 1) * outputs for inputs, outputs in widths)
    assert (result["rounds"], result["bytes_sent"]) == (2, 2 * 2 * 4 * values)


def test_a_killed_run_resumes_on_other_workers(data, on_three_nodes, tmp_path, monkeypatch, capsys):
    nodes = Nodes(tmp_path, 2, on_own_machine, tmp_path, [command(data, "two")], 2)
    assert nodes.finish([1])[0][2].startswith("fanin: error: rank 0 died")
    fork_ranks(monkeypatch)
    assert main(["train", "--resume", str(tmp_path / "0/two"), "--workers", "2"]) == 0
    printed = capsys.readouterr().out
    assert "resumed after 10" in printed and "2 sub-models, 2 rounds of 5 steps; the ranks sent" in printed
    assert_same(tmp_path / "0/two", on_three_nodes[0] / "two")


@pytest.mark.parametrize("more", [[], ["--embeddings"]])
def test_predict_streams_a_wide_model(on_three_nodes, tmp_path, monkeypatch, more):
    def table(name):
        assert main(["predict", str(on_three_nodes[0] / "three"), "--out", str(tmp_path / name), *more]) == 0
        lines = (tmp_path / name).read_text().split()[1:]
        return torch.tensor([[float(cell) for cell in line.split(",")] for line in lines])

    whole, calls, infer = table("whole.csv"), [], gist.infer_in_blocks
    monkeypatch.setattr(settings, "_WIDEST_WHOLE", 8)
    monkeypatch.setattr(
        gist, "infer_in_blocks", lambda *args, **more: calls.append(1) or infer(*args, **more)
    )
    torch.testing.assert_close(table("blocks.csv"), whole)
    assert calls


def test_the_result_names_the_device_that_computed_not_the_one_with_the_weights(data, monkeypatch):
    prepared = prepare(read_dataset(data))
    chosen = settings.Settings(gist=2, hidden=8, epochs=2)
    on_the_host = train(prepared, chosen)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert result_of(prepared.problem, replace(chosen, device="cuda:1"), on_the_host)["device"] == "cuda:1"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--gist 65 --workers 2", "65 sub-models are too many: hidden width 1 has only 64 units"),
        ("--gist 2 --model ggnn", "GIST splits the models gcn, sage and gat, not ggnn"),
        ("--gist 2 --layers 1", "at least 2 layers"),
        ("--gist 2 --gist-widths d1,d2", "width 2 cannot be split"),
        ("--gist 0", "gist must be at least 1"),
        ("--gist 2 --local-steps 0", "local_steps must be at least 1"),
        ("--local-steps 3", "--local-steps needs --gist"),
    ],
)
def test_mistakes_leave_no_run(data, tmp_path, capsys, options, reason):
    assert main(["train", str(data), "--hidden", "64", *options.split(), "--out", str(tmp_path / "run")]) == 1
    assert reason in capsys.readouterr().err and not (tmp_path / "run").exists()
