"""Large outputs, on huge pages and reused: faulting in fresh memory costs more than most kernels.

Idle and live buffers together stay within 1.5 times the most that was live at once, and the operating system
may take the pages of large idle ones back whenever it needs them.
"""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

SMALLEST_POOLED = 1 << 20
_HUGE_PAGE = 1 << 21
_SMALLEST_RECLAIMABLE = 1 << 26  # marking pages as reclaimable costs time, so small buffers go without
# With no slack, a step whose buffers differ in size would give one up and fault in another every time.
_MOST_HELD = 1.5
_KEPT_SCRATCH = 1 << 22
_local = threading.local()
# Otherwise a forked child would write into its parent's tensors. Windows has neither the flag nor forks.
_PRIVATE: dict[str, Any] = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}


def _advise(region: mmap.mmap, advice: str) -> None:
    if hasattr(mmap, advice):
        with contextlib.suppress(OSError):  # a kernel built without the feature
            region.madvise(getattr(mmap, advice))


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: list[mmap.mmap] = []
        # A tensor can die on any thread at any time, even while this one holds the lock.
        self.returned: deque[mmap.mmap] = deque()
        self.held = 0
        self.most_live = 0

    def take(self, size: int) -> mmap.mmap:
        with self.lock:
            self._collect()
            most_live = max(self.most_live, self.held - sum(map(len, self.idle)) + size)
            room = int(most_live * _MOST_HELD) - size
            # A loose fit is still better than giving up an idle buffer to fault in a new one.
            loosest = size * (1.25 if self.held <= room else 4)
            fitting = [region for region in reversed(self.idle) if size <= len(region) <= loosest]
            if fitting:
                region = min(fitting, key=len)
                self.idle.remove(region)
                return region
            self._shrink(room)
            try:
                region = mmap.mmap(-1, size, **_PRIVATE)
            except OSError as error:
                raise torch.OutOfMemoryError(f"Fanin could not allocate {size:,} bytes") from error
            self.held, self.most_live = self.held + size, most_live
        _advise(region, "MADV_HUGEPAGE")
        return region

    def give_back(self, region: mmap.mmap) -> None:
        if len(region) >= _SMALLEST_RECLAIMABLE:
            _advise(region, "MADV_FREE")
        self.returned.append(region)

    def clear(self) -> None:
        with self.lock:
            self._collect()
            self._shrink(0)
            self.most_live = self.held

    def _collect(self) -> None:
        while self.returned:
            self.idle.append(self.returned.popleft())

    def _shrink(self, limit: int) -> None:
        while self.idle and self.held > limit:
            self.held -= len(self.idle.pop(0))


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_pool, "lock", threading.Lock()))


class _Lease(np.ndarray):
    """The owner of a tensor's memory, which torch lets go of with the tensor's last view."""

    def __del__(self, give_back: Callable[[Any], None] = _pool.give_back) -> None:
        give_back(self.base)


@functools.cache
def _model(dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device="cpu")


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Like `torch.empty`, on the CPU."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST_POOLED:
        return _model(dtype).new_empty(*shape or [()])  # half the time of `torch.empty`
    lease = _Lease(size, np.uint8, _pool.take(-(-size // _HUGE_PAGE) * _HUGE_PAGE))
    # Reshaped in place, since autograd forbids some changes to an output that is a view.
    return torch.frombuffer(lease, dtype=dtype).resize_(shape)


def kept_apart(size: int) -> int:
    """A size in bytes, padded so that two threads' memory shares no pair of cache lines."""
    return -(-size // 128) * 128 + 128


def scratch(size: int) -> torch.Tensor:
    """At least `size` bytes, which are this thread's until it asks again."""
    if size > _KEPT_SCRATCH:
        return empty((size,), torch.uint8)
    if not hasattr(_local, "scratch"):
        _local.scratch = torch.empty(_KEPT_SCRATCH, dtype=torch.uint8, device="cpu")
    return _local.scratch


class Alive(list[torch.Tensor]):
    """Tensors that kernels know only by their addresses."""

    def scratch(self, size: int) -> int:
        self.append(scratch(size))
        return self[-1].data_ptr()


def empty_cache() -> None:
    """Gives the buffers that Fanin keeps for reuse back to the operating system."""
    _pool.clear()
