import ctypes
import ctypes.util
import os
import subprocess
import sys

import pytest
import torch

from fanin.native import jit, openmp, threads
from fanin.native.code import Function

# LLVM's OpenMP library or Intel's, where the system has one.
OTHER_OPENMP = ctypes.util.find_library("omp") or ctypes.util.find_library("iomp5")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc or its loader")


@pytest.fixture
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


def counted(jobs, team):
    """How often each job ran, and each thread number was given out, with one more place than there are."""
    code = Function()
    thread = threads.thread_number(code)
    code.let(f"atomicrmw add ptr {code.address('i64', code.word(1, 'ptr'), thread)}, i64 1 monotonic")
    with threads.job_loop(code, thread) as (job, block):
        block.let(f"atomicrmw add ptr {block.address('i64', code.word(0, 'ptr'), job)}, i64 1 monotonic")
    counts = torch.zeros(jobs + 1, dtype=torch.int64), torch.zeros(max(team, 4) + 1, dtype=torch.int64)
    threads.run(jit.Kernel(code), [tensor.data_ptr() for tensor in counts], jobs, team)
    return [tensor.tolist() for tensor in counts]


@pytest.mark.parametrize("has_openmp", [True, False])
@pytest.mark.parametrize(("jobs", "team"), [(0, 1), (1, 1), (2, 5), (1000, 1), (1000, 3), (1000, 8)])
def test_each_job_runs_once_and_only_on_the_team(monkeypatch, four_threads, has_openmp, jobs, team):
    if not has_openmp:
        monkeypatch.setattr(openmp, "region", lambda: None)
    runs, numbers = counted(jobs, team)
    assert runs == [1] * jobs + [0]
    assert set(numbers[: min(team, 4)]) == {1}
    assert not any(numbers[team:])


@on_linux
def test_a_small_team_does_not_end_torchs_other_threads(four_threads):
    torch.ones(1 << 18)
    before = set(os.listdir("/proc/self/task"))
    counted(100, 2)
    torch.ones(1 << 18)
    assert set(os.listdir("/proc/self/task")) <= before


PRELOADED = """
import ctypes, os, sys, torch
from fanin.native import openmp
from tests.native.test_threads import counted

torch.set_num_threads(4)
torch.ones(1 << 18)
before = set(os.listdir("/proc/self/task"))
for region in (openmp.region(), openmp.through_intel_interface(ctypes.CDLL(os.environ["LD_PRELOAD"]))):
    openmp.region = lambda: region
    print(counted(5, 3), set(os.listdir("/proc/self/task")) - before)
"""


@on_linux
@pytest.mark.skipif(OTHER_OPENMP is None, reason="needs LLVM's or Intel's OpenMP library")
def test_kernels_follow_torch_to_a_preloaded_library_through_either_interface(pytestconfig):
    environment = {**os.environ, "LD_PRELOAD": OTHER_OPENMP}
    command = [sys.executable, "-c", PRELOADED]
    result = subprocess.run(
        command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert result.stdout.splitlines() == ["[[1, 1, 1, 1, 1, 0], [1, 1, 1, 0, 0]] set()"] * 2, result.stderr


SCRIPT = """
import atexit, multiprocessing, torch, fanin
from fanin.native import openmp
from torch.utils.data import DataLoader

def work(_=None):
    edges = torch.arange(40_000).expand(2, -1) % 2000
    out = fanin.aggregate(edges, torch.ones(2000, 160))
    assert out.min() == out.max() == 20
    return out

def threaded_kernel(graph, x):
    torch.set_num_threads(2)
    assert fanin.aggregate(graph, x).numpy().min() == 20

if __name__ == "__main__":
    torch.set_num_threads(2)
    work()
    loader = DataLoader(range(4), num_workers=2, collate_fn=work, multiprocessing_context="fork")
    assert [out.mean() for out in loader] == [20] * 4
    arguments = fanin.Graph(torch.arange(40_000).expand(2, -1) % 2000), torch.ones(2000, 160)
    threaded_kernel(*arguments)
    children = [
        multiprocessing.get_context(method).Process(target=threaded_kernel, args=arguments, daemon=True)
        for method in ["spawn"] + ["fork"] * 7
    ]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    print([child.exitcode for child in children])
    openmp.region = lambda: None
    atexit.register(lambda: print(work().shape))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_workers_and_eight_processes_at_once_with_a_read_only_home(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    (home := tmp_path / "home").mkdir(mode=0o500)
    environment = {**os.environ, "HOME": str(home), "XDG_CACHE_HOME": str(home)}
    result = subprocess.run(
        [sys.executable, script], env=environment, cwd=home, capture_output=True, text=True, timeout=180
    )
    assert result.stdout.splitlines() == [str([0] * 8), "torch.Size([2000, 160])"], result.stderr
    assert list(home.iterdir()) == []
