"""Every call that the tracer knows gives what torch gives: values, dtype, derivatives, and errors."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fanin
from fanin.program.tracing import events
from tests.reference import PlainVertex, derivatives, random_edges

EDGES = random_edges(5, 5, 7)
SHAPES = {
    "x": (5, 2, 6),
    "y": (5, 2, 6),
    "r": (5, 6),
    "s": (7,),
    "e": (7, 2, 6),
    "w": (4, 6),
    "b": (6,),
    "c": (),
}


def calls(text):
    """In these, x, y, r and s are stand-ins, m is `x > 0`, and e, w, b and c are ordinary tensors."""
    return [call.strip() for line in text.splitlines() for call in line.split(";") if call.strip()]


UNARY = "abs absolute floor ceil round trunc exp expm1 sigmoid tanh erf sin cos tan sinh cosh atan relu neg"
FUSED = [
    *(f"{form}" for name in UNARY.split() for form in (f"x.{name}()", f"torch.{name}(x)", f"x.{name}_()")),
    *(f"(x.sigmoid() * 0.9).{name}()" for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "asin")),
    *(f"F.{name}(x * 4)" for name in ("silu", "mish", "logsigmoid", "softsign", "selu", "relu6", "hardtanh")),
    *(f"F.{name}(x, inplace=True) + x" for name in ("relu", "silu", "elu", "selu", "celu", "leaky_relu")),
    *(
        f"{a} {op} {b}"
        for op in ("+", "-", "*", "/", "<", ">=")
        for a, b in ("xy", "xe", "ex", "xb", "cx", "2x")
    ),
    *calls("""
    x * torch.arange(6).to(x) * b.float().type_as(x) * b.expand_as(x) * e.view_as(x)
    x.tanh().acos(); x.square(); x.reciprocal(); x.sign(); x.sgn(); torch.negative(x); abs(x); -x; +x
    torch.special.expm1(x); torch.special.erf(x); torch.special.expit(x); x.isnan(); x.isinf(); x.isfinite()
    x + np.float32(2); x * np.float64(2); x * True; x + e[:1]; x * torch.arange(6); x * (e > 0); x * m
    m * 2.5; x.add(y, alpha=2); torch.sub(x, y, alpha=3); x.sub(2); torch.rsub(x, 1); x.mul(y)
    torch.div(x, other=y); x.true_divide(2); x.add_(y).mul_(b).sub_(1).div_(c); x.addcmul(y, e, value=0.5)
    x.lerp(y, 0.3); x.lerp(y, e); x ** 2; x ** 3.0; x ** -1; x ** -2; x ** 1; x ** 0; x ** 9; x.abs() ** 0.5
    x.abs() ** -0.5; x.abs() ** 1.7; 2 ** x; x.abs() ** y; torch.pow(x.abs(), c); x.atan2(y); x.maximum(y)
    torch.min(x, y); x.max(b); x.min(other=y); x <= y; x > 0; x == x; x != y; torch.eq(x, 1); x.ge(b)
    m & (y > 0); m | (e > 0); ~m; m == (y > 0); m.logical_and(y); torch.logical_or(m, y > 0)
    m.logical_not(); x.logical_not(); torch.where(m, x, y); torch.where(m, x, 0); torch.where(m, 1.0, 2.0)
    torch.where(e > 0, x, b); x.where(m, y); x.masked_fill(m, 3); x.masked_fill_(b > 0, -1.5)
    x.masked_fill(m, c); e.masked_fill(m, 0); x.clamp(-0.5, 0.5); x.clamp(min=0); x.clip(max=0.2)
    x.clamp_min(0.1); x.clamp_max_(0.1); x.clamp(1, -1); F.hardtanh(x, -0.3, 0.4); F.leaky_relu(x, 0.3)
    F.leaky_relu_(x); F.elu(x, 0.7); F.celu(x, 0.7); F.prelu(r, b); F.prelu(x, b[:2]); F.prelu(x, b[:1])
    F.softplus(x * 30); F.softplus(x, beta=2.5); F.gelu(x); F.gelu(x, approximate="tanh"); F.dropout(x, 0.0)
    F.dropout(x, 0.5, False); F.dropout(x, 1.0); x.sum(-1); x.sum(1, keepdim=True); x.sum((1, 2))
    torch.sum(x, dim=[-1, 1]); x.mean(2); x.mean((1, 2), True); x.amax(-1); x.amin((1, 2), keepdim=True)
    x.norm(dim=-1); x.norm(1, 1); torch.norm(x, dim=2, keepdim=True); torch.linalg.norm(x, dim=-1)
    torch.linalg.vector_norm(x, dim=(1, 2)); torch.linalg.vecdot(x, y); F.normalize(x)
    F.normalize(x, 1, -1); F.cosine_similarity(x, y, -1); F.cosine_similarity(x, e); x.softmax(-1)
    F.softmax(x, dim=1); torch.log_softmax(x, 2); F.log_softmax(x, 1); F.layer_norm(x, (6,))
    F.layer_norm(x, [6], b, b, 0.1); F.layer_norm(x, (2, 6), e[0]); x.view(-1, 12); x.view(7, 3, -1)
    x.reshape((7, 12)); torch.reshape(x, [-1, 4, 3]); s.view(-1, 1); x.view_as(e); x.flatten(1)
    x.flatten(-2, -1); s[:, None].flatten(); x.unflatten(2, (3, -1)); x.unsqueeze(1); s.unsqueeze(-1)
    x[:, :1].squeeze(1); x.squeeze(1); x[:, :1].squeeze(); s.squeeze(); x.permute(0, 2, 1)
    x.transpose(1, 2); x.mT; x.swapaxes(-1, -2); r[:, None].expand(-1, 3, -1); r[:, None].expand_as(x)
    x.repeat(1, 2, 3); x.contiguous(); x[:, 0]; x[..., -1]; x[:, :, 1:4]; x[..., ::2]; x[..., 1::4]
    x[..., -100:100]; x[:, None, ..., None]; x[:]; x[...]; x.select(2, -2); x.narrow(-1, 1, 3)
    x.split(4, -1); x.split([1, 5], dim=2); torch.split(x, 2, 2); x.chunk(4, -1); x.unbind(1)
    torch.cat([x, y], -1); torch.cat((x, e, y), dim=1); torch.concat([r, s[:, None]], 1)
    torch.stack([x, y], 1); torch.stack([s, s], dim=-1); torch.cat([x, m], -1)
    torch.cat([x, e[..., :0]], -1); x.double(); m.double(); m.to(x); x.bool(); x.to("cpu")
    x.to(dtype=torch.float64); m.type_as(e); x.detach() * x; x.clone(); torch.zeros_like(x)
    torch.ones_like(x) * y; torch.full_like(x, 2.5); F.linear(x, w); F.linear(r, w, b[:4]); x @ w.T
    r.mm(w.T); x @ b; x @ y.mT; x.bmm(e.mT); torch.matmul(e, x.mT); torch.einsum("ehf,ehf->eh", x, y)
    torch.einsum("ehf,of->eoh", x, w); torch.einsum("...f,f->...", x, b)
    torch.einsum("ehf,egf->ehg", [x, e]); torch.einsum("ehf->efh", x); torch.einsum("e,ef->ef", s, r)
    x * x.size(0) * x.size(-1) * x.shape[1] * len(x) * x.dim() * x.ndim * x.numel() * x.element_size()
    x + x.new_ones(6) + x.new_zeros(2, 1) + x.new_full((6,), 2) + x.new_tensor(3)
    """),
]
UNFUSED = calls("""
    x.sum(); x.sum(0); x.sum((0, 1)); x.mean(); x.sum(()); x.sum(-1, dtype=torch.float32); m.sum(-1)
    s.sum(-1); x.max(); x.max(-1); x.min(dim=1).values; x.norm(); x.norm(3, -1)
    torch.linalg.norm(x, dim=(1, 2)); x.softmax(0); torch.softmax(x, 1, torch.float32); x.cumsum(1)
    x.sort(-1); x.argmax(-1); x.flip(0); x.T if x.dim() < 3 else x; x[0]; x[1:]; x[m]; x[:, [1, 0]]
    x[:, True]; x[:, :0]; x[None]; x[:, torch.tensor(1)]; x.view(-1); x.view(-1, 6); x.flatten()
    x.unsqueeze(0); x.transpose(0, 1); x.repeat(2, 1, 1); x.expand(2, 7, 2, 6); torch.cat([x, y])
    torch.stack([x, y]); x.split(3); x.narrow(2, -3, 2); x.split([0, 6], 2); x.long(); m + m; m * 2; m + 1
    m.exp(); x.div(y, rounding_mode="floor"); x % 2; x.round(decimals=1); x.clamp(y, e); x * 1j
    s * s[:, None]; s[:, None] * e[:, 0, 0]; torch.where(m); torch.where(m, 1, 0); F.softplus(x, 1, 0.5)
    w @ x.mT; r.T @ r; torch.einsum("ehf,ehf->hf", x, y); torch.einsum("ehf,ehf", x, y); F.linear(x, b)
    F.linear(e, r); F.linear(w, r); x.to(torch.float64, copy=True); x.view(torch.int64)
    torch.zeros_like(x, dtype=torch.int32); m.masked_fill(m, 0.0)
    torch.add(x.detach(), 1, out=torch.empty(7, 2, 6).double()); e.clone().add_(x); e.clone().copy_(x)
    x.tolist()[0][0][0] * x; F.cosine_similarity(x, e[:, :1], -1); torch.cat([x, torch.empty(0)], 1)
    x.sum(axis=1); m.amax(-1); s @ s; F.normalize(x, dim=0); x.lt_(0); x.detach().sum(-1).numpy().sum() * x
    torch.dropout(x, 0.5, train=False); F.layer_norm(x, (7, 2, 6)); x.unsqueeze_(1); x.squeeze((1, 2))
    x.select(0, 1); x[:, np.int64(1)]; x.select(1, np.int64(1)); F.cosine_similarity(x, y, 0)
    torch.linalg.vecdot(x, y, dim=0); x.type(torch.float32); x.masked_fill(m, torch.tensor(1))
    x.float().masked_fill(m, c).detach(); x.chunk(2, 0); x.data; x.to(torch.int8)
    """)
WRONG = calls("""
    x + r; x + w; x * torch.ones(3, 2, 6); x + "a"; x + None; x.sum(3); x.sum((1, 1)); x.sum(1.0)
    x.mean(-4); m.mean(-1); x.softmax(5); x.amax(7); x.view(7, 5); x.view(-1, -1); x.view(7, -2, 6)
    x.unflatten(2, (4, -1)); x.flatten(2, 1); x.unsqueeze(5); x.squeeze(4); x.permute(0, 1)
    x.permute(0, 1, 1); x.permute(); x.transpose(1, 3); x.expand(7, 3, 6); x.repeat(1, 2)
    x.repeat(1, -1, 1); x.repeat(); x[:, 2]; x[:, 0, 0, 0]; x[..., ::-1]; x[..., ::0]; x[:, 0.5]; x[:, 0.5:]
    x.select(1, 2); x.select(1, None); x.narrow(2, 4, 3); x.split([1, 2], 2); x.split(0, 2); x.chunk(0, 1)
    torch.cat([x, r], 1); torch.cat([x, x[:, :1]], 2); torch.cat([x, y], 3); torch.cat([x, 1], 1)
    torch.cat(x, 1); torch.stack([x, x[:, :1]], 1); x @ w; x @ e; x.mm(w.T); r.bmm(r); x @ w.T.float()
    F.linear(x, w.T); x @ 2; F.linear(x, w, b); F.linear(x, w.float()); F.linear(x, None); x[..., :1] @ y.mT
    x[..., :1] @ b; x[:, :1].bmm(e[:1].mT); s @ w; torch.einsum("ehf,ef->eh", x, x)
    torch.einsum("ehf->eg", x); torch.einsum("ehf,hf->e", x, w); torch.einsum("e1f->e1", x)
    torch.where(x, x, y); x.masked_fill(y, 0); x.masked_fill(m, b); x[:, :1].masked_fill_(m, 0); x.clamp()
    x.clamp("a"); x & y; ~x; -m; m - m; x - m; m - 1.0; F.gelu(x, approximate="other"); F.dropout(x, 1.5)
    F.dropout(x, -1, False); F.layer_norm(x, (5,)); F.layer_norm(x, (6,), b[:2]); F.layer_norm(x, (6,), [1])
    F.prelu(x, b); F.prelu(x[:, :1], b[:2]); F.prelu(x, 0.5); F.hardtanh(x, 1, -1); F.celu(x, 0)
    x[:, :1].clone().add_(y); m.add_(x); x.exp(True); x.exp(inplace=True); x.size(3); x.to("nowhere")
    x.maximum(2); x.atan2(2); x.lerp(1, 0.5); x.addcmul(1, 2); x.logical_and(1); x.mul(); x.float(1)
    F.cosine_similarity(x, 1); F.leaky_relu(x, e); F.elu(x, e); x.add(y, alpha=e); torch.full_like(x, "a")
    x.lerp(e.float(), 0.5); x.view(); x.expand(); x.view_as(3); x.unbind(3); x.sum(1, 1); s.mT; F.gelu(m)
    F.softplus(m); x.type_as(torch.float32)
    """)


def run(call, fused):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).double().requires_grad_() for shape in SHAPES.values()]

    def function(v, x, y, r, s, e, w, b, c):
        x, y, r, s = v.neighbors(x), v.own(y), v.neighbors(r), v.edges(s) * 1
        return eval(call, {"torch": torch, "F": F, "np": np}, {**locals(), "m": x > 0})

    with fanin.use_backend("torch"), events.recording() as record:
        if fused:
            result = fanin.vertex_program(function)(fanin.Graph(EDGES, 5), *inputs)
        else:
            result = function(PlainVertex(EDGES, 5), *inputs)
    outputs = list(result) if isinstance(result, tuple) else [result]
    real = [output for output in outputs if output.is_floating_point()]
    reasons = [event.reason for event in record if isinstance(event, events.Unfused)]
    return outputs, derivatives(real, inputs, 2), reasons


def compare(call):
    outputs, gradients, reasons = run(call, fused=True)
    expected_outputs, expected_gradients, _ = run(call, fused=False)
    assert {type(output) for output in outputs} == {torch.Tensor}
    torch.testing.assert_close(outputs, expected_outputs)
    torch.testing.assert_close(gradients, expected_gradients, equal_nan=True)
    return reasons


@pytest.mark.parametrize("call", FUSED)
def test_fuses_and_agrees_with_torch(call):
    assert compare(call) == []


@pytest.mark.parametrize("call", UNFUSED)
def test_other_forms_agree_with_torch(call):
    compare(call)


@pytest.mark.parametrize("call", WRONG)
def test_wrong_calls_raise_what_torch_raises(call):
    with pytest.raises((RuntimeError, TypeError, IndexError, ValueError, AttributeError)) as expected:
        run(call, fused=False)
    with pytest.raises(expected.type) as found:
        run(call, fused=True)
    assert str(found.value).replace("StandIn", "Tensor") == str(expected.value)


@pytest.mark.parametrize("first", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool])
@pytest.mark.parametrize("second", [torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.bool])
def test_dtypes_are_promoted_as_in_torch(first, second):
    def function(v, a, b):
        x, y = v.neighbors(a), v.own(b)
        return (
            x * y,
            x * b[0],
            x * b[0, 0],
            x * 2,
            x * 2.5,
            x / y,
            torch.cat([x, y], 1),
            torch.where(x > 0, x, y),
        )

    a, b = torch.arange(10).view(5, 2).to(first), torch.arange(1, 11).view(5, 2).to(second)
    with fanin.use_backend("torch"):
        found = fanin.vertex_program(function)(EDGES, a, b)
    torch.testing.assert_close(found, function(PlainVertex(EDGES, 5), a, b))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_number_is_compared_in_the_dtype_of_the_tensor(dtype):
    x = torch.full((5,), 0.1, dtype=dtype)
    found = fanin.vertex_program(lambda v: (v.neighbors(x) == 0.1).double())(EDGES)
    assert found.tolist() == [1] * 7
