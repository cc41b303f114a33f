"""What the machine is, how fast it can move and multiply, and how much of its memory a process holds."""

from __future__ import annotations

import json
import os
import platform
import re
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks.suite import Record


def _best_seconds(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=15))


def _bytes_per_second() -> float:
    # NumPy asks for huge pages and torch brings the threads. Both arrays are far larger than a cache.
    source, target = (torch.from_numpy(np.ones(1 << 26, np.float32)) for _ in range(2))
    copying = 2 * source.nbytes / _best_seconds(lambda: target.copy_(source))
    return max(copying, source.nbytes / _best_seconds(source.sum))


def _flops_per_second() -> float:
    # The BLAS that torch ships does not use every processor's widest vectors; oneDNN may.
    rows, width = 4096, 512
    x, weight, out = torch.ones(rows, width), torch.ones(width, width), torch.empty(rows, width)
    seconds = _best_seconds(lambda: torch.mm(x, weight, out=out))
    if torch.backends.mkldnn.is_available():
        x, weight = x.to_mkldnn(), weight.to_mkldnn()
        seconds = min(seconds, _best_seconds(lambda: torch.nn.functional.linear(x, weight)))
    return 2 * rows * width * width / seconds


def status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def describe() -> Record:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": models[0] if models else platform.machine(),
        "vectors": torch.backends.cpu.get_cpu_capability(),
        "cores": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    }


if __name__ == "__main__":  # a process of its own, with the contenders' threads
    rates = {"bytes_per_second": _bytes_per_second(), "flops_per_second": _flops_per_second()}
    print(json.dumps(describe() | rates))
