"""The GPU command, in Triton's interpreter."""

import json

import pytest
import torch

pytest.importorskip("triton")

from benchmarks import ROOT
from benchmarks.gpu import cases, testing
from benchmarks.gpu.__main__ import main


def run(tmp_path, *arguments):
    status = main(["--smoke", "--output", str(tmp_path / "gpu.json"), *arguments])
    return status, json.loads((tmp_path / "gpu.json").read_text())


def statuses(record):
    return {result["status"] for row in record["rows"] for result in row["results"].values()}


def test_every_part_runs_and_is_written(tmp_path, capsys, monkeypatch):
    assert all((ROOT / file).is_file() for file in testing.SMOKE)
    # These stand in for tests that would import torch and PyG anew in each process.
    (tests := tmp_path / "test_four.py").write_text("".join(f"def test_{i}(): pass\n" for i in range(4)))
    monkeypatch.setattr(testing, "SMOKE", [str(tests)])
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    status, record = run(tmp_path)
    assert (status, statuses(record)) == (0, {"ok"})
    assert record["tests"] == {"ok": True, "counts": {"passed": 4}}
    assert [row["group"] for row in record["rows"]] == ["sum", "sum", *cases.LAYERS, "sum"]
    assert {"default", "warps=2", "hub_degree=128"} <= record["rows"][-1]["results"].keys()
    assert "times mean nothing" in capsys.readouterr().out


def test_a_wrong_answer_is_not_timed(tmp_path, monkeypatch):
    right = cases.fanin.aggregate
    monkeypatch.setattr(cases.fanin, "aggregate", lambda *arguments: 1.01 * right(*arguments))
    status, record = run(tmp_path, "--parts", "sum")
    assert (status, statuses(record)) == (1, {"wrong", "ok"})


def test_nothing_starts_after_the_deadline(tmp_path):
    _, record = run(tmp_path, "--parts", "sum", "sweep", "--minutes", "0")
    assert statuses(record) == {"late"}


def test_tests_that_do_not_finish_do_not_pass():
    assert testing.run_tests(testing.SMOKE, 1, 0.01) == {"ok": False, "counts": {"processes out of time": 1}}


def test_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit):
        main([])
    assert "no CUDA device" in capsys.readouterr().err
