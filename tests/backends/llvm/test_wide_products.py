import mmap

import pytest
import torch
import torch.nn.functional as F

import fanin
from fanin.backends.llvm import wide_products
from fanin.native import jit, memory
from tests.backends.llvm.test_bounds import guarded
from tests.reference import PlainVertex, derivatives, random_edges

pytestmark = pytest.mark.skipif(jit.host().vector_bytes < 32, reason="torch multiplies the matrices here")
TARGETS = [jit.host(), jit.Target(jit.host().triple, "haswell", "+avx2,+fma")]


@pytest.mark.skipif(not hasattr(mmap, "MAP_PRIVATE"), reason="needs mprotect")
@pytest.mark.parametrize(("target", "dtype"), [(TARGETS[0], torch.float32), (TARGETS[1], torch.float64)])
@pytest.mark.parametrize("addend", ["none", "row", "matrix", "out"])
@pytest.mark.parametrize("is_turned", [False, True])
def test_ragged_tiles_stay_inside_their_buffers(monkeypatch, set_threads, target, dtype, addend, is_turned):
    for name, size in {"_TILE_ROWS": 432, "_TILE_DEPTH": 20, "_TILE_PANELS": 2}.items():
        monkeypatch.setattr(wide_products, name, size)
    monkeypatch.setattr(memory, "empty", lambda shape, dtype: guarded(shape, dtype, True))
    torch.manual_seed(0)

    def matrix(*shape, is_turned=False):
        values = memory.empty(shape[::-1] if is_turned else shape, dtype).normal_()
        return values.t() if is_turned else values

    left, right = matrix(439, 43, is_turned=is_turned), matrix(43, 197, is_turned=not is_turned)
    start, results = matrix(1 if addend == "row" else 439, 197), []
    for threads in (1, 3):
        set_threads(threads)
        out = matrix(439, 197).copy_(start if addend == "out" else torch.tensor(torch.nan))
        wide_products.multiply(left, right, {"none": None, "out": out}.get(addend, start), out, target)
        results.append(out)
    expected = left.double() @ right.double() + (addend != "none") * start
    torch.testing.assert_close(results[0].double(), expected, atol=200 * torch.finfo(dtype).eps, rtol=0)
    assert torch.equal(*results)


def test_a_wide_layer_and_its_gradients_use_it(monkeypatch):
    def function(v, x, weight, bias):
        return F.linear(v.vertices(x), weight, bias)

    calls, multiply = [], wide_products.multiply
    monkeypatch.setattr(wide_products, "multiply", lambda *args: calls.append(multiply(*args)))
    torch.manual_seed(0)
    shapes, edges = ((260, 1440), (1472, 1440), (1472,)), random_edges(260, 260, 300)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    outputs = fanin.vertex_program(function)(edges, *inputs), function(PlainVertex(edges, 260), *inputs)
    torch.testing.assert_close(*(derivatives(output, inputs, 1) for output in outputs))
    assert len(calls) == 3
