import os
import subprocess
import sys

import pytest
import torch

from fanin.native import jit, threads
from fanin.native.code import Function


@pytest.mark.parametrize("has_openmp", [True, False])
@pytest.mark.parametrize(("jobs", "team"), [(0, 1), (1, 1), (2, 5), (1000, 1), (1000, 3), (1000, 8)])
def test_each_job_runs_once(monkeypatch, has_openmp, jobs, team):
    if not has_openmp:
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    code = Function()
    with threads.job_loop(code, threads.thread_number(code)) as (job, block):
        block.let(f"atomicrmw add ptr {block.address('i64', code.word(0, 'ptr'), job)}, i64 1 monotonic")
    counts = torch.zeros(jobs + 1, dtype=torch.int64)
    threads.run(jit.Kernel(code), [counts.data_ptr()], jobs, team)
    assert counts.tolist() == [1] * jobs + [0]


SCRIPT = """
import multiprocessing, torch, fanin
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
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_workers_and_eight_processes_at_once_with_a_read_only_home(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    (home := tmp_path / "home").mkdir(mode=0o500)
    environment = {**os.environ, "HOME": str(home), "XDG_CACHE_HOME": str(home)}
    result = subprocess.run(
        [sys.executable, script], env=environment, cwd=home, capture_output=True, text=True, timeout=180
    )
    assert result.stdout.strip() == str([0] * 8), result.stderr
    assert list(home.iterdir()) == []
