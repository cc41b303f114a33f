"""Stops every rank when one fails, dies or hangs, and says which and why.

Torch's own timeout cannot tell a slow rank from a dead one, and names neither. Here rank 0 and each other
rank watch one another, and rank 0 passes on the first fault that it learns of.
"""

from __future__ import annotations

import os
import selectors
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import psutil
import torch.distributed as dist

from fanin.distributed.links import Link, named
from fanin.distributed.pulse import Pulse

_SILENCE_SECONDS, _PATIENCE_SECONDS = 30.0, 300.0
_TICKS_IN_A_SILENCE, _PULSE_SECONDS = 30, 0.5
# A waiting process still spends a little on its connections.
_IDLE_SHARE_OF_A_CORE = 0.02
_WAITING_MODULES = ("torch.distributed", "fanin.graph.exchange")
_LONGEST_MESSAGE = 4000
_ECHO_SECONDS = 1.0


class Fault(NamedTuple):
    rank: int
    message: str


def patience() -> float:
    """For how many seconds ranks wait for one that does nothing."""
    text = os.environ.get("FANIN_TIMEOUT") or str(_PATIENCE_SECONDS)
    try:
        if 1 <= float(text) <= 1e8:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"FANIN_TIMEOUT must be a number of seconds from 1 to 1e8, not {text!r}")


def failure(rank: int, error: BaseException) -> Fault:
    kind = "" if isinstance(error, ValueError | OSError | FloatingPointError) else type(error).__name__
    cause = ": ".join(filter(None, (kind, " ".join(str(error).splitlines()))))
    return Fault(rank, f"rank {rank} failed: {cause}"[:_LONGEST_MESSAGE])


