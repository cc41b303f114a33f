"""Which back end runs a program."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import torch
from torch import Tensor

from fanin.backends.plans import KernelBackend
from fanin.backends.tiles import tiled
from fanin.graph import Graph
from fanin.program.program import Program


class Backend(Hashable, Protocol):
    name: str

    def runs_on(self, device: torch.device) -> bool: ...

    def refusal(self, program: Program) -> str | None:
        """Why the `torch` back end must run this traced program and its gradients instead, if it must."""

    def run(
        self, program: Program, graph: Graph, inputs: Sequence[Tensor], scalars: Sequence[float]
    ) -> list[Tensor]:
        """The program's outputs, as new tensors. The inputs have been checked."""


NAMES = ("llvm", "triton", "torch")
_OLDEST_GPU = (8, 0)
_NO_TRITON = "Triton is not installed (on Linux: pip install 'fanin[gpu]')"
_chosen: ContextVar[str | Backend | None] = ContextVar("fanin_backend", default=None)


@functools.cache
def named(name: str) -> Backend:
    if name == "llvm":
        from fanin.backends.llvm import LlvmBackend

        return LlvmBackend()
    if name == "triton":
        if importlib.util.find_spec("triton") is None:
            raise ModuleNotFoundError(_NO_TRITON, name="triton")
        from fanin.backends.triton import TritonBackend

        return TritonBackend()
    from fanin.backends.torch import TorchBackend

    return TorchBackend()


@contextmanager
def use_backend(name: str | Backend) -> Iterator[None]:
    """Runs the programs called inside on "llvm", "triton" or "torch", and their backward passes too.

    By default the device decides. On CPU tensors "triton" runs in Triton's interpreter, which is for tests.
    A back end may also be given as an object, such as `TritonBackend(schedule)`.
    """
    if name not in NAMES and not hasattr(name, "runs_on"):
        raise ValueError(f"unknown back end {name!r}; choose from {', '.join(NAMES)}")
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def is_chosen() -> bool:
    """Whether the caller is inside `use_backend`."""
    return _chosen.get() is not None


def choose(program: Program, device: torch.device) -> tuple[Backend, str | None]:
    """The back end, and the reason if it is `torch` only because no kernel could be made."""
    return _choose(program, device, _chosen.get())


def _obstacle(device: torch.device) -> str | None:
    """Why no kernel can run on a device."""
    if device.type == "cpu":
        return None
    if device.type != "cuda":
        return f"no kernels are generated for {device.type} tensors"
    if importlib.util.find_spec("triton") is None:
        return _NO_TRITON
    if torch.version.hip or torch.cuda.get_device_capability(device) < _OLDEST_GPU:
        return "Triton kernels need an NVIDIA GPU of compute capability 8.0 or later"
    return None


@functools.lru_cache(maxsize=1024)
def _choose(program: Program, device: torch.device, name: str | Backend | None) -> tuple[Backend, str | None]:
    if name is None and (obstacle := _obstacle(device)):
        return named("torch"), obstacle
    name = name or ("llvm" if device.type == "cpu" else "triton")
    backend = named(name) if isinstance(name, str) else name
    if not backend.runs_on(device):
        raise ValueError(f"the {backend.name} back end cannot run on device {device}")
    if (reason := backend.refusal(program)) is not None:
        return named("torch"), reason
    if isinstance(backend, KernelBackend) and program.needs_edge_tiles:
        return tiled(backend), "a matrix product on every edge runs in tiles of edges"
    return backend, None
