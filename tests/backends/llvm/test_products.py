import mmap

import pytest
import torch

from fanin.backends.llvm import LlvmBackend, products
from fanin.native import jit, memory
from tests.backends.llvm.test_bounds import guarded

pytestmark = pytest.mark.skipif(
    jit.host().vector_bytes < 32 or not hasattr(mmap, "MAP_PRIVATE"), reason="needs AVX2 and mprotect"
)
HOST, AVX2 = jit.host(), jit.Target(jit.host().triple, "haswell", "+avx2,+fma,+f16c")
KINDS = {
    "float32": (HOST, torch.float32),
    "bfloat16": (HOST, torch.bfloat16),
    "float16": (HOST, torch.float16),
    "float64 on AVX2": (AVX2, torch.float64),
    "bfloat16 on AVX2": (AVX2, torch.bfloat16),
}


@pytest.fixture(params=KINDS)
def kind(request, monkeypatch):
    monkeypatch.setattr(products, "is_suited", lambda shape, rows: True)
    monkeypatch.setattr(memory, "scratch", lambda size: guarded((size,), torch.uint8, True))
    target, dtype = KINDS[request.param]
    torch.manual_seed(0)
    return LlvmBackend(target), lambda *shape: guarded(shape, dtype, True).normal_()


def assert_rounded_once(out, expected):
    tolerance = max(torch.finfo(out.dtype).eps / 2, 1e-12)
    slack = 1e-12 if out.dtype == torch.float64 else 3e-4
    torch.testing.assert_close(out.double(), expected, rtol=tolerance, atol=slack)


@pytest.mark.parametrize(
    ("rows", "depth", "width", "is_turned", "addend"),
    [
        (1, 1, 1, False, "none"),
        (301, 33, 47, True, "row"),
        (97, 70, 131, True, "out"),
        (53, 7, 80, False, "matrix"),
    ],
)
def test_rows_by_matrix(kind, rows, depth, width, is_turned, addend):
    backend, matrix = kind
    left, right = matrix(rows, depth), matrix(width, depth).t() if is_turned else matrix(depth, width)
    out = matrix(rows, width)
    start = {"none": None, "row": matrix(1, width), "matrix": matrix(rows, width), "out": out}[addend]
    expected = left.double() @ right.double() + (0 if start is None else start.double())
    backend.rows_by_matrix(left, right, start, out)
    assert_rounded_once(out, expected)


@pytest.mark.parametrize(("rows", "depth", "width"), [(1, 1, 1), (4099, 33, 47), (97, 5, 131)])
def test_sum_over_rows(kind, rows, depth, width):
    backend, matrix = kind
    left, right, out = matrix(rows, depth), matrix(rows, width), matrix(depth, width)
    backend.sum_over_rows(left, right, out)
    assert_rounded_once(out, left.double().T @ right.double())


def test_a_row_that_is_not_finite_reaches_no_other(kind):
    backend, matrix = kind
    left, right, out = matrix(53, 7), matrix(7, 80), matrix(53, 80)
    left[1] = torch.inf
    backend.rows_by_matrix(left, right, matrix(53, 80), out)
    assert out.isfinite().all(1).tolist() == [row != 1 for row in range(53)]
