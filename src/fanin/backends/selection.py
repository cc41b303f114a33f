"""Which back end runs a program."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.program.program import Program


class Backend(Protocol):
    name: str

    def runs_on(self, device: torch.device) -> bool: ...

    def refusal(self, program: Program) -> str | None:
        """Why the `torch` back end must run this traced program and its gradients instead, if it must."""

    def run(
        self, program: Program, graph: Graph, inputs: Sequence[Tensor], scalars: Sequence[float]
    ) -> list[Tensor]:
        """The program's outputs, as new tensors. The inputs have been checked."""


NAMES = ("llvm", "torch")
_chosen: ContextVar[str | None] = ContextVar("fanin_backend", default=None)


@functools.cache
def named(name: str) -> Backend:
    if name == "llvm":
        from fanin.backends.llvm import LlvmBackend

        return LlvmBackend()
    from fanin.backends.torch import TorchBackend

    return TorchBackend()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Runs the programs called inside on "llvm" or "torch". Their backward passes follow, wherever they run."""
    if name not in NAMES:
        raise ValueError(f"unknown back end {name!r}; choose from {', '.join(NAMES)}")
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def choose(program: Program, device: torch.device) -> tuple[Backend, str | None]:
    """The back end, and the reason if it is `torch` only because no kernel could be made."""
    return _choose(program, device, _chosen.get())


@functools.lru_cache(maxsize=1024)
def _choose(program: Program, device: torch.device, name: str | None) -> tuple[Backend, str | None]:
    if name is None and device.type != "cpu":
        return named("torch"), f"no kernels are generated for {device.type} tensors"
    backend = named(name or "llvm")
    if not backend.runs_on(device):
        raise ValueError(f"the {backend.name} back end cannot run on device {device}")
    reason = backend.refusal(program)
    return (backend, None) if reason is None else (named("torch"), reason)
