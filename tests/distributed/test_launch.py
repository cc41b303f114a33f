import contextlib
import ctypes
import multiprocessing.util
import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
import torch.distributed as dist

from fanin.distributed import RankError, join, launch, rank, ranks
from tests.ranks import SECONDS, Nodes, fork_ranks, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and C library")

FAULTS = {
    "raise": "rank 1 failed: row 7 is bad",
    "kill": "rank 1 died",
    "freeze": "rank 1 has not answered for 2 s",
    "sleep": "rank 1 hangs at .*test_launch.py:[0-9]+ in misbehave",
}


def misbehave(fault, culprit=1):
    join()
    dist.barrier()
    if rank() == culprit:
        if fault == "raise":
            raise ValueError("row 7 is bad")
        if fault == "sleep":
            time.sleep(1000)
        if fault == "return":
            return
        os.kill(os.getpid(), signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
    dist.all_reduce(torch.ones(1))


def impatient(function, *args):
    """Only once the ranks have met, which may take long on a busy machine."""
    from fanin.distributed import group

    join()
    dist.barrier()
    group._watch.set_patience(2)
    return function(*args)


def survey(values):
    dist.all_reduce(values := values * (rank() + 1))
    sockets = psutil.Process().net_connections("all")
    listening = {getattr(each.laddr, "ip", each.laddr) for each in sockets if each.status == "LISTEN"}
    assert listening == {"127.0.0.1"}
    return values, ranks(), torch.get_num_threads()


def test_ranks_share_the_threads_and_listen_on_loopback_only(monkeypatch):
    fork_ranks(monkeypatch)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    values, count, threads = launch(survey, 3, torch.arange(3))
    assert (values.tolist(), count, threads) == ([0, 6, 12], 3, 2)


def test_without_variables_there_is_one_rank():
    join()
    assert (rank(), ranks(), dist.is_initialized()) == (0, 1, False)


def test_bad_arguments_are_named(monkeypatch):
    with pytest.raises(ValueError, match="workers must be at least 1"):
        launch(print, 0)
    with pytest.raises(ValueError, match="1,000,000 workers do not fit"):
        launch(print, 10**6)
    monkeypatch.setenv("FANIN_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="FANIN_TIMEOUT must be a number"):
        launch(print, 2)


@pytest.mark.parametrize("fault", ["raise", "kill"])
def test_launch_names_the_rank_and_the_cause(fault, monkeypatch):
    fork_ranks(monkeypatch)
    with pytest.raises(RankError, match=FAULTS[fault]) as caught:
        launch(impatient, 3, misbehave, fault)
    assert caught.value.rank == 1
    assert ("SIGKILL" in str(caught.value)) == (fault == "kill")
    assert ("in misbehave" in str(caught.value.__cause__)) == (fault == "raise")


@pytest.mark.parametrize("fault", FAULTS)
def test_every_other_node_names_the_rank_and_the_cause(fault, tmp_path):
    for status, _, errors in Nodes(tmp_path, 3, impatient, misbehave, fault).finish([0, 2]):
        assert status == 1
        assert re.fullmatch(f"fanin: error: {FAULTS[fault]}.*", errors.splitlines()[-1])


def test_the_others_notice_that_rank_0_is_frozen(tmp_path):
    ((status, _, errors),) = Nodes(tmp_path, 2, impatient, misbehave, "freeze", 0).finish([1])
    assert (status, "rank 0 has not answered" in errors) == (1, True)


def cross():
    groups = [dist.new_group(), dist.new_group()]
    dist.barrier(groups[rank()])


def test_ranks_that_wait_for_each_other_are_named(monkeypatch):
    fork_ranks(monkeypatch)
    with pytest.raises(RankError, match=r"waited for each other.*rank 0 at .* in cross; rank 1 at"):
        launch(impatient, 2, cross)


def test_a_rank_that_ends_early_is_named(monkeypatch):
    fork_ranks(monkeypatch)
    with pytest.raises(RankError, match="rank 1 ended early"):
        launch(misbehave, 2, "return")


def linger(early):
    if rank() == early:
        # Its process lives on after its watch has closed, and keeps torch's connections open.
        multiprocessing.util.Finalize(None, time.sleep, (1000,), exitpriority=-1)
    else:
        dist.barrier()


@pytest.mark.parametrize("early", [0, 1])
def test_a_rank_that_ends_early_but_does_not_exit_is_named(early, tmp_path):
    ((status, _, errors),) = Nodes(tmp_path, 2, impatient, linger, early).finish([1 - early])
    assert status == 1
    assert re.search(f"rank {early} ended early, and rank {1 - early} has waited at .* in linger", errors)


def test_a_rank_that_never_comes_is_named(tmp_path):
    ((status, _, errors),) = Nodes(tmp_path, 1, join, WORLD_SIZE=2, FANIN_TIMEOUT=1).finish()
    assert (status, "rank 1 did not join" in errors) == (1, True)


def dawdle():
    if rank() == 1:
        # Like METIS, this keeps every other Python thread from running.
        ctypes.PyDLL(None).sleep(3)
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            pass
    dist.barrier()


def end_while_rank_0_waits():
    dist.barrier()
    if rank() == 1:
        deadline = time.monotonic() + 3
        while time.monotonic() < deadline:
            pass
    else:
        # As if it were still waking from a barrier that rank 1 has left.
        exec("import time; time.sleep(4)", {"__name__": "torch.distributed"})


def test_a_rank_that_ends_is_not_taken_for_a_hang(tmp_path):
    outcomes = Nodes(tmp_path, 2, impatient, end_while_rank_0_waits).finish()
    assert [status for status, _, _ in outcomes] == [0, 0], outcomes


def test_a_slow_rank_is_not_taken_for_dead(tmp_path):
    assert [status for status, _, _ in Nodes(tmp_path, 2, impatient, dawdle).finish()] == [0, 0]


SCRIPT = """
import ctypes, os, pathlib, signal, sys
from fanin.distributed import launch

def stall():
    pathlib.Path(sys.argv[1], str(os.getpid())).touch()
    ctypes.PyDLL(None).sleep(1000)

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    launch(stall, 1)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_its_parent(ending, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    parent = psutil.Popen([sys.executable, script, tmp_path], stderr=subprocess.DEVNULL, env=variables)
    try:
        wait_until(lambda: any(tmp_path.glob("[0-9]*")))
        children = parent.children(recursive=True)
        listening = [each for each in parent.net_connections("all") if each.status == "LISTEN"]
        parent.send_signal(ending)
        parent.wait(SECONDS)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            parent.kill()
    assert children
    assert not listening
    wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
