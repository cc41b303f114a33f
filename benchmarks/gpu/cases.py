"""What is measured, in the order of its importance."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import fanin
from benchmarks import checking, formats
from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import BACKWARD, FANIN, FORWARD, Case, Task, Trial
from benchmarks.suites import neighbor_sum, pyg_layers
from fanin.backends.triton import Schedule, TritonBackend

Prepare = Callable[[Task], Trial]
GENERATED_GRAPHS = ("large-power-law", "large-grid")
LAYERS = ("GCN", "SAGE", "GAT", "GATv2", "Transformer")
DEFAULT = "default"
# One parameter at a time is moved away from its default.
_OTHER_VALUES = {"warps": (2, 4), "columns": (64, 256), "in_flight": (16, 64), "hub_degree": (128, 4096)}


class Race(NamedTuple):
    case: Case
    reference: Callable[[Case, Dataset], Arrays]
    contenders: Mapping[str, Prepare]


def _on_triton(prepare: Prepare, schedule: Schedule | None, task: Task) -> Trial:
    trial, backend = prepare(task), TritonBackend(schedule)

    def chosen(function: Callable) -> Callable:
        def call() -> object:
            with fanin.use_backend(backend):
                return function()

        return call

    # A GPU chooses the default itself, as it does for users.
    is_chosen = schedule is None and task.device != "cpu"
    return trial if is_chosen else replace(trial, run=chosen(trial.run), probe=chosen(trial.probe))


def sums(graphs: Sequence[str], is_smoke: bool) -> Iterator[Race]:
    contenders = {
        FANIN: partial(_on_triton, neighbor_sum.fanin_aggregate, None),
        "cusparse": neighbor_sum.sparse_mm,
    }
    for graph, width in product(graphs, [4] if is_smoke else neighbor_sum.SUITE.widths):
        yield Race(Case("sum", graph, width, mode=FORWARD), neighbor_sum.reference, contenders)


def _compressed_sum(form: str, task: Task) -> Trial:
    graph = formats.for_fanin(task.dataset, "Graph").optimize(order="ids", compression=form).to(task.device)
    return checking.trial(task, lambda x: fanin.aggregate(graph, x))


def compressed_sums(graphs: Sequence[str], is_smoke: bool) -> Iterator[Race]:
    """Shared partial sums first, then the CBM tree and the plain rows."""
    forms = {FANIN: "sums", "tree": "tree", "plain": "none"}
    contenders = {
        name: partial(_on_triton, partial(_compressed_sum, form), None) for name, form in forms.items()
    }
    for graph, width in product(graphs, [4] if is_smoke else [500, 128]):
        case = Case("sum", graph, width, mode=FORWARD)
        yield Race(case, neighbor_sum.reference, {**contenders, "cusparse": neighbor_sum.sparse_mm})


def layers(graphs: Sequence[str], is_smoke: bool) -> Iterator[Race]:
    contenders = {FANIN: partial(_on_triton, pyg_layers.accelerated, None), "pyg": pyg_layers.eager}
    if not is_smoke:  # on the CPU it would need a C++ compiler
        contenders["pyg-compiled"] = pyg_layers.compiled
    for graph, layer in product(graphs, LAYERS):
        yield Race(Case(layer, graph, 8 if is_smoke else 128), pyg_layers.reference, contenders)


def schedules(graphs: Sequence[str], is_smoke: bool) -> Iterator[Race]:
    tried = {DEFAULT: Schedule()}
    for name, values in _OTHER_VALUES.items():
        for value in values[: 1 if is_smoke else None]:
            tried[f"{name}={value}"] = Schedule(**asdict(Schedule()) | {name: value})
    kinds = [
        ("sum", 128, FORWARD, neighbor_sum.reference, neighbor_sum.fanin_aggregate),
        ("sum", 16, FORWARD, neighbor_sum.reference, neighbor_sum.fanin_aggregate),
        ("sum", 500, FORWARD, neighbor_sum.reference, neighbor_sum.fanin_aggregate),
        ("GATv2", 128, BACKWARD, pyg_layers.reference, pyg_layers.accelerated),
    ]
    for (group, width, mode, reference, prepare), graph in product(kinds[1:2] if is_smoke else kinds, graphs):
        contenders = {name: partial(_on_triton, prepare, schedule) for name, schedule in tried.items()}
        yield Race(Case(group, graph, width, mode=mode), reference, contenders)
