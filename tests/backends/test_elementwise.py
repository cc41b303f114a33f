"""Elementwise operations at their kinks and at values that are not finite."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import fanin

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, 6.0, -7.0, 25.0, math.inf, -math.inf, math.nan]
UNARY = {
    **{
        name: getattr(torch, name)
        for name in "abs floor ceil round trunc sqrt rsqrt exp expm1 log log2 log1p sigmoid tanh erf".split()  # noqa: SIM905
    },
    **{name: getattr(torch, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "asin", "acos", "atan")},
    **{name: getattr(torch, name) for name in ("relu", "sign", "reciprocal", "square", "neg")},
    **{
        name: getattr(F, name)
        for name in ("leaky_relu", "elu", "selu", "celu", "relu6", "hardtanh", "softplus")
    },
    **{name: getattr(F, name) for name in ("silu", "mish", "logsigmoid", "softsign")},
    "gelu": lambda x: F.gelu(x.clamp(-1e3, 1e3)),
    "tanh gelu": lambda x: F.gelu(x.clamp(-1e3, 1e3), approximate="tanh"),
    "clamp": lambda x: x.clamp(-0.5, 1),
    "predicates": lambda x: (
        torch.where(x.isnan(), 1, torch.where(x.isinf(), 2, x)) * x.isfinite().logical_not()
    ),
    **{f"power {n}": lambda x, n=n: x**n for n in (0, 3, -2, 0.5, 1.5)},
}
BINARY = {
    **{
        name: getattr(torch, name)
        for name in ("add", "sub", "mul", "div", "pow", "maximum", "minimum", "atan2")
    },
    "comparisons": lambda a, b: torch.stack([a < b, a <= b, a == b, a != b], -1) * a.tanh()[..., None],
    "where": lambda a, b: torch.where(a > b, a, b),
}


def assert_same(function, device, *operands):
    """Gradients are compared where the operands are finite."""
    edge = torch.zeros(2, 1, dtype=torch.int64, device=device)
    operands = [torch.tensor([values], requires_grad=True) for values in operands]
    found = fanin.vertex_program(lambda v: function(*(v.edges(x.to(device)) for x in operands)))(edge).cpu()
    expected = function(*operands)
    torch.testing.assert_close(found, expected, equal_nan=True)
    is_finite = torch.stack(operands).isfinite().all(0)
    gradients = [
        [g[is_finite] for g in torch.autograd.grad(out.sum(), operands, materialize_grads=True)]
        for out in (found, expected)
    ]
    torch.testing.assert_close(*gradients, equal_nan=True)


@pytest.mark.parametrize("name", UNARY)
def test_unary(device, name):
    assert_same(UNARY[name], device, SPECIAL)


@pytest.mark.parametrize("name", BINARY)
def test_binary(device, name):
    assert_same(BINARY[name], device, *zip(*itertools.product(SPECIAL, repeat=2), strict=True))


@pytest.mark.parametrize(
    "fold",
    [
        lambda x: x.amax(-1),
        lambda x: x.amin(-1),
        lambda x: x.norm(dim=-1),
        lambda x: x.norm(1, -1),
        lambda x: F.normalize(x, dim=-1)[..., 0],
        lambda x: F.cosine_similarity(x, x + 1, -1),
        lambda x: F.layer_norm(x, (3,))[..., 0],
    ],
)
def test_folds_at_ties_and_at_zero(device, fold):
    assert_same(fold, device, [[0.0, 0, 0], [2, 2, -1], [-1, 3, -1]])


def test_softmax_along_a_row_of_extreme_values(device):
    rows = [[1000.0, 1001], [-1000, -999], [-math.inf, 0]]
    assert_same(lambda x: torch.cat([x.softmax(-1)[..., :1], x.log_softmax(-1)[..., 1:]], -1), device, rows)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf"])
def test_accuracy_over_the_whole_range(device, name, dtype):
    info = torch.finfo(dtype)
    exponents = torch.linspace(
        math.log2(info.tiny * info.eps), math.log2(info.max), 1 << 13, dtype=torch.float64
    )
    spans = (2, 20, math.log(info.max) * 1.2)
    x = torch.cat([2**exponents, *(torch.linspace(0, end, 1 << 13, dtype=torch.float64) for end in spans)])
    x = torch.cat([x, -x]).to(dtype).view(-1, 64)
    edges = torch.zeros(2, len(x), dtype=torch.int64, device=device)
    found = fanin.vertex_program(lambda v: getattr(v.edges(x.to(device)), name)())(edges)
    expected = getattr(x.double(), name)().to(dtype)
    torch.testing.assert_close(found.cpu(), expected, rtol=4 * info.eps, atol=info.tiny, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_value_is_read_and_rounded_as_in_torch(device, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).view(-1, 64)
    edges = torch.zeros(2, len(x), dtype=torch.int64, device=device)
    found = fanin.vertex_program(lambda v: v.edges(x.to(device)) * 1.5)(edges)
    torch.testing.assert_close(found.cpu(), (x.float() * 1.5).to(dtype), rtol=0, atol=0, equal_nan=True)
