"""Typical programs of vertex features `x` (heads x width), one weight per edge `e`, and a shared row `a`."""

import torch
import torch.nn.functional as F


def weighted_sum(v, x, e, a):
    return v.sum(v.neighbors(x) * v.edges(e)[:, None, None]) + a


def attention(v, x, e, a):
    score = (F.leaky_relu(v.own(x) + v.neighbors(x), 0.2) * a).sum(-1, keepdim=True)
    return v.sum(v.softmax(score * x.shape[-1] ** -0.5 + e[:, None, None]) * v.neighbors(x))


def statistics(v, x, e, a):
    m = v.neighbors(x) * a + e[:, None, None]
    return torch.cat([v.max(m), v.var(m)], 1)


def gated(v, x, e, a):
    return v.mean((v.own(x) * a - v.neighbors(x)).sigmoid() * v.neighbors(x).tanh())


def recurrent(v, x, e, a):
    """Most of its work is on vertices."""
    gate = (weighted_sum(v, x, e, a) @ (a.T @ a)).sigmoid()
    return gate * (v.vertices(x) * a).tanh()


EXAMPLES = [weighted_sum, attention, statistics, gated]


def inputs(vertices, edges, shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    shapes = ((vertices, *shape), (edges,), shape)
    return [torch.randn(size, generator=generator).to(dtype).requires_grad_() for size in shapes]


def with_gradients(out, tensors):
    return [out, *torch.autograd.grad(out, tensors, out.detach(), materialize_grads=True)]
