"""Runs Arm kernels in Unicorn, QEMU's processor as a library, on this process's own memory.

LLVM loads and links them as it would on Arm. Addresses are the same on both sides, so guard pages still bite.
"""

from __future__ import annotations

import ctypes
import mmap
import struct

import llvmlite.binding as llvm
import numpy as np
import unicorn
from unicorn import arm64_const as arm

from fanin.native import jit

_CHUNK, _STACK = 1 << 26, 1 << 23
_RETURN = struct.pack("<I", 0xD65F03C0)
_MATHS = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "exp2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    "pow": np.power,
}
_LIBC = ctypes.CDLL(None)
_LIBC.erf.argtypes, _LIBC.erf.restype = [ctypes.c_double], ctypes.c_double
_NAMES = [
    *(name + suffix for name in (*_MATHS, "erf", "sincos") for suffix in ("", "f")),
    *("__sincos_stret", "__sincosf_stret", "memset", "memcpy", "memmove", "bzero"),
]


class _Processor:
    def __init__(self) -> None:
        # The stack, and above it a stub for each of the C library's functions and one to stop at.
        self.memory = mmap.mmap(-1, _STACK + mmap.PAGESIZE)
        self.memory[_STACK:] = _RETURN * (mmap.PAGESIZE // 4)
        self.stubs = ctypes.addressof(ctypes.c_char.from_buffer(self.memory, _STACK))
        self.end = self.stubs + 4 * len(_NAMES)
        self.cpu = cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
        cpu.ctl_set_cpu_model(arm.UC_CPU_ARM64_MAX)
        cpu.ctl_set_tcg_buffer_size(1 << 24)
        cpu.reg_write(arm.UC_ARM64_REG_CPACR_EL1, 3 << 20)  # allows vector instructions
        cpu.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, self._map)
        cpu.hook_add(unicorn.UC_HOOK_CODE, self._call_library, begin=self.stubs, end=self.end - 4)

    def _map(self, cpu: unicorn.Uc, access: int, address: int, *others: object) -> bool:
        start = address // _CHUNK * _CHUNK
        cpu.mem_map_ptr(start, _CHUNK, unicorn.UC_PROT_ALL, start)
        return True

    def _call_library(self, cpu: unicorn.Uc, address: int, *others: object) -> None:
        name = _NAMES[(address - self.stubs) // 4]
        if name.startswith(("mem", "bzero")):
            getattr(_LIBC, name)(*(ctypes.c_void_p(cpu.reg_read(arm.UC_ARM64_REG_X0 + i)) for i in range(3)))
            return
        base = name.removeprefix("__").removesuffix("_stret")
        is_double = base in (*_MATHS, "erf", "sincos")
        real, bits = (np.float64, np.uint64) if is_double else (np.float32, np.uint32)
        first = arm.UC_ARM64_REG_D0 if is_double else arm.UC_ARM64_REG_S0
        x, y = (bits(cpu.reg_read(first + i)).view(real) for i in range(2))
        base = base if is_double else base[:-1]
        with np.errstate(all="ignore"):
            if base == "sincos":
                results = [np.sin(x), np.cos(x)]
            else:
                results = [_LIBC.erf(x) if base == "erf" else _MATHS[base](*(x, y)[: _MATHS[base].nin])]
        for i, result in enumerate(map(real, results)):
            if name.startswith("sincos"):
                ctypes.memmove(cpu.reg_read(arm.UC_ARM64_REG_X0 + i), result.tobytes(), result.nbytes)
            else:
                cpu.reg_write(first + i, int(result.view(bits)))

    def run(self, function: int, words: int) -> None:
        self.cpu.reg_write(arm.UC_ARM64_REG_X0, words)
        self.cpu.reg_write(arm.UC_ARM64_REG_SP, self.stubs)
        self.cpu.reg_write(arm.UC_ARM64_REG_LR, self.end)
        self.cpu.emu_start(function, self.end)


def emulate_kernels() -> None:
    processor, load = _Processor(), jit.Kernel.__init__

    def load_for_arm(kernel: jit.Kernel, *arguments: object, **options: object) -> None:
        for number, name in enumerate(_NAMES):
            for symbol in (name, f"_{name}"):  # the second is Apple's spelling
                llvm.add_symbol(symbol, processor.stubs + 4 * number)
        try:
            load(kernel, *arguments, **options)
        finally:  # Numba still compiles for this machine
            for name in _NAMES:
                llvm.add_symbol(name, ctypes.cast(getattr(_LIBC, name, None), ctypes.c_void_p).value)
        processor.cpu.ctl_flush_tb()  # it may lie where another kernel did
        address = kernel.address
        kernel.call = lambda words: processor.run(address, words)

    jit.Kernel.__init__ = load_for_arm
