"""Code for other processors than this one: run where this one can, and otherwise built."""

import platform
import random
import re

import pytest
import torch

import fanin
from fanin.backends.llvm import LlvmBackend
from fanin.backends.llvm.arguments import Variant
from fanin.backends.llvm.kernel import generate
from fanin.backends.plans import plan_of
from fanin.native import jit
from fanin.program.plan import Sweep
from fanin.program.tracing import events
from tests.backends import examples
from tests.backends.programs import random_case
from tests.reference import assert_same_as_plain, random_edges

X86 = {"avx2": ("haswell", "+avx2,+fma,+f16c"), "sse2": ("x86-64", "+sse2")}
NEON = jit.Target("aarch64-unknown-linux-gnu", "generic", "+neon")
EDGES = random_edges(6, 6, 20)


class Watched(LlvmBackend):
    def __init__(self, target=None):
        super().__init__(target)
        self.sweeps = []

    def run(self, program, *given):
        self.sweeps += [step for step in plan_of(program).steps if isinstance(step, Sweep)]
        return super().run(program, *given)


@pytest.fixture(params=X86)
def older(request, use_instance):
    if platform.machine() not in ("x86_64", "AMD64") or not jit.host().has(request.param):
        pytest.skip(f"needs a processor with {request.param}")
    backend = Watched(jit.Target(jit.host().triple, *X86[request.param]))
    use_instance(backend)
    yield backend
    assert backend.sweeps


@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_narrower_vectors(older, function):
    inputs = examples.inputs(6, 20, (3, 23))
    assert_same_as_plain(function, EDGES, 6, *inputs, order=1, dtype=torch.float32, tolerance=1e-4)


def test_narrow_rows_of_a_large_graph(older, as_if_large):
    inputs, edges = examples.inputs(21, 50, (1, 2)), random_edges(21, 21, 50)
    assert_same_as_plain(examples.recurrent, edges, 21, *inputs, order=1, dtype=torch.float32, tolerance=1e-4)


def test_random_programs_on_narrower_vectors(older):
    for seed in range(4):
        case = random_case(random.Random(seed), most_steps=4)
        assert_same_as_plain(case.function(), case.edge_index, case.sizes, *case.inputs(), order=1)


def test_half_precision_on_older_processors(older):
    for dtype in (torch.bfloat16, torch.float16):
        x = torch.arange(42.0).view(6, 7)
        with events.recording() as record:
            assert torch.equal(fanin.aggregate(EDGES, x.to(dtype)), fanin.aggregate(EDGES, x).to(dtype))
    assert record[0].backend == ("llvm" if older.target.has("f16c") else "torch")


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (examples.attention, torch.float32),
        (examples.statistics, torch.float64),
        (examples.gated, torch.float16),
        (examples.weighted_sum, torch.bfloat16),
    ],
)
def test_code_for_arm_uses_vectors_and_needs_no_runtime_library(use_instance, function, dtype):
    use_instance(backend := Watched())
    inputs = examples.inputs(6, 20, (2, 11), dtype)
    examples.with_gradients(fanin.vertex_program(function)(EDGES, *inputs), inputs)
    variants = [Variant(torch.int32, streams=True), Variant(torch.int64, for_hubs=True)]
    text = "".join(
        jit.assembly(generate(sweep, variant, NEON), NEON)
        for sweep in backend.sweeps
        for variant in variants[: 1 + bool(sweep.phases)]
    )
    assert re.search(r"(fadd|fmla)\s+v\d+\.(4s|2d)", text)
    assert set(re.findall(r"\bblr?\s+(\w+)", text)) == set()
