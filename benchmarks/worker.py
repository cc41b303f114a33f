"""A contender's process: reads one request a line, checks and times it, and answers with one line."""

from __future__ import annotations

import ctypes
import gc
import importlib
import json
import os
import re
import resource
import signal
import sys
import traceback
from bisect import insort
from functools import lru_cache
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from benchmarks import checking
from benchmarks.datasets import Dataset
from benchmarks.suite import FANIN, Case, Contender, Record, Task, Trial
from benchmarks.suites import SUITES

# On a virtual machine, pages that the host has taken back make the first few runs several times slower.
_SETTLING_RUNS = 8
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)
_load_dataset = lru_cache(maxsize=1)(Dataset)


def status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def resident_bytes() -> int:
    gc.collect()
    _libc.malloc_trim(0)
    return status_bytes("VmRSS")


def _repeat(trial: Trial, seconds: float) -> list[float]:
    """Sorted times of runs that fill `seconds`, or up to four times as long until the best is confirmed."""
    samples: list[float] = []
    began = perf_counter()
    while True:
        start = perf_counter()
        trial.run()
        end = perf_counter()
        insort(samples, end - start)
        confirmed = len(samples) >= _SETTLING_RUNS and samples[1] < 1.05 * samples[0]
        if end - began >= (seconds if confirmed else 4 * seconds):
            return samples


def measure(contender: Contender, task: Task, seconds: float) -> Record:
    trial = contender.prepare(task)
    prepared = resident_bytes()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    start = perf_counter()
    found = trial.probe()
    first = perf_counter() - start
    error = checking.error(found, task.reference)
    if error > checking.TOLERANCE[task.case.dtype]:
        return {"status": "wrong", "reason": f"relative error {error:.2g}"}
    trial.after_probe()
    samples = _repeat(trial, seconds)
    return {
        "status": "ok",
        "seconds": samples[0],
        "median_seconds": np.median(samples),
        "first_seconds": first,
        "runs": len(samples),
        "error": error,
        "prepared_bytes": prepared,
        "peak_bytes": status_bytes("VmHWM"),
    }


def _answer(contender: Contender, request: Record) -> Record:
    try:
        with np.load(request["reference"]) as reference:
            dataset = _load_dataset(Path(request["dataset"]))
            task = Task(Case(**request["case"]), dataset, dict(reference), request["graph_as"])
        return measure(contender, task, request["seconds"])
    except Exception as problem:
        if isinstance(problem, MemoryError) or re.search("allocate memory|bad_alloc", str(problem)):
            return {"status": "memory", "reason": "reached the memory cap"}
        traceback.print_exc()
        return {"status": "failed", "reason": type(problem).__name__}  # the message may hold paths


def serve(suite: str, name: str, threads: int, memory_cap: int) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # a paused worker would not notice its parent's end
    resource.setrlimit(resource.RLIMIT_DATA, (memory_cap, memory_cap))
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print

    contender = SUITES[suite].contenders[name]
    modules = [importlib.import_module(library) for library in ("torch", *contender.libraries)]
    torch.set_num_threads(threads)
    torch.ones(1, requires_grad=True).exp().backward(torch.ones(1))  # torch's first backward imports SymPy
    versions = {module.__name__: getattr(module, "__version__", None) for module in modules}
    imported = resident_bytes()
    gc.freeze()  # or every collection walks all that was imported
    print(json.dumps(versions), file=answers)
    for line in sys.stdin:
        answer = _answer(contender, json.loads(line))
        if name == FANIN:  # or its idle buffers would count in the next case's memory
            gc.collect()
            sys.modules["fanin"].empty_cache()
        print(json.dumps(answer | {"imported_bytes": imported, "idle_bytes": resident_bytes()}), file=answers)


if __name__ == "__main__":
    serve(**json.loads(sys.argv[1]))
