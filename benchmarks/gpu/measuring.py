"""Checks, times and weighs one contender, in this process."""

from __future__ import annotations

import gc
import statistics
import traceback
from collections.abc import Callable
from time import perf_counter

import torch

from benchmarks import checking
from benchmarks.gpu.cases import Prepare
from benchmarks.suite import Record, Task

_SAMPLES = 5


def _seconds_each(run: Callable[[], object], calls: int, device: str) -> float:
    """Calls are queued back to back, as in training, so the slower of host and device sets the time."""
    wait = torch.get_device_module(device).synchronize
    wait()
    start = perf_counter()
    for _ in range(calls):
        run()
    wait()
    return (perf_counter() - start) / calls


def _measure(prepare: Prepare, task: Task, seconds: float) -> Record:
    is_gpu = task.device != "cpu"
    if is_gpu:  # or the last contender's garbage would be freed while this one is weighed
        gc.collect()
    before = torch.cuda.memory_allocated() if is_gpu else 0
    trial = prepare(task)
    checked = checking.check(trial, task)
    if checked["status"] != "ok":
        return checked
    if is_gpu:
        torch.cuda.reset_peak_memory_stats()
    once = _seconds_each(trial.run, 1, task.device)
    calls = max(int(seconds / _SAMPLES / once), 1)
    samples = [_seconds_each(trial.run, calls, task.device) for _ in range(_SAMPLES)] if seconds else [once]
    return checked | {
        "seconds": min(samples),
        "median_seconds": statistics.median(samples),
        "runs": calls * len(samples),
        # Inputs and the graph count too. The interpreter's tensors are not weighed.
        "peak_bytes": torch.cuda.max_memory_allocated() - before if is_gpu else None,
    }


def measure(prepare: Prepare, task: Task, seconds: float) -> Record:
    try:
        return _measure(prepare, task, seconds)
    except torch.OutOfMemoryError:
        return {"status": "memory", "reason": "does not fit on the device"}
    except Exception as problem:
        traceback.print_exc()
        return {"status": "failed", "reason": type(problem).__name__}  # the message may hold paths
