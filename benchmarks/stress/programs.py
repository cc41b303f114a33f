"""One generated program on two graphs, with its gradients, against the reference and between guard pages."""

from __future__ import annotations

import math
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack
from random import Random
from unittest import mock

import torch
from torch import Tensor

import fanin
from benchmarks.stress import cases
from benchmarks.stress.guards import Guards
from benchmarks.stress.targets import EMULATED
from fanin.backends.llvm.script import Script
from fanin.native import jit
from fanin.program.tracing import events
from tests.backends.llvm.variants import variants_run
from tests.backends.programs import Case
from tests.reference import derivatives

# Each of these, in a share of the trials, sends a small case down a path that otherwise only large ones take.
_LLVM = "fanin.backends.llvm"
_LOWERED = (
    (
        0.6,
        {f"{_LLVM}.tuning.MANY_ROWS": 16, f"{_LLVM}.tuning.MANY_EDGES": 0, "fanin.compiler._MANY_EDGES": 0},
    ),
    (0.5, {f"{_LLVM}.tuning._CORE_BYTES": 0}),
    (0.4, {f"{_LLVM}.tuning.GROUPED_DEGREE": 0, f"{_LLVM}.tuning.LONG_DEGREE": 0}),
    (0.4, {f"{_LLVM}.tuning._NEAR_BYTES": 0}),
    (0.5, {f"{_LLVM}.tuning.STAGED_DEGREE": 0}),
    (0.4, {f"{_LLVM}.launch._SMALLEST_JOB": 32}),
    (0.3, {f"{_LLVM}.launch.SMALLEST_STREAMED": 0, f"{_LLVM}.products.SMALLEST_STREAMED": 0}),
    (0.5, {f"{_LLVM}.products._SMALLEST_PRODUCT": 0}),
    (0.4, {"fanin.compiler._FEW_EDGE_VALUES": 0}),
    (0.25, {"fanin.graph.rows._SMALLEST_HUB": 32}),
)
LAYOUTS = (
    {"order": "communities", "compression": "none"},
    {"order": "ids", "compression": "sums", "alpha": 0},
    {"order": "communities", "compression": "tree", "alpha": 0},
)
_DTYPES = {torch.float64: 9, torch.float32: 9, torch.float16: 1, torch.bfloat16: 1}
# Rounding can put a value on the other side of a kink, or change a maximum, but not on draw after draw.
_DRAWS = 4


class _Trial:
    def __init__(self, random: Random, is_emulated: bool) -> None:
        self.random, self.counts = random, Counter(programs=1)
        (self.dtype,) = random.choices(list(_DTYPES), _DTYPES.values())
        most_values = 200_000 if random.random() < 0.1 else 20_000
        if is_emulated or self.dtype.itemsize == 2:
            most_values = 2000 if self.dtype.itemsize > 2 else 200
        self.case: Case = cases.generated(random, most_values)
        self.program = fanin.vertex_program(self.case.function())
        self.order = 2 if self.dtype == torch.float64 and random.random() < 0.1 else 1
        self.threads = 1 if is_emulated else random.choice([1, 2, 3])
        self.spaced = [random.random() < 0.15 for _ in self.case.shapes]

    def guarded_results(
        self, edges: Tensor, layout: dict, inputs: list[Tensor], guards: Guards
    ) -> list[Tensor]:
        with guards.in_force(), events.recording() as record:
            graph = fanin.Graph(edges, self.case.sizes)
            if layout:
                graph = graph.optimize(**layout)
                guards.move(graph._layout, depth=4)
            given = [guards.copy(*pair).requires_grad_() for pair in zip(inputs, self.spaced, strict=True)]
            torch.set_num_threads(self.threads)
            try:
                outputs = self.program(graph, *given)
                for output in outputs:
                    if output.requires_grad and self.order == 1:
                        output.register_hook(lambda seed: seed if seed is None else guards.copy(seed))
                results = derivatives(outputs, given, self.order)
            finally:
                torch.set_num_threads(1)
        if any(getattr(event, "backend", None) != "llvm" for event in record):
            self.counts["programs that ran partly in torch"] = 1
        for variant in variants_run(graph):
            for name, usual in variant._field_defaults.items():
                self.counts[f"programs with a kernel's {name}"] |= getattr(variant, name) != usual
        if any(isinstance(key, Script) and known for key, known in graph._derived.items()):
            self.counts["programs that ran as a script"] = 1
        if any(graph._swept_rows(side).hubs for side in (0, 1)):
            self.counts["programs on a graph with hubs"] = 1
        return results

    def check(self, edges: Tensor, layout: dict) -> None:
        self.counts["graphs"] += 1
        for _ in range(1 if self.dtype == torch.float64 else _DRAWS):
            inputs = cases.inputs_of(self.case, self.random, self.dtype)
            first, second = (
                self.guarded_results(edges, layout, inputs, Guards(end)) for end in (True, False)
            )
            if "linear" not in self.case.source:  # torch's BLAS rounds by where its operands lie
                torch.testing.assert_close(first, second, atol=0, rtol=0, equal_nan=True)
            expected = cases.reference(self.case, edges, inputs, self.order)
            fault = cases.difference(first, expected, self.dtype) or cases.difference(
                second, expected, self.dtype
            )
            if fault is None:
                return
            self.counts[f"inputs drawn again in {self.dtype}"] += 1
        raise AssertionError(fault)


def trial(random: Random, options: Namespace) -> Counter:
    this = _Trial(random, options.target in EMULATED)
    case, lowered = this.case, {}
    for share, thresholds in _LOWERED:
        lowered |= thresholds if random.random() < share else {}
    if random.random() < 0.7:
        table_bytes = case.sizes[0] * math.prod(case.shapes[0][1:]) * this.dtype.itemsize
        lowered |= {f"{_LLVM}.tuning.PANELED_DEGREE": 0, f"{_LLVM}.tuning.PANEL_BYTES": table_bytes * 0.45}
    layout = random.choice(LAYOUTS) if random.random() < 0.3 else {}
    if not layout and random.random() < 0.1:
        lowered["fanin.graph.ends.index_dtype"] = lambda *sizes: torch.int64
    with ExitStack() as stack:
        for name, value in lowered.items():
            stack.enter_context(mock.patch(name, value))
        compiled = stack.enter_context(mock.patch.object(jit, "_optimised", wraps=jit._optimised))
        try:
            this.check(case.edge_index, {})
            this.check(cases.edges_among(random, case.sizes, case.edge_index.shape[1]), layout)
        except Exception:
            print(cases.described(case), f"lowered {list(lowered)}, layout {layout}", sep="\n", flush=True)
            raise
    this.counts.update({"kernels": compiled.call_count, "programs with no new kernel": not compiled.called})
    return this.counts
