"""Turns LLVM assembly into a function that Python can call."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from fanin.lazy import lazy
from fanin.native.code import Function

# llvmlite takes this around each of its calls. A fork waits for it, or the child could never take it.
_lock = llvm.ffi.lib._lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.__enter__, after_in_parent=_lock.__exit__, after_in_child=_lock.__exit__)


@functools.cache
def _initialise() -> None:
    llvm.check_jit_execution()  # where the system forbids it, an error is better than a crash
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@contextmanager
def _without_vector_combine() -> Iterator[None]:
    """In LLVM 22 this pass aborts the process on a shuffle of two selects with scalar conditions.

    The switch is the whole process's, so Numba is kept out until it has been put back.
    """
    with _lock:
        llvm.set_option("fanin", "-disable-vector-combine=true")
        try:
            yield
        finally:
            llvm.set_option("fanin", "-disable-vector-combine=false")


@dataclass(frozen=True)
class Target:
    """A processor to generate code for."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @lazy
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @lazy
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32


@functools.cache
def host() -> Target:
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def _optimised(function: Function, target: Target, vectorise: bool) -> tuple[Any, Any]:
    _initialise()
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )
    module = llvm.parse_assembly(function.text())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2 if vectorise else 1)
    tuning.loop_vectorization = vectorise
    tuning.slp_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, tuning)
    pipeline = passes.getModulePassManager()
    with _without_vector_combine():
        pipeline.run(module, passes)
    # llvmlite's own `close` reaches an empty method of another base class, and loses 100 kB a kernel.
    llvm.NewPassManager._dispose(pipeline)
    pipeline.detach()
    return module, machine


def assembly(function: Function, target: Target) -> str:
    """The machine's own assembly, for any target."""
    module, machine = _optimised(function, target, vectorise=False)
    return str(machine.emit_assembly(module))


class Kernel:
    """Machine code, which lives as long as this object."""

    def __init__(self, function: Function, target: Target | None = None, vectorise: bool = False) -> None:
        self._engine = llvm.create_mcjit_compiler(*_optimised(function, target or host(), vectorise))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("run")
        self.call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)
