"""What the compiler assumes of llvmlite, and of the systems that it cannot be run on here."""

import multiprocessing
import os
import re
import threading
import time

import llvmlite.binding as llvm
import pytest
import torch

import fanin
from fanin.backends.llvm.lanes import Lanes
from fanin.graph import rows
from fanin.native import jit, threads
from fanin.native.code import Function
from fanin.program.elementwise import OPERATIONS
from fanin.sampling import parallel

# C99's, which Windows' ucrtbase.dll and macOS's libSystem export as well.
FUNCTIONS = ("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan", "atan2", "pow", "erf")
ROUNDINGS = ("floor", "ceil", "rint", "trunc")
C_LIBRARY = {name + suffix for name in (*FUNCTIONS, *ROUNDINGS) for suffix in ("", "f")}
SYSTEMS = {
    # LLVM's loader has its own entry for the stack probe.
    "windows": (jit.Target("x86_64-pc-windows-msvc-elf", "x86-64", "+sse2"), {"__chkstk"}),
    "macos": (jit.Target("arm64-apple-darwin23.0.0", "apple-m1", ""), {"__sincos_stret", "__sincosf_stret"}),
    "arm linux": (jit.Target("aarch64-unknown-linux-gnu", "generic", "+neon"), {"sincos", "sincosf"}),
}


def every_operation():
    code = Function()
    for element in ("float", "double"):
        operand = Lanes(code, element, 2, code.let(f"load <2 x {element}>, ptr {code.word(0, 'ptr')}"))
        for name, operation in OPERATIONS.items():
            count = len(set(re.findall(r"\{\d\}", operation.triton)))
            result = operation.llvm(*[operand] * count)
            code.do(f"store volatile {result}, ptr {code.word(1, 'ptr')}  ; {name}")
    code.do(f"store volatile ptr {code.variable('[65536 x i8]')}, ptr {code.word(1, 'ptr')}")
    threads.thread_number(code)
    return code


@pytest.mark.parametrize("system", SYSTEMS)
def test_code_for_other_systems_calls_only_what_they_have(system):
    target, others = SYSTEMS[system]
    text = jit.assembly(every_operation(), target)
    called = set(
        re.findall(r"(?:movabsq\s+\$|:abs_g0_nc:|adrp\s+x\d+, (?::got:|_)|\bbl\s+_?)([a-z_]\w+)", text)
    )
    assert {"powf", "erf"} <= called <= C_LIBRARY | others


def test_the_pass_that_is_switched_off_stays_on_for_others():
    """It turns two lanes' sum into a sum of vectors."""
    code = Function()
    vectors = [code.let(f"load <4 x float>, ptr {code.word(i, 'ptr')}") for i in range(2)]
    left, right = (code.let(f"extractelement <4 x float> {vector}, i32 2") for vector in vectors)
    code.do(f"store float {code.let(f'fadd float {left}, {right}')}, ptr %words")
    for vector in vectors:
        code.do(f"store volatile <4 x float> {vector}, ptr {code.word(2, 'ptr')}")
    target = jit.Target("x86_64-unknown-linux-gnu", "haswell", "")
    module, machine = jit._optimised(code, target, vectorise=False)
    assert "fadd float" in str(module)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    assert "fadd <4 x float>" in str(module)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads Linux's count of resident pages")
def test_a_kernel_that_is_gone_leaves_no_memory_behind():
    def resident_after(kernels):
        for _ in range(kernels):
            jit.Kernel(Function())
        with open("/proc/self/statm") as counts:
            return int(counts.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_after(10)
    assert resident_after(100) - before < 100 * 30_000


def take_every_lock():
    graph = fanin.Graph(torch.tensor([[0], [1]]))
    assert fanin.aggregate(graph, torch.ones(2, 83), edge_weight=torch.ones(1))[1, 82] == 1
    with parallel.global_compiler_lock:
        pass


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("busy_with", ["llvm", "numba", "edge ids"])
def test_a_child_forked_while_another_thread_works_is_not_locked_out(monkeypatch, busy_with):
    inside, sort, edges = threading.Event(), rows.sort_by_key, fanin.Graph(torch.tensor([[0], [1]]))._rows(0)

    def linger(lock):
        with lock:
            monkeypatch.setattr(rows, "sort_by_key", sort)
            inside.set()
            time.sleep(0.1)

    def work():
        if busy_with == "edge ids":
            monkeypatch.setattr(rows, "sort_by_key", lambda *arguments: linger(threading.Lock()))
            return edges.edge_ids
        linger(llvm.ffi.lib._lock if busy_with == "llvm" else parallel.global_compiler_lock)

    threading.Thread(target=work).start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=take_every_lock, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
