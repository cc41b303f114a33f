"""What a vertex program means, as plain gather and scatter. Shares no code with Fanin."""

import torch

import fanin
from fanin.program.tracing import events


class PlainVertex:
    def __init__(self, edge_index, destinations):
        self.src, self.dst = edge_index
        self.count = destinations
        self.degree = torch.bincount(self.dst, minlength=destinations)

    def neighbors(self, x):
        return x[self.src]

    def own(self, x):
        return x[self.dst]

    def edges(self, x):
        return x

    vertices = sources = edges

    def _per_vertex(self, values, like):
        return values.view(-1, *[1] * (like.dim() - 1))

    def sum(self, m):
        return m.new_zeros(self.count, *m.shape[1:]).index_add(0, self.dst, m)

    def mean(self, m):
        return self.sum(m) / self._per_vertex(self.degree.clamp(min=1), m)

    def max(self, m):
        index = self._per_vertex(self.dst, m).expand_as(m)
        peak = m.new_full((self.count, *m.shape[1:]), -torch.inf).scatter_reduce(0, index, m.detach(), "amax")
        # Equal up to rounding: torch's matrix product may round the rows of duplicate edges differently.
        is_best = torch.isclose(m.detach(), peak[self.dst], rtol=1e-13, atol=0, equal_nan=True)
        return self.sum(torch.where(is_best, m, 0)) / self.sum(is_best.to(m.dtype)).clamp(min=1)

    def min(self, m):
        return -self.max(-m)

    def var(self, m):
        return self.mean((m - self.own(self.mean(m))) ** 2)

    def std(self, m):
        var = self.var(m)
        is_flat = var < 1e-25
        return torch.where(is_flat, 0, torch.where(is_flat, 1, var).sqrt())

    def softmax(self, s):
        weight = (s - self.own(self.max(s.detach()))).exp()
        return weight / self.own(self.sum(weight))

    def reduce(self, name, m):
        return getattr(self, name)(m)


def random_edges(sources, destinations, edges, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.stack([torch.randint(n, (edges,), generator=generator) for n in (sources, destinations)])


def derivatives(outputs, inputs, order):
    """The outputs, then `order` rounds of gradients of a fixed random combination of the round before."""
    current = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    found = list(current)
    generator = torch.Generator().manual_seed(1)
    for level in range(order):
        weights = [torch.randn(t.shape, generator=generator).to(t.device, torch.float64) for t in current]
        loss = sum(((t + 0.25 * t * t) * w).sum() for t, w in zip(current, weights, strict=True))
        if torch.is_tensor(loss) and loss.requires_grad:
            current = torch.autograd.grad(
                loss, inputs, create_graph=level + 1 < order, materialize_grads=True
            )
        else:
            current = [torch.zeros_like(t) for t in inputs]
        found += current
    return found


def assert_same_as_plain(
    function, edge_index, sizes, *inputs, order=2, tolerance=1e-8, fused=True, dtype=None, device="cpu"
):
    """Compares values and derivatives with the reference in float64. Returns what Fanin recorded."""
    sizes = (sizes, sizes) if isinstance(sizes, int) else sizes

    def leaves(dtype, device):
        given = [t.to(device, copy=True) for t in inputs]
        given = [t.detach().to(dtype).requires_grad_() if t.is_floating_point() else t for t in given]
        return given, [t for t in given if t.requires_grad]

    given, wanted = leaves(torch.float64, "cpu")
    expected = derivatives(function(PlainVertex(edge_index, sizes[1]), *given), wanted, order)
    given, wanted = leaves(dtype or torch.float64, device)
    with events.recording() as record:
        outputs = fanin.vertex_program(function)(fanin.Graph(edge_index.to(device), sizes), *given)
    for i, (got, want) in enumerate(zip(derivatives(outputs, wanted, order), expected, strict=True)):
        assert type(got) is torch.Tensor
        finite = want.detach().double().nan_to_num(0, 0, 0)
        scale = max(float(finite.abs().max()), 1) if want.numel() else 1
        torch.testing.assert_close(
            got.double().cpu(),
            want.double(),
            atol=tolerance * scale,
            rtol=tolerance,
            msg=lambda text, i=i: f"result {i}: {text}",
        )
    if fused:
        assert not [event for event in record if isinstance(event, events.Unfused)]
    return record
