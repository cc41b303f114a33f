"""The run's folder, as the command makes and resumes it."""

import json
import os
from pathlib import Path

import pytest

from fanin.cli import main
from fanin.training.folder import RunFolder
from fanin.training.loop import Trainer
from tests.folders import write_communities, write_folder

pytestmark = pytest.mark.usefixtures("elsewhere")


@pytest.fixture(autouse=True)
def data(elsewhere):
    return write_communities(Path("data"))


def train(capsys, line):
    assert main(["train", *line.split(), "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def error_of(capsys, line):
    assert main(["train", *line.split()]) == 1
    return capsys.readouterr().err


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def interrupt_in(monkeypatch, number):
    """Once, when that epoch has changed the weights but is not yet scored."""
    advance, pending = Trainer.advance, [number]

    def interrupted(self, epoch):
        loss = advance(self, epoch)
        if epoch in pending:
            pending.clear()
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(Trainer, "advance", interrupted)


def test_each_run_gets_a_new_folder_with_all_its_files(capsys):
    first, second = (train(capsys, "data --epochs 2") for _ in range(2))
    assert [Path(result["run"]).parts for result in (first, second)] == [
        ("runs", "data-1"),
        ("runs", "data-2"),
    ]
    files = contents(first["run"])
    assert json.loads(files["metrics.json"]).items() >= first.items()
    assert json.loads(files["settings.json"]).items() >= first["settings"].items()
    assert files["curves.png"].startswith(b"\x89PNG") and "weights-2.safetensors" in files


def test_a_working_folder_that_takes_no_runs(capsys, caplog, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("runs").touch()
    run = Path(train(capsys, "data --epochs 1")["run"])
    assert run.parent == tmp_path and RunFolder.open(run).checkpoint().best.number == 1
    assert f"saved in {run}" in caplog.text


def test_a_run_is_replaced_only_on_request(capsys, monkeypatch):
    train(capsys, "data --epochs 3 --out run")
    Path("run/notes.txt").write_text("mine")
    before = contents("run")
    assert "already holds a run" in error_of(capsys, "data --epochs 1 --out run")
    assert "no device" in error_of(capsys, "data --out run --overwrite --device cuda:99")
    assert "does not exist" in error_of(capsys, "absent --out run --overwrite")
    interrupt_in(monkeypatch, 1)
    assert main(["train", "data", "--out", "run", "--overwrite"]) == 130
    assert contents("run") == before
    assert train(capsys, "data --epochs 1 --out run --overwrite")["epochs_run"] == 1
    assert contents("run")["notes.txt"] == b"mine" and "weights-3.safetensors" not in contents("run")


def test_files_of_other_programs_are_never_replaced(capsys):
    Path("settings.json").write_text("{}")
    assert "not part of a run" in error_of(capsys, "data --out . --overwrite")
    Path("problem.json").write_text("{}")
    assert "not part of a run" in error_of(capsys, "data --out . --overwrite")
    assert Path("settings.json").read_text() == "{}"


def test_ctrl_c_loses_one_epoch_and_the_run_ends_as_an_unbroken_one(capsys, monkeypatch):
    unbroken = train(capsys, "data --epochs 9 --seed 3 --directed --out whole")
    interrupt_in(monkeypatch, 6)
    assert main(["train", "data", "--epochs", "9", "--seed", "3", "--directed", "--out", "run"]) == 130
    assert capsys.readouterr().err == "fanin: interrupted; go on with: fanin train --resume run\n"
    monkeypatch.chdir("data")
    resumed = train(capsys, "--resume ../run")
    assert (resumed["resumed_after"], resumed["test_loss"]) == (5, unbroken["test_loss"])
    for name in ("weights-9.safetensors", "optimizer-9.safetensors"):
        assert contents("../run")[name] == contents("../whole")[name]


def test_a_run_that_ends_before_its_first_epoch_leaves_nothing(monkeypatch):
    interrupt_in(monkeypatch, 1)
    assert main(["train", "data"]) == 130 and os.listdir("runs") == []


def test_each_way_to_name_the_run_adds_epochs_to_it(capsys):
    run = train(capsys, "data --epochs 1")["run"]
    ways = [f"data --out {run} --resume", f"--resume data --out {run}", f"{run} --resume", "data --resume"]
    for done, way in enumerate(ways, start=1):
        result = train(capsys, f"{way} --epochs {done + 1}")
        assert (result["run"], result["resumed_after"]) == (run, done)
    assert result["test_loss"] == train(capsys, "data --epochs 5")["test_loss"]


def test_what_cannot_be_resumed(capsys):
    train(capsys, "data --epochs 3 --out run")
    write_folder(Path("other"))
    before = contents("run")
    for line, message in {
        "--resume run --hidden 8": "was started with hidden 64",
        "--resume run --epochs 2": "already run 3 epochs",
        "--resume run --directed": "has changed since",
        "other --resume run": "has changed since",
        "--resume absent": "absent does not exist",
        "data --resume": "no run to resume",
        "--resume run --out else": "its own folder",
    }.items():
        assert message in error_of(capsys, line)
    assert contents("run") == before
    folder = RunFolder.open("run")
    with folder.resuming(folder.settings):
        assert "another process is training" in error_of(capsys, "--resume run")
