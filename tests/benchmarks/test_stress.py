import faulthandler
import json
import multiprocessing
import os
import signal
import sys
from argparse import Namespace
from random import Random

import pytest
import torch

import fanin
from benchmarks.stress import __main__ as command
from benchmarks.stress import cases, programs
from benchmarks.stress.guards import Guards
from benchmarks.stress.worker import Worker
from tests.reference import random_edges

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stress runs need Linux")


@pytest.fixture(autouse=True)
def same_threads_afterwards():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def test_a_wrong_value_is_a_fault(monkeypatch, capsys):
    assert programs.trial(Random(1), Namespace(target="host"))["graphs"] == 2
    reference = cases.reference
    monkeypatch.setattr(cases, "reference", lambda *given: [each * 1.01 for each in reference(*given)])
    with pytest.raises(AssertionError, match="is off by"):
        programs.trial(Random(1), Namespace(target="host"))
    assert "def program(v" in capsys.readouterr().out


def read_one_row_too_far():
    faulthandler.disable()
    torch.set_num_threads(1)
    with (guards := Guards(at_end=True)).in_force():
        graph = fanin.Graph(random_edges(6, 6, 20), 6)
        graph._rows(1).neighbors[0] = 6
        fanin.aggregate(graph, guards.copy(torch.ones(6, 1)))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_read_just_past_a_buffer_ends_the_process():
    (child := multiprocessing.get_context("fork").Process(target=read_one_row_too_far, daemon=True)).start()
    child.join(120)
    assert child.exitcode == -signal.SIGSEGV


def test_a_run_continues_from_its_record_and_a_crash_is_a_fault(tmp_path, monkeypatch):
    ask, asked = Worker.ask, []

    def ask_and_crash(worker, number):
        asked.append(number)
        if number == 6:
            os.kill(worker.process.pid, signal.SIGKILL)
        return ask(worker, number)

    monkeypatch.setattr(Worker, "ask", ask_and_crash)
    earlier = {"trials": 5, "seconds": 0, "counts": {"programs": 5}, "faults": {}}
    (output := tmp_path / "stress.json").write_text(json.dumps({"programs, host, seed 0": earlier}))
    assert command.main(["programs", "--trials", "7", "--output", str(output)]) == 1
    (record,) = json.loads(output.read_text()).values()
    assert (asked, record["trials"], record["counts"]["programs"]) == ([5, 6], 7, 6)
    assert record["faults"] == {"6": "the process ended with status -9"}
