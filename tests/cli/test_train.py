import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from fanin.cli import main, train
from tests.folders import write_communities, write_folder

pytestmark = pytest.mark.usefixtures("elsewhere")


@pytest.fixture
def folder(tmp_path):
    return str(write_communities(tmp_path))


def result_of(capsys, *arguments):
    assert main(["train", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_json_is_all_that_the_process_prints(folder):
    options = [
        "--model",
        "SAGE",
        "--layers",
        "3",
        "--hidden",
        "16",
        "--epochs",
        "40",
        "--seed",
        "5",
        "--json",
    ]
    process = subprocess.run([sys.executable, "-m", "fanin", "train", folder, *options], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    result = json.loads(process.stdout)
    assert 0.9 <= result["test_accuracy"] <= 1
    assert (result["nodes"], result["features"], result["classes"]) == (150, 40, 3)
    assert result["splits"] == {"train": 50, "val": 20, "test": 20}
    assert (
        result["settings"].items()
        >= {"model": "sage", "layers": 3, "hidden": 16, "epochs": 40, "seed": 5}.items()
    )


def test_the_report_gives_the_test_accuracy(folder, capsys):
    accuracy = result_of(capsys, folder, "--epochs", "5")["test_accuracy"]
    assert main(["train", folder, "--epochs", "5"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split() == ["Test", f"{accuracy:.1%}"]


def test_directed(tmp_path, capsys):
    arguments = [str(write_folder(tmp_path)), "--epochs", "1"]
    assert result_of(capsys, *arguments)["edges"] == 6
    assert result_of(capsys, *arguments, "--directed")["edges"] == 3


def test_a_weight_that_makes_a_degree_negative_stops_the_run_at_its_row(tmp_path, capsys):
    folder = str(write_folder(tmp_path, edges="source,target,weight\n0,1,1\n2,1,0.5\n\n3,4,-7\n"))
    assert main(["train", folder]) == 1
    assert "edges.csv, line 5: the weight -7 makes the degree" in capsys.readouterr().err
    assert not Path("runs").exists()
    assert not result_of(capsys, folder, "--weight-column", "none", "--epochs", "1")["weighted"]


def test_memory_decides_between_the_whole_graph_and_samples(folder, capsys, monkeypatch):
    assert result_of(capsys, folder, "--epochs", "1")["mode"] == "full-graph"
    monkeypatch.setattr("fanin.training.defaults.memory_usable", lambda device: 1000)
    assert main(["train", folder, "--epochs", "1"]) == 0
    assert "sampled batches of 1,024, fan-out 10,10; the whole graph would need" in capsys.readouterr().out
    assert result_of(capsys, folder, "--epochs", "1", "--whole-graph")["mode"] == "full-graph"


def test_a_terminal_gets_a_progress_bar(folder, capsys, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    assert result_of(capsys, folder, "--epochs", "2")["settings"]["epochs"] == 2
    assert "0/2" in sys.stderr.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "COMMAND"),
        ("train", "DIR"),
        ("train absent", "absent does not exist"),
        ("train bad --json", "edges.csv, line 2: target '9'"),
        ("train good --model mlp", "'mlp'"),
        ("train good --epochs 0", "epochs must be at least 1"),
        ("train good --layers two", "--layers"),
        ("train good --seed -1", "seed must be between"),
        ("train good --device cuda:99", "there is no device cuda:99"),
        ("train good --hidden 100000000000000000", "does not fit in memory"),
    ],
)
def test_an_error_is_one_line(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "good")
    write_folder(tmp_path / "bad", edges="source,target\n0,9\n")
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(arguments.split()))
    out, err = capsys.readouterr()
    assert stop.value.code in (1, 2) and out == ""
    assert err.startswith("fanin: error: ") and message in err and err.count("\n") == 1


def test_traceback_lets_the_error_through(tmp_path):
    with pytest.raises(FileNotFoundError):
        main(["train", str(tmp_path), "--traceback"])


def test_ctrl_c_ends_quietly(monkeypatch, capsys):
    def interrupt(arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(train, "run", interrupt)
    assert main(["train", "."]) == 130
    assert capsys.readouterr() == ("", "fanin: interrupted\n")


def test_help_loads_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "fanin", "train", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert train.EXAMPLE in process.stdout
    assert "argparse" in imported and not imported & {"torch", "numpy", "duckdb"}
