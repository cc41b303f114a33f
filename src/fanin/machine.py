"""How much memory this process may use."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_ROOT = Path("/")


def total_memory() -> int:
    """The machine's bytes, or fewer where a container or a batch job limits them. psutil knows no limits."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # no such group here, or the limit is "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """Of Linux's control group for this process, and of those above it. A container's own is the top one."""
    groups = _ROOT / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):  # version 2, or version 1
            group, name = PurePosixPath(path.lstrip("/")), "limit_in_bytes" if controllers else "max"
            for each in (group, *group.parents):
                yield _ROOT / "sys/fs/cgroup" / controllers / each / f"memory.{name}"
