"""The gated graph neural network with shared weights: many steps over a few values for each vertex."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import checking, formats
from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Contender, Suite, Task, Trial
from benchmarks.suites.neighbor_sum import Product, by_embedding_bag

_GRADIENT = checking.EXPECTED + "gradient"
_STEPS = {"25-steps": 25, "2-steps": 2}
_WIDEST_FOR_MANY_STEPS = 8  # beyond it, training on the road graph would not fit in memory


def _model(case: Case) -> nn.Module:
    from fanin.nn import GGNN

    return GGNN(case.width, _STEPS[case.group])


def reference(case: Case, dataset: Dataset) -> Arrays:
    torch.manual_seed(0)
    model = _model(case).to(case.torch_dtype).double().requires_grad_(False)
    sample = checking.Sample.of(dataset, hops=_STEPS[case.group])
    sources, destinations = sample.edge_index

    def outputs(h: Tensor) -> Tensor:
        for _ in range(_STEPS[case.group]):
            a = torch.zeros_like(h).index_add(0, destinations, F.linear(h, model.B[0])[sources]) + model.b
            z = torch.sigmoid(F.linear(a, model.W_z) + F.linear(h, model.U_z))
            r = torch.sigmoid(F.linear(a, model.W_r) + F.linear(h, model.U_r))
            h = (1 - z) * h + z * torch.tanh(F.linear(a, model.W) + F.linear(r * h, model.U))
        return h.mean(1, keepdim=True)

    expected = sample.reference(case, dataset, outputs)
    if case.mode == BACKWARD:  # many hops away, a gradient is too small for float32
        sizes = abs(expected[_GRADIENT]).max(1)
        is_kept = sizes > 1e-8 * sizes.max()
        expected |= {name: expected[name][is_kept] for name in ("inputs", _GRADIENT)}
    return checking.weights_of(model) | expected


def fanin_model(task: Task) -> Trial:
    model = checking.with_weights(_model(task.case), task)
    graph = formats.for_fanin(task.dataset, task.graph_as)
    return checking.trial(task, lambda x: model(x, graph)[:, None], model.parameters())


def _plus_product(addend: Tensor, x: Tensor, matrix: Tensor) -> Tensor:
    """`addend + x @ matrix`. A single column, or a few if compiled, are quicker one by one."""
    if len(matrix) > (_WIDEST_FOR_MANY_STEPS if torch.compiler.is_compiling() else 1):
        return torch.addmm(addend, x, matrix)
    for column, row in zip(x.split(1, 1), matrix, strict=True):
        addend = torch.addcmul(addend, column, row)
    return addend


def _update(total: Tensor, h: Tensor, gates: list[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    def gate(number: int, state: Tensor) -> Tensor:
        bias, from_total, from_state = gates[number]
        return _plus_product(_plus_product(bias, total, from_total), state, from_state)

    return torch.lerp(h, gate(2, gate(1, h).sigmoid_() * h).tanh_(), gate(0, h).sigmoid_())


def _in_torch(task: Task, summed: Product, update: Callable[..., Tensor] = _update) -> Trial:
    """`B` and `b` are multiplied into the gates' matrices, which spares each step a product."""
    weights = {name: nn.Parameter(value) for name, value in checking.stored_weights(task).items()}

    def forward(h: Tensor) -> Tensor:
        pairs = [(weights[f"W{gate}"], weights[f"U{gate}"]) for gate in ("_z", "_r", "")]
        gates = [(W @ weights["b"], (W @ weights["B"][0]).T, U.T) for W, U in pairs]
        for _ in range(_STEPS[task.case.group]):
            h = update(summed(h), h, gates)
        return h.mean(1, keepdim=True)

    return checking.trial(task, forward, weights.values())


def pyg(task: Task) -> Trial:
    from torch_geometric.nn import SimpleConv

    conv, edge_index = SimpleConv("sum"), task.dataset.edge_index()
    return _in_torch(task, lambda h: conv(h, edge_index))


def dgl_spmm(task: Task) -> Trial:
    import dgl

    graph = formats.for_dgl(task.dataset)
    return _in_torch(task, lambda h: dgl.ops.copy_u_sum(graph, h))


def compiled(task: Task) -> Trial:
    torch._dynamo.config.recompile_limit = 256
    return _in_torch(
        task, by_embedding_bag(task, "sum"), torch.compile(_update, dynamic=False, fullgraph=True)
    )


SUITE = Suite(
    summary="fanin.nn.GGNN against the same model on PyG, on DGL, and compiled around embedding_bag.",
    contenders={
        FANIN: Contender(fanin_model, ("fanin", "fanin.nn")),
        "dgl": Contender(dgl_spmm, ("dgl",), "dgl"),
        "pyg": Contender(pyg, ("torch_geometric", "torch_geometric.nn")),
        "torch-compiled": Contender(compiled, ("torch._inductor.compile_fx",)),
    },
    reference=reference,
    groups=list(_STEPS),
    graphs=["road"],
    generated_graphs=["grid"],
    widths=[1, 3, 32],
    modes=[FORWARD, BACKWARD],
    includes=lambda case: (case.width <= _WIDEST_FOR_MANY_STEPS) == (case.group == "25-steps"),
)
