"""Builds a kernel's source for a GPU, and runs it there or in Triton's interpreter.

Both take the same plain numbers as arguments. Their types are stated, not inferred from their values, so a
build made ahead of time is the one that a GPU would run, and a launch skips Triton's argument analysis.
"""

from __future__ import annotations

import atexit
import functools
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime.interpreter import GridExecutor
from triton.runtime.jit import JITFunction

from fanin.backends.triton.blocks import LANES
from fanin.backends.triton.functions import COMPILED, INTERPRETED, define, interpreted_value

# Every pointer to floats that a kernel is given is a multiple of this many bytes.
ALIGNMENT = 16
_OLDEST = (3, 6)
_REGISTERS_PER_LANE, _REGISTERS_PER_PROGRAM = 255, 1 << 16
_NUMBERS = {"i32": np.int32, "i64": np.int64, "fp32": np.float32, "fp64": np.float64}
# The interpreter patches `triton.language` while it runs.
_language = threading.Lock()

# Takes the programs along each of the grid's two axes, and the arguments.
Runner = Callable[[int, int, Sequence[Any]], None]


class Source(NamedTuple):
    text: str
    # Triton's name for the type of each parameter.
    signature: tuple[tuple[str, str], ...]
    warps: int


class Resources(NamedTuple):
    registers: int
    # Local memory in each lane: spilled registers, and the tables of libdevice's sine and cosine.
    stack_bytes: int
    shared_bytes: int


def obstacle() -> str | None:
    """torch brings a Triton of its own choice, so the `gpu` extra's bound is not enough."""
    if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST:
        return f"kernels need Triton 3.6, which torch 2.10 brings, and this is Triton {triton.__version__}"
    return None


def build(source: Source, capability: int) -> CompiledKernel:
    """The kernel for compute capability 80, 90 and so on. No GPU is needed."""
    _find_cache()
    aligned = {
        (i,): [["tt.divisibility", ALIGNMENT]]
        for i, (_, kind) in enumerate(source.signature)
        if kind.startswith(("*fp", "*bf"))
    }
    options = {
        "num_warps": source.warps,
        # Whether a product and a sum fuse would differ from kernel to kernel, and so would their rounding.
        "enable_fp_fusion": False,
        "enable_reflect_ftz": False,
        "sanitize_overflow": False,
    }
    with _language:
        typed = ASTSource(JITFunction(define(source.text, COMPILED)), dict(source.signature), attrs=aligned)
        target = GPUTarget("cuda", capability, LANES)
        kernel = triton.compile(typed, target, options)
        if resources(kernel).stack_bytes:
            # Left to itself, ptxas spills a little in order to fit more warps.
            most = min(_REGISTERS_PER_LANE, _REGISTERS_PER_PROGRAM // (source.warps * LANES))
            kernel = triton.compile(typed, target, {**options, "maxnreg": most})
    return kernel


def resources(kernel: CompiledKernel) -> Resources:
    command = [
        triton.knobs.nvidia.cuobjdump.path,
        "-res-usage",
        kernel.metadata_group[f"{kernel.name}.cubin"],
    ]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    ((registers, stack),) = re.findall(r"REG:(\d+) STACK:(\d+)", report)
    return Resources(int(registers), int(stack), kernel.metadata.shared)


@functools.cache
def _find_cache() -> None:
    """Triton cannot build without a folder to write to, and a container's home is often read-only."""
    try:
        os.makedirs(triton.knobs.cache.dir, exist_ok=True)
        tempfile.TemporaryFile(dir=triton.knobs.cache.dir).close()
    except OSError:
        triton.knobs.cache.dir = temporary = tempfile.mkdtemp(prefix="fanin-triton-")
        atexit.register(shutil.rmtree, temporary, ignore_errors=True)


def runner(source: Source, device: torch.device) -> Runner:
    return _interpreted(source) if device.type == "cpu" else _on_gpu(source, device.index)


def _on_gpu(source: Source, device: int) -> Runner:
    major, minor = torch.cuda.get_device_capability(device)
    kernel = build(source, 10 * major + minor)

    def run(programs: int, tiles: int, arguments: Sequence[Any]) -> None:
        # Triton loads and launches on the current device, in that device's current stream.
        with torch.cuda.device(device):
            kernel[programs, tiles, 1](*arguments)

    return run


def _interpreted(source: Source) -> Runner:
    function, names = define(source.text, INTERPRETED), [name for name, _ in source.signature]

    def run(programs: int, tiles: int, arguments: Sequence[Any]) -> None:
        with _language, np.errstate(all="ignore"):
            values = [
                interpreted_value(np.array(value, _NUMBERS.get(kind, np.uint64)), tl.str_to_ty(kind, None))
                for value, (_, kind) in zip(arguments, source.signature, strict=True)
            ]
            GridExecutor(function, names, (programs, tiles))(*values)

    return run
