"""Kernels built for GPUs with none present. FANIN_FULL_SWEEP=1 builds every combination."""

import itertools
import os
import random
import re
import subprocess
import sys

import pytest
import torch

import fanin
from fanin.backends.triton import runtime
from fanin.program import ir
from fanin.program.elementwise import OPERATIONS
from tests.backends import examples
from tests.backends.programs import random_case
from tests.backends.triton.layers import LAYERS, step
from tests.reference import derivatives, random_edges

IS_FULL = bool(os.environ.get("FANIN_FULL_SWEEP"))
TARGETS = (80, 90)
GRAPHS = {
    "plain": random_edges(20, 20, 300),
    "short": random_edges(20, 20, 30),
    "hubs": torch.cat([random_edges(20, 20, 100), random_edges(1, 20, 500), random_edges(20, 1, 500)], 1),
}
GRAPHS["hubs"][:, 0] = 19


def layer_cases():
    if IS_FULL:
        yield from itertools.product(LAYERS, [16, 64, 100, 128, 256], ["hubs"], ["float32"])
        yield from itertools.product(LAYERS, [128], ["short"], ["float32"])
        yield from itertools.product(LAYERS, [256], ["plain"], ["bfloat16"])
    else:
        yield from itertools.product(LAYERS, [256], ["plain"], ["float32"])
        yield from [("GATConv", 100, "hubs", "float32"), ("SAGEConv", 16, "short", "bfloat16")]


def built(source, target=90):
    kernel = runtime.build(source, target)
    # The interpreter sees neither of these, and either would change results.
    assert "allow_reorder" not in kernel.asm["ttgir"]
    assert not re.search(r"\b(atom|red)\.", kernel.asm["ptx"])
    return kernel


def test_every_layer_is_listed():
    assert set(LAYERS) == {name for name in fanin.nn.__all__ if name.endswith("Conv") or name == "APPNP"}


@pytest.mark.parametrize(("name", "width", "graph", "dtype"), list(layer_cases()))
def test_a_layer_builds_without_spills(sources, record_property, name, width, graph, dtype):
    step(name, width, fanin.Graph(GRAPHS[graph], 20), getattr(torch, dtype))()
    assert sources
    used = [runtime.resources(built(source, target)) for source in sources for target in TARGETS]
    record_property("registers", [usage.registers for usage in used])
    assert [usage for usage in used if usage.stack_bytes] == []


@pytest.mark.parametrize("width", [16, 100, 500])
def test_a_sum_reads_16_bytes_at_a_time_and_exchanges_no_features(sources, width):
    fanin.aggregate(GRAPHS["plain"], torch.ones(20, width))
    (source,) = sources
    ptx = built(source).asm["ptx"]
    assert ptx.count("ld.global.v4") == 8
    assert ptx.count("shfl.") < 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_operation_builds(sources, dtype):
    @fanin.vertex_program
    def program(v, x, y):
        a, b = v.neighbors(x), v.edges(y)
        operands = [a.node, b.node, ir.constant(0.5)]
        results = [
            ir.apply(name, *operands[: len(set(re.findall(r"{\d}", operation.triton)))])
            for name, operation in OPERATIONS.items()
        ]
        return a.trace.make(ir.cat(0, *results), dtype)

    program(GRAPHS["short"], torch.ones(20, 2, dtype=dtype), torch.ones(30, 2, dtype=dtype))
    text = "".join(source.text for source in sources)
    assert all(re.match(r"[\w.]*", operation.triton)[0] in text for operation in OPERATIONS.values())
    assert all(built(source).asm["cubin"] for source in sources)


def test_masks_half_precision_and_64_bit_indices_build(sources):
    graph = fanin.Graph(GRAPHS["hubs"])
    graph._ends = graph._ends.long()
    x, keep = torch.ones(20, 3, dtype=torch.float16), torch.ones(graph.num_edges, 1, dtype=torch.bool)
    program = fanin.vertex_program(lambda v: (v.mean(v.neighbors(x) * v.edges(keep)), v.neighbors(x) > 0))
    program(graph)
    assert len(sources) == 3
    for source in sources:
        assert ("neighbors", "*i64") in source.signature
        built(source)


def test_no_product_and_sum_are_fused_and_a_max_keeps_nan(sources):
    fanin.vertex_program(examples.statistics)(GRAPHS["plain"], *examples.inputs(20, 300, (2, 4)))
    kernel = built(sources[0])
    assert "max.NaN.f32" in kernel.asm["ptx"]
    assert not re.search(r"fma\.|max\.f32|div\.(full|approx)", kernel.asm["ptx"])
    assert not kernel.metadata.enable_fp_fusion  # or ptxas would fuse them


@pytest.mark.parametrize("seed", range(60 if IS_FULL else 4))
def test_random_programs_build(sources, seed):
    case = random_case(random.Random(seed), ["plain"])
    inputs = [
        tensor.to([torch.float32, torch.float64][seed % 2]).requires_grad_() for tensor in case.inputs()
    ]
    outputs = fanin.vertex_program(case.function())(fanin.Graph(case.edge_index, case.sizes), *inputs)
    derivatives(outputs, inputs, 1)
    assert all(built(source).asm["cubin"] for source in sources)


def test_a_home_that_cannot_be_written(tmp_path):
    (home := tmp_path / "a file").touch()
    script = (
        "from fanin.backends.triton.runtime import Source, build\n"
        "assert build(Source('def sweep(out):\\n    tl.store(out, 1)\\n', (('out', '*i32'),), 1), 90).kernel"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TRITON")}
    subprocess.run([sys.executable, "-c", script], env=environment | {"HOME": str(home)}, check=True)
