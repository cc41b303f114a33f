"""A step of minibatch training: sampling, loading, forward and backward."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from benchmarks import checking
from benchmarks.suite import FANIN, Case, Contender, Suite, Task
from benchmarks.suites import minibatch_models as shared
from benchmarks.suites import minibatch_peers as peers
from benchmarks.suites.minibatch_models import Setting, Training


def _pruned(model: Any, batch: Any) -> Any:
    from fanin.sampling import run_trimmed

    return run_trimmed(model, batch)


def _gathered(model: Any, batch: Any) -> Tensor:
    return _by_layers(model, batch, batch.layers(len(model.convs)))


def _trimmed(model: Any, batch: Any) -> Tensor:
    """The paper's HGAM: a layer reads only the edges it needs, but gives a row for each of its sources."""

    def square(view: Any) -> Any:
        whole, edges, size = view._hierarchy, view.num_edges, (view.num_sources,)
        pointers = whole.pointers.clamp(max=edges)
        return dataclasses.replace(
            whole, pointers=pointers, sources=size, destinations=size, edges=(edges,)
        ).view(0)

    return _by_layers(model, batch, [square(view) for view in batch.layers(len(model.convs))])


def _untrimmed(model: Any, batch: Any) -> Tensor:
    return _by_layers(model, batch, batch.layers(len(model.convs) + 1)[:1] * len(model.convs))


def _by_layers(model: Any, batch: Any, graphs: list[Any]) -> Tensor:
    h = batch.x
    for depth, (conv, graph) in enumerate(zip(model.convs, graphs, strict=True)):
        h = h[: graph.num_sources] if len(h) > graph.num_sources else h
        h = conv(h.relu() if depth else h, graph)
    return h[: batch.batch_size]


def _with_fanin(forward: Callable[[Any, Any], Any], task: Task, setting: Setting) -> Training:
    import fanin

    is_typed = setting.model == "RSAGE"
    model = fanin.accelerate(checking.with_weights(shared.pyg_model(setting, task.case.width), task))
    options = {
        "batch_size": setting.batch_size,
        "shuffle": setting.shuffle,
        "drop_last": setting.drops_last,
        "seed": 0,
    }
    data, seeds = shared.pyg_data(setting.dataset, task.case.torch_dtype), "paper" if is_typed else None
    batches = shared.forever(fanin.NeighborLoader(data, setting.fanouts, seeds, **options))

    def step() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        scores = forward(model, batch)
        scores, labels = (scores["paper"], batch["paper"].y) if is_typed else (scores, batch.y)
        return scores, labels[: len(scores)]

    return Training(step, dict(model.named_parameters()))


def _fanin(forward: Callable[[Any, Any], Any]) -> Contender:
    return Contender(
        partial(shared.trial, partial(_with_fanin, forward)), ("fanin", "torch_geometric", "numba")
    )


def _fits(case: Case) -> bool:
    return (case.group == "RSAGE") == ("citations" in case.graph)


SUITE = Suite(
    summary="Sampling, loading, forward and backward for 1,024 seeds with 10 neighbours at each of 3 hops.",
    contenders={
        FANIN: _fanin(_pruned),
        "dgl": Contender(partial(shared.trial, peers.with_dgl), ("dgl", "dgl.nn"), "dgl"),
        "pyg-trimmed": Contender(
            partial(shared.trial, peers.with_pyg), ("torch_geometric", "torch_sparse", "pyg_lib"), "pyg"
        ),
    },
    reference=shared.reference,
    work=shared.work,
    groups=["SAGE", "GCN", "GAT", "PNA", "RSAGE"],
    graphs=["communities", "citations"],
    generated_graphs=["communities", "citations"],
    widths=[256],
    includes=_fits,
    seconds=1,
)

TRIMMING = dataclasses.replace(
    SUITE,
    work=None,
    summary="That step in Fanin at 2 to 5 layers: untrimmed, trimmed, and with pruned linear maps.",
    contenders={
        "untrimmed": _fanin(_untrimmed),
        "trimmed": _fanin(_trimmed),
        "pruned": _fanin(_gathered),
        FANIN: _fanin(_pruned),
    },
    groups=["SAGE-2", "SAGE-3", "SAGE-4", "SAGE-5"],
    other_groups=[f"{model}-{depth}" for model in ("GCN", "GAT", "PNA") for depth in range(2, 6)],
    graphs=["communities"],
    generated_graphs=["communities"],
    seconds=0.25,
)
