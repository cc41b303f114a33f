import json
import subprocess
import sys

import pytest

from fanin.cli import main
from tests.folders import write_communities

SCRIPT = """
import torch
from torch_geometric.nn import MessagePassing
from sizes import NODES

class Ranked(MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j):
        return x_j.cumsum(0)

def build():
    print("building")
    return Ranked(), torch.ones(NODES, 4), torch.randint(NODES, (2, 30))

def model_only():
    return Ranked()

if __name__ == "__main__":
    raise SystemExit("training")
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "sizes.py").write_text("NODES = 9")
    (tmp_path / "model.py").write_text(SCRIPT)
    return tmp_path / "model.py"


def test_json_is_all_that_a_script_prints(script):
    command = [sys.executable, "-m", "fanin", "explain", f"{script}:build", "--json"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    (layer,) = json.loads(process.stdout)["layers"]
    assert (layer["type"], layer["status"], layer["edges"]) == ("Ranked", "partly fused", 30)
    note = {"file": str(script), "line": 11, "source": "return x_j.cumsum(0)", "edge_values": 120}
    assert layer["unfused"] == [{"reason": "cumsum runs in torch", **note}]


def test_a_folder_explains_the_model_of_train(tmp_path, capsys):
    assert main(["explain", str(write_communities(tmp_path)), "--model", "GAT", "--layers", "3"]) == 0
    text = capsys.readouterr().out
    assert "convs.2 (GATConv): fused" in text and "Layers: 3 fused." in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["{}"], "name the function"),
        (["{}:missing"], "no function named 'missing'"),
        (["{}:model_only"], "must return a tuple (model, input, ...), not Ranked"),
        (["{}x.py:build"], "there is no file"),
        (["{}:build", "--hidden", "8"], "--hidden applies to a data folder"),
    ],
)
def test_mistakes_are_named(script, capsys, arguments, message):
    assert main(["explain", *(argument.format(script) for argument in arguments)]) == 1
    assert message in capsys.readouterr().err
