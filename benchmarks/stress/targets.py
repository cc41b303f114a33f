"""Makes this process generate all its code for another processor."""

from __future__ import annotations

from fanin.native import jit
from tests.backends.llvm.test_targets import NEON, X86

EMULATED = {
    "neon": NEON,
    "apple": jit.Target("arm64-apple-darwin23.0.0", "apple-m1", ""),
}


def use(name: str) -> None:
    if name in EMULATED:
        from benchmarks.stress.emulation import emulate_kernels

        emulate_kernels()
        jit.host = lambda: EMULATED[name]
    elif name in X86:
        if not jit.host().has(name):
            raise SystemExit(f"this processor has no {name}")
        target = jit.Target(jit.host().triple, *X86[name])
        jit.host = lambda: target
