import json

import pytest

from benchmarks import ROOT
from benchmarks.gist import __main__ as command
from benchmarks.gist import accuracy, speed


def test_accuracy_keeps_other_seeds(shared_data, tmp_path, monkeypatch):
    monkeypatch.setitem(
        accuracy.CASES, "cora", ("cora", {"epochs": 2}, {"unsplit": {}, "m = 2": {"gist": 2}})
    )
    output = tmp_path / "accuracy.json"
    for seed in "010":
        options = ["--cases", "cora", "--data", str(shared_data), "--output", str(output)]
        command.main(["accuracy", *options, "--seeds", seed])
    assert [row["seed"] for row in json.loads(output.read_text())["rows"]] == [1, 1, 0, 0]


def test_the_unsplit_rate_is_chosen_by_validation():
    scores = {"unsplit, rate 0.01": (0.7, 0.9), "unsplit, rate 0.003": (0.6, 0.8), "m = 2": (0.5, 0.79)}
    rows = [
        {"case": "cora", "way": way, "validation loss": loss, "test": test}
        for way, (loss, test) in scores.items()
    ]
    gaps = {line["way"]: line["against unsplit"] for line in accuracy.summary(rows)}
    assert gaps == pytest.approx({"unsplit, rate 0.003": 0, "m = 2": -1})


def test_the_recorded_bytes_agree_with_the_network_interface():
    lines = speed.summary(json.loads((ROOT / "benchmarks/results/gist-speed.json").read_text())["rows"])
    counted = [line for line in lines if line["MB an epoch, counted"]]
    assert counted
    for line in counted:
        assert line["MB an epoch, loopback"] == pytest.approx(line["MB an epoch, counted"], rel=0.05)
