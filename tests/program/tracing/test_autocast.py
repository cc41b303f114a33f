"""CUDA's autocast, with torch's own answers taken from fake CUDA tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import fanin
from fanin.program.tracing import autocast

METHODS = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "acos", "asin", "atan", "cosh", "sinh", "tan", "sin"),
    *("square", "reciprocal", "rsqrt", "sqrt", "sigmoid", "tanh", "relu", "erf", "abs"),
)
EXPRESSIONS = (
    *(f"x.{name}()" for name in METHODS),
    *(
        "x ** 2",
        "2 ** x",
        "2 / x",
        "x / 2",
        "x * x",
        "x.exp() + x",
        "x.clone().exp_()",
        "x.sum(1)",
        "x.mean(1)",
    ),
    *("x.amax(1)", "x.softmax(1)", "F.log_softmax(x, 1)", "x.norm(dim=1)", "F.normalize(x)", "F.softplus(x)"),
    *("F.layer_norm(x, (4,))", "F.cosine_similarity(x, x)", "F.gelu(x)", "torch.special.log1p(x)"),
)


@pytest.fixture(scope="module")
def dtypes_on_cuda():
    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode():
            x = torch.empty(3, 4, dtype=torch.bfloat16, device="cuda")
            return {text: eval(text, {"x": x, "F": F, "torch": torch}).dtype for text in EXPRESSIONS}
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_the_same_functions_run_in_float32(dtypes_on_cuda, monkeypatch, text):
    monkeypatch.setattr(autocast, "WIDENING_DEVICE", "cpu")
    x = torch.full((2, 4), 0.5, dtype=torch.bfloat16)
    program = fanin.vertex_program(lambda v: v.sum(eval(text, {"x": v.neighbors(x), "F": F, "torch": torch})))
    with torch.autocast("cpu"), fanin.use_backend("torch"):
        assert program(torch.tensor([[0], [1]])).dtype == dtypes_on_cuda[text]
