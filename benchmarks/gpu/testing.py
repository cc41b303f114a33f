"""Runs the Triton back end's tests in several processes, since building kernels is most of their time.

In each process this module is also the pytest plugin that picks its share.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks import ROOT

ALL = (
    *("tests/backends", "-k", "triton"),
    # These need no GPU, and `make test` runs them.
    *("--ignore", "tests/backends/triton/test_builds.py"),
    # One process would build hundreds of kernels. The Triton tests have their own random programs.
    *("--deselect", "tests/backends/test_programs.py::test_random_programs"),
)
SMOKE = ("tests/backends/triton/test_jobs.py",)


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--share", help="I/N: run every N-th test, starting from the I-th")


def pytest_collection_finish(session: Any) -> None:
    first, step = map(int, session.config.getoption("share").split("/"))
    session.items[:] = session.items[first::step]


def run_tests(selection: Sequence[str], processes: int, seconds: float) -> dict[str, Any]:
    def run_share(share: int) -> Counter[str]:
        command = [sys.executable, "-m", "pytest", "-q", "-p", __name__, f"--share={share}/{processes}"]
        try:
            done = subprocess.run(
                [*command, *selection],
                cwd=ROOT,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                capture_output=True,
                text=True,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            return Counter({"processes out of time": 1})
        summary = done.stdout.strip().rpartition("\n")[2]
        counts = Counter({word: int(n) for n, word in re.findall(r"(\d+) (passed|failed|skipped)", summary)})
        if done.returncode:
            print(done.stdout, done.stderr, file=sys.stderr)
            counts["processes that failed"] = 1
        return counts

    with ThreadPoolExecutor(processes) as pool:
        counts = sum(pool.map(run_share, range(processes)), Counter())
    return {"ok": counts["passed"] > 0 and counts.keys() <= {"passed", "skipped"}, "counts": dict(counts)}
