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
from benchmarks.hardware import status_bytes
from benchmarks.suite import FANIN, FORWARD, Case, Contender, Record, Task, Trial
from benchmarks.suites import SUITES

# On a virtual machine, pages that the host has taken back make the first few runs several times slower.
_SETTLING_RUNS = 8
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)
_load_dataset = lru_cache(maxsize=1)(Dataset)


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


class Timing:
    """A contender's case, and its times so far."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.samples: list[float] = []

    def start(self, task: Task, seconds: float) -> Record:
        prepared = resident_bytes()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        checked = checking.check(self.trial, task)
        if checked["status"] != "ok":
            return checked
        self.samples += [checked["first_seconds"]] * self.trial.is_always_cold
        return (
            checked | self.go_on(seconds) | {"prepared_bytes": prepared, "peak_bytes": status_bytes("VmHWM")}
        )

    def go_on(self, seconds: float) -> Record:
        self.samples += _repeat(self.trial, seconds)
        times = {"seconds": min(self.samples), "median_seconds": np.median(self.samples)}
        return {"status": "ok", "runs": len(self.samples)} | times | self.trial.figures()


class Server:
    def __init__(self, name: str, contender: Contender) -> None:
        self.name, self.contender = name, contender
        self.imported = resident_bytes()
        self.timing: Timing | None = None

    def answer(self, request: Record) -> Record:
        """A request is for a new case, or for the last one `again` if that was to be kept."""
        if "again" in request:
            assert self.timing
            return self.timing.go_on(request["again"])
        self._forget()
        answer = self._measure(request)
        if not request["keep"]:
            self._forget()
        return answer | {"imported_bytes": self.imported, "idle_bytes": resident_bytes()}

    def _measure(self, request: Record) -> Record:
        try:
            case, file = Case(**request["case"]), Path(request["reference"])
            with np.load(file) as reference:
                dataset = _load_dataset(Path(request["dataset"]))
                task = Task(case, dataset, dict(reference), request["graph_as"], scratch=file.parent)
            torch.set_grad_enabled(case.mode != FORWARD)
            self.timing = Timing(self.contender.prepare(task))
            return self.timing.start(task, request["seconds"])
        except Exception as problem:
            if isinstance(problem, MemoryError) or re.search("allocate memory|bad_alloc", str(problem)):
                return {"status": "memory", "reason": "reached the memory cap"}
            traceback.print_exc()
            return {"status": "failed", "reason": type(problem).__name__}  # the message may hold paths

    def _forget(self) -> None:
        self.timing = None
        if self.name == FANIN:  # or its idle buffers would count in the next case's memory
            gc.collect()
            sys.modules["fanin"].empty_cache()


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
    server = Server(name, contender)
    gc.freeze()  # or every collection walks all that was imported
    print(json.dumps(versions), file=answers)
    for line in sys.stdin:
        print(json.dumps(server.answer(json.loads(line))), file=answers)


if __name__ == "__main__":
    serve(**json.loads(sys.argv[1]))