class Watch:
    """A thread that ends this process at the first fault, after it has told the others and `report`.

    Args:
        launcher: the id of the parent process, if the run must not outlive it.
    """

    def __init__(
        self, rank: int, links: dict[int, Link], report: Callable[[Fault], None], launcher: int | None
    ) -> None:
        self._rank, self._links, self._report, self._launcher = rank, links, report, launcher
        self.set_patience(patience())
        # In ticks and not by the clock, so that a run that is suspended as a whole can go on.
        self._silent_ticks = dict.fromkeys(links, 0)
        self._idle_ticks, self._work_of_children, self._has_asked = 0, 0.0, False
        self._heard: dict[int, dict[str, Any]] = {}
        self._ended: list[int] = []
        self._closed, self._stopping = threading.Event(), threading.Lock()
        self._pulse = Pulse([link.socket for link in links.values()], _PULSE_SECONDS)
        self._thread = threading.Thread(target=self._run, name="fanin watch", daemon=True)
        self._thread.start()

    def set_patience(self, seconds: float) -> None:
        self._patience, self._silence = seconds, min(_SILENCE_SECONDS, seconds)
        self._tick = self._silence / _TICKS_IN_A_SILENCE

    def fail(self, error: BaseException) -> Fault:
        """Tells the others of an error in this rank. Does not return if it only echoes another's fault."""
        fault = failure(self._rank, error)
        # That is how torch reports a lost connection, perhaps before the watch has heard why it was lost.
        if isinstance(error, RuntimeError):
            time.sleep(_ECHO_SECONDS)
            if self._ended:
                fault = fault._replace(message=f"{named(self._ended)} ended early, and {fault.message}")
        with self._stopping:
            self._closed.set()
            self._tell(fault=fault)
        return fault

    def close(self) -> None:
        """Says that this rank ends on purpose, and awaits the answer, since closing could lose the news."""
        self._leave()
        self._thread.join()
        self._pulse.stop()

    def _leave(self) -> None:
        with self._stopping:
            if not self._closed.is_set():
                self._closed.set()
                self._tell(ended=True)

    def _tell(self, **message: Any) -> None:
        for link in self._links.values():
            link.send(**message)

    def _stop(self, fault: Fault) -> NoReturn:
        with self._stopping:
            if self._closed.is_set():
                raise SystemExit
            try:
                self._tell(fault=fault)
                self._report(fault)
            finally:
                # The main thread is blocked in torch, where no exception can reach it.
                os._exit(1)

    def _is_needed(self) -> bool:
        """Also after the others have ended, since this rank may go on to wait for them."""
        return bool(self._silent_ticks) or not self._closed.is_set()

    def _run(self) -> None:
        selector = selectors.DefaultSelector()
        for rank, link in self._links.items():
            selector.register(link.socket, selectors.EVENT_READ, rank)
        has_joined = False
        while self._is_needed():
            start, work = time.monotonic(), time.process_time() - time.thread_time()
            while (left := start + self._tick - time.monotonic()) > 0 and self._is_needed():
                if not self._silent_ticks:
                    self._closed.wait(left)
                    continue
                for key, _ in selector.select(left):
                    self._read(key.data)
                    if key.data in self._ended:
                        selector.unregister(key.fileobj)
            if has_joined and not dist.is_initialized():
                self._leave()
            has_joined = dist.is_initialized()
            work = time.process_time() - time.thread_time() - work
            self._check_silence()
            self._check_progress(is_idle=work < _IDLE_SHARE_OF_A_CORE * self._tick)

    def _read(self, rank: int) -> None:
        try:
            messages = self._links[rank].receive()
        except BlockingIOError:
            return
        except (OSError, ValueError):
            self._stop(Fault(rank, f"rank {rank} died: it was killed, crashed or ran out of memory"))
        self._silent_ticks[rank] = 0
        for message in messages:
            if "fault" in message:
                self._stop(Fault(*message["fault"]))
            if "ended" in message:
                self._links[rank].send(ended=True)
                self._ended.append(rank)
                del self._silent_ticks[rank]
                # Its last step may have ended this rank's wait, before the main thread has woken.
                self._idle_ticks = 0
                return
            self._heard[rank] = message["idle"]

    def _check_silence(self) -> None:
        if self._launcher not in (None, os.getppid()):
            self._stop(Fault(self._rank, f"the process that started rank {self._rank} died"))
        for rank in self._silent_ticks:
            self._silent_ticks[rank] += 1
            if self._silent_ticks[rank] > _TICKS_IN_A_SILENCE:
                silence = f"rank {rank} has not answered for {self._silence:g} s"
                self._stop(Fault(rank, f"{silence}: it is frozen, or its machine or the network is down"))

    def _check_progress(self, is_idle: bool) -> None:
        """Once rank 0 has long been idle, it keeps asking the others whether they have too."""
        self._idle_ticks = self._idle_ticks + 1 if is_idle else 0
        if self._idle_ticks * self._tick >= self._patience and self._works_unseen():
            self._idle_ticks = 0
        state = _main_thread() if self._idle_ticks * self._tick >= self._patience else {}
        if not self._silent_ticks:
            if state and state["waits"]:
                place = f"rank {self._rank} has waited at {state['at']} {self._how_long()}"
                self._stop(Fault(self._ended[0], f"{named(self._ended)} ended early, and {place}"))
        elif self._rank:
            if self._heard.pop(0, None) is not None:
                self._tell(idle=state)
        elif not state:
            self._heard.clear()
            self._has_asked = False
        elif not self._has_asked or self._heard.keys() >= self._silent_ticks.keys():
            if self._has_asked:
                self._judge({0: state} | {rank: self._heard.pop(rank) for rank in sorted(self._silent_ticks)})
            self._has_asked = True
            self._tell(idle={})

    def _works_unseen(self) -> bool:
        """Whether it waits for a disk, or processes of its own, such as a loader's, have computed."""
        process, before = psutil.Process(), self._work_of_children
        try:
            self._work_of_children = sum(child.cpu_times().user for child in process.children(recursive=True))
        except psutil.Error:
            return True
        has_worked = abs(self._work_of_children - before) > _IDLE_SHARE_OF_A_CORE * self._patience
        return has_worked or process.status() == psutil.STATUS_DISK_SLEEP

    def _judge(self, states: dict[int, dict[str, Any]]) -> None:
        """A run hangs when no rank has worked for long, and one of them waits for another."""
        if not all(states.values()) or not any(each["waits"] for each in states.values()):
            return
        advice = self._how_long()
        for rank, each in states.items():
            if not each["waits"]:
                self._stop(Fault(rank, f"rank {rank} hangs at {each['at']}: it has done nothing {advice}"))
        places = "; ".join(f"rank {rank} at {each['at']}" for rank, each in list(states.items())[:8])
        self._stop(Fault(0, f"the ranks have waited for each other {advice}: {places}"))

    def _how_long(self) -> str:
        return f"for {self._patience:g} s (FANIN_TIMEOUT sets how long)"


def _main_thread() -> dict[str, Any]:
    """Where it is, and whether it waits there for other ranks."""
    stack = list(traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0]))
    modules = [frame.f_globals.get("__name__", "") for frame, _ in stack]
    outside = (place for place, module in zip(stack, modules, strict=True) if not module.startswith("torch."))
    frame, line = next(outside, stack[0])
    place = f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
    return {"at": place, "waits": modules[0].startswith(_WAITING_MODULES)}
