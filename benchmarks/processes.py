"""Starts, pauses and ends the contenders' processes."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from benchmarks import ROOT
from benchmarks.suite import Contender, Record

_START_SECONDS = 120
# Torch's own switch, THP_MEM_ALLOC_ENABLE, gains as much on large outputs but slows those of a few MB.
_HUGE_PAGES = ["glibc.malloc.hugetlb=1"]
_KEEP_HEAP = ["glibc.malloc.mmap_max=0", f"glibc.malloc.trim_threshold={1 << 40}"]


def _environment(options: Namespace) -> dict[str, str]:
    variables = {
        "OMP_NUM_THREADS": str(options.threads),
        "MKL_NUM_THREADS": str(options.threads),
        "OMP_PROC_BIND": "true",  # unbound, two threads that wake together may share a core for a second
        "DGLBACKEND": "pytorch",
        "PYTHONWARNINGS": "ignore",
        "TORCHINDUCTOR_CACHE_DIR": str(options.cache.absolute() / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a pool of compilers would outlive the pause
    }
    if tunables := _HUGE_PAGES * options.huge_pages + _KEEP_HEAP * options.keep_heap:
        variables["GLIBC_TUNABLES"] = ":".join(tunables)
    return os.environ | variables


def measure_hardware(options: Namespace) -> Record:
    command = [sys.executable, "-m", "benchmarks.hardware"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=_environment(options)))


class Worker:
    """One contender's process, started on demand.

    It is paused between requests: OpenMP threads spin after their work, and would take a core from whoever
    is timed next.
    """

    def __init__(self, name: str, contender: Contender, options: Namespace) -> None:
        self.name = name
        self.options = options
        self.versions: Record = {}
        self.process: subprocess.Popen[str] | None = None
        self.python: Path | None = Path(sys.executable)
        if contender.environment:
            self.python = (
                options.peers and options.peers.absolute() / contender.environment / "bin" / "python"
            )

    def ask(self, request: Record) -> Record:
        if not (self.python and self.python.exists()):
            return {"status": "missing", "reason": "not under --peers"}
        try:
            process = self.process or self._start()
            process.send_signal(signal.SIGCONT)
            print(json.dumps(request), file=process.stdin, flush=True)
            answer = self._read(self.options.timeout)
            process.send_signal(signal.SIGSTOP)
            return answer
        except TimeoutError as problem:
            self.close()
            return {"status": "timeout", "reason": str(problem)}
        except (ChildProcessError, BrokenPipeError) as problem:
            self.close()
            return {"status": "failed", "reason": str(problem)}

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def _start(self) -> subprocess.Popen[str]:
        options = self.options
        settings = {
            "suite": options.suite,
            "name": self.name,
            "threads": options.threads,
            "memory_cap": int(options.memory * 1e9),
        }
        self.process = subprocess.Popen(
            [str(self.python), "-m", "benchmarks.worker", json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=_environment(options),
            text=True,
        )
        self.versions = self._read(_START_SECONDS)
        return self.process

    def _read(self, seconds: float) -> Record:
        assert self.process and self.process.stdout
        if not select.select([self.process.stdout], [], [], seconds)[0]:
            raise TimeoutError(f"stopped after {seconds:g} s")
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise ChildProcessError(f"its process ended with status {self.process.wait()}")
