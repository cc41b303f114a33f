import json
from dataclasses import replace

import pytest

from benchmarks import sampled_accuracy, task_accuracy, traffic


def test_a_shared_cache_saves_reads(tmp_path, capsys):
    output = tmp_path / "reads.json"
    traffic.main(["reads", "--graphs", "small", "--cache", str(tmp_path), "--output", str(output)])
    (row,) = json.loads(output.read_text())["rows"]
    assert row["shared, metis"] < row["lane, random"] <= 1
    assert "shared, metis" in capsys.readouterr().out


def test_times_stand_beside_their_projections(tmp_path):
    output = tmp_path / "time.json"
    traffic.main(["time", "--graphs", "small", "--cache", str(tmp_path), "--output", str(output)])
    for row in json.loads(output.read_text())["rows"]:
        projected = max(row["issue limit, ms"], row["memory limit, ms"])
        assert row["measured / projected"] == pytest.approx(row["measured, ms"] / projected, rel=1e-3)


def test_sampled_accuracy_keeps_other_seeds(shared_data, tmp_path, monkeypatch):
    for name in ("FULL", "SAMPLED"):
        monkeypatch.setattr(sampled_accuracy, name, replace(getattr(sampled_accuracy, name), epochs=1))
    output = tmp_path / "accuracy.json"
    for seed in "01":
        options = ["--graphs", "amazon-photo", "--data", str(shared_data), "--output", str(output)]
        sampled_accuracy.main([*options, "--seeds", seed])
    assert [row["seed"] for row in json.loads(output.read_text())["rows"]] == [0, 1]


def test_edges_help_the_default_regression(shared_data, tmp_path):
    output = tmp_path / "accuracy.json"
    for case in ("chameleon", "chameleon-no-edges"):
        task_accuracy.main(
            ["--cases", case, "--seeds", "0", "--data", str(shared_data), "--output", str(output)]
        )
    with_edges, without = json.loads(output.read_text())["rows"]
    assert with_edges["model"] == without["model"] and with_edges["rmse"] < without["rmse"]
