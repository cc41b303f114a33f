"""Starts ranks on this machine, and ends them all together."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import multiprocessing.connection
import operator
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist

from fanin.distributed.group import LOOPBACK, enter, fail
from fanin.distributed.watch import Fault, patience
from fanin.machine import total_memory

T = TypeVar("T")

_EXIT_SECONDS = 10.0
_PR_SET_PDEATHSIG = 1
_BYTES_OF_TORCH = 200 << 20


class RankError(ChildProcessError):
    """A rank failed, died or hung. The message says which and why; `__cause__` has its traceback, if any."""

    def __init__(self, message: str, rank: int = 0) -> None:
        super().__init__(message)
        self.rank = rank


def launch(function: Callable[..., T], workers: int, *args: Any) -> T:
    """Calls `function(*args)` in so many new processes, which form a group, and returns rank 0's result.

    They share this process's threads among them, listen on loopback only, and do not outlive it. As with
    `multiprocessing`, they import the function's module, so a script needs `if __name__ == "__main__"`.

    Raises:
        RankError: once every rank has been stopped, if one raised an error, died or hung.
    """
    check_workers(workers)
    return _run([_packed(function, args)] * workers)


def check_workers(workers: int) -> None:
    if operator.index(workers) < 1:
        raise ValueError(f"workers must be at least 1, not {workers}")
    if workers * _BYTES_OF_TORCH > total_memory():
        raise ValueError(f"{workers:,} workers do not fit in this machine's memory, even without data")


def launch_each(function: Callable[..., T], arguments: Iterable[tuple[Any, ...]]) -> T:
    """`launch`, with a rank for each tuple of arguments."""
    return _run([_packed(function, each) for each in arguments])


def _packed(*values: Any) -> bytes:
    # Not multiprocessing's own pickler, for which torch would share tensors through one more socket.
    return pickle.dumps(values, pickle.HIGHEST_PROTOCOL)


def _unpacked(data: bytes) -> Any:
    """Only for what a parent and its child tell each other, through their own pipe."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse .*(beta|invariant)")
        return pickle.loads(data)


def _run(calls: list[bytes]) -> Any:
    patience()
    workers = len(calls)
    context, threads = multiprocessing.get_context("spawn"), torch.get_num_threads()
    processes: list[Any] = []
    pipes: list[Any] = []
    with tempfile.TemporaryDirectory(prefix="fanin-") as folder:
        try:
            for rank in range(workers):
                near, far = context.Pipe()
                share = max(1, threads // workers)
                process = context.Process(target=_rank_main, args=(far, rank, workers, folder, share))
                process.start()
                far.close()
                processes.append(process)
                pipes.append(near)
            # A rank that never reads must not keep this thread from noticing.
            threading.Thread(target=_send_to_all, args=(pipes, calls), daemon=True).start()
            result = _outcome(processes, pipes)
            for process in processes:
                process.join(_EXIT_SECONDS)
            return result
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.join()


def _send_to_all(pipes: list[Any], calls: list[bytes]) -> None:
    with contextlib.suppress(OSError):
        for pipe in pipes:
            pipe.send_bytes(calls.pop(0))


def _outcome(processes: list[Any], pipes: list[Any]) -> Any:
    running, results = set(range(len(pipes))), {}
    while running:
        # A dead rank's pipe stays open while a process that it forked lives, hence the timeout.
        multiprocessing.connection.wait([pipes[rank] for rank in running], timeout=1.0)
        for rank in sorted(running):
            if processes[rank].exitcode is None and not pipes[rank].poll():
                continue
            if (message := _message(pipes[rank])) is None:
                raise _death(processes[rank], rank)
            fault, value = message
            if fault is not None:
                _raise(fault, value, processes, pipes, running - {rank})
            running.remove(rank)
            results[rank] = value
    return results[0]


def _message(pipe: Any) -> tuple[Fault | None, Any] | None:
    try:
        return _unpacked(pipe.recv_bytes()) if pipe.poll() else None
    except (EOFError, OSError):
        return None


def _raise(fault: Fault, trace: str, processes: list[Any], pipes: list[Any], unheard: set[int]) -> NoReturn:
    """The rank at fault knows more than the one that reports it, and so does its exit status."""
    if fault.rank in unheard and pipes[fault.rank].poll(1.0):
        if (message := _message(pipes[fault.rank])) is None:
            raise _death(processes[fault.rank], fault.rank)
        trace = message[1] if message[0] == fault else trace
    raise RankError(fault.message, fault.rank) from (Exception(f"\n{trace}") if trace else None)


def _death(process: Any, rank: int) -> RankError:
    process.join(_EXIT_SECONDS)
    if (status := process.exitcode) is None or status >= 0:
        return RankError(f"rank {rank} died: it exited with status {status} before it had finished", rank)
    name = {each.value: each.name for each in signal.Signals}.get(-status, f"signal {-status}")
    guess = ", as happens when memory runs out" if name == "SIGKILL" else ""
    return RankError(f"rank {rank} died: it was killed by {name}{guess}", rank)


def _rank_main(pipe: Any, rank: int, ranks: int, folder: str, threads: int) -> None:
    # Ctrl-C reaches the whole group of processes, and the parent ends the ranks.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    if sys.platform == "linux":
        # That thread cannot run while a library such as METIS holds Python's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    torch.set_num_threads(threads)
    os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(ranks), OMP_NUM_THREADS=str(threads))

    sending = threading.Lock()

    def reply(fault: Fault | None, value: Any = "") -> None:
        sys.stdout.flush()
        with sending:  # the watch may report a fault while a result is on its way
            pipe.send_bytes(_packed(fault, value))

    try:
        enter(dist.FileStore(os.path.join(folder, "store"), -1), rank, ranks, LOOPBACK, reply, None)
        function, args = _unpacked(pipe.recv_bytes())
        result = function(*args)
        reply(None, None if rank else result)
    except BaseException as error:
        reply(fail(error), traceback.format_exc())
        os._exit(1)


def _end_with_parent(folder: str) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)
