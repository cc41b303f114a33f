"""Runs an accelerated copy of a model once, and reports what each layer did."""

import contextlib
import copy
import functools
import inspect
import linecache
import random
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from torch_geometric.nn import MessagePassing

from fanin.nn.acceleration import accelerate
from fanin.nn.costs import fused_cost, plain_cost, storage_used
from fanin.nn.report import LayerReport, Note, Report
from fanin.nn.small import SMALL_CALL_OBSERVERS
from fanin.nn.stock import HANDOVER_OBSERVERS
from fanin.program.ir import EDGE
from fanin.program.tracing import events
from fanin.program.walk import in_order

# Work in these is put down to the line of the layer that called them.
_LIBRARIES = (
    *(
        f"torch_geometric.{name}"
        for name in ("utils", "experimental", "nn.dense", "nn.norm", "nn.models.mlp")
    ),
    *(f"fanin.nn.{name}" for name in ("watching", "explanation")),
)


def explain(model: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Report:
    """What `accelerate` fuses in `model(*inputs, **keywords)`, what it cannot and why, and the bytes.

    `model` is a module, accelerated or not, or a vertex program. A copy of a module runs, so the module and
    the random generators are left as they were.
    """
    if not callable(model):
        raise TypeError(f"explain takes a torch.nn.Module or a vertex program, not {type(model).__name__}")
    with trial_copy(model) as model, events.recording(_LIBRARIES) as record:
        ledger = _Ledger(record)
        if isinstance(model, Module):
            ledger.watch(model)
        else:
            model = ledger.watched(model, LayerReport("", getattr(model, "__name__", type(model).__name__)))
        HANDOVER_OBSERVERS.append(ledger.note_handover)
        SMALL_CALL_OBSERVERS.append(ledger.note_small_call)
        try:
            model(*inputs, **keywords)
        finally:
            HANDOVER_OBSERVERS.remove(ledger.note_handover)
            SMALL_CALL_OBSERVERS.remove(ledger.note_small_call)
    return ledger.report()


@contextlib.contextmanager
def trial_copy(model: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """An accelerated copy of a module, or a vertex program itself. Running it here leaves no trace."""
    with _generators_kept(), torch.compiler.set_stance("force_eager"):
        if isinstance(model, Module):
            with _DetachedCopies():
                model = accelerate(copy.deepcopy(model))
        yield model


class _Ledger:
    """Puts each event down to the innermost layer that is running."""

    def __init__(self, record: list[events.Ran | events.Unfused]) -> None:
        self._record = record
        self._reports: list[LayerReport] = []
        self._layers: dict[MessagePassing, LayerReport] = {}
        self._running: list[tuple[LayerReport, bool]] = []

    def watch(self, model: Module) -> None:
        for name, module in model.named_modules():
            report = LayerReport(name, type(module).__name__)
            if isinstance(module, MessagePassing):
                self._layers[module] = report
            elif module is not model and type(module).__module__.startswith(("torch.", "torch_geometric.")):
                continue
            # Not by hooks: a direct call of `forward` skips those, and layers look for them.
            vars(module)["forward"] = self.watched(module.forward, report, module in self._layers)

    def watched(self, call: Callable[..., Any], report: LayerReport, is_layer: bool = False) -> Any:
        self._reports.append(report)

        @functools.wraps(call)
        def counted(*args: Any, **kwargs: Any) -> Any:
            self._settle()
            report.calls += 1
            self._running.append((report, is_layer))
            try:
                return call(*args, **kwargs)
            finally:
                self._settle()
                self._running.pop()

        return counted

    def note_handover(self, layer: MessagePassing, reason: str) -> None:
        if layer in self._layers:
            _add_note(self._layers[layer], f"PyG runs it, since {reason}", *_place_of(layer))

    def note_small_call(self, layer: MessagePassing) -> None:
        if layer in self._layers:
            self._layers[layer].is_small = True

    def report(self) -> Report:
        for layer, report in self._layers.items():
            if report.calls and not report.fused and not report.unfused:
                _add_note(report, "it does not gather or scatter through propagate", *_place_of(layer))
        layers = set(map(id, self._layers.values()))
        return Report([r for r in self._reports if id(r) in layers or r.fused or r.unfused])

    def _settle(self) -> None:
        if self._running:
            layers = [report for report, is_layer in self._running if is_layer]
            for event in self._record:
                _add_event(layers[-1] if layers else self._running[-1][0], event)
        self._record.clear()


def _add_event(report: LayerReport, event: events.Ran | events.Unfused) -> None:
    if isinstance(event, events.Unfused):
        # Torch's work on vertices costs what it always did. Only an obstacle counts no values.
        if event.edge_values or not event.reason.endswith("runs in torch"):
            _add_note(report, *event)
        return
    fused, plain = fused_cost(event), plain_cost(event)
    report.edges = max(report.edges, event.graph.num_edges)
    report.bytes_moved += fused.moved
    report.edge_bytes += fused.on_edges
    report.plain_bytes_moved += plain.moved
    report.plain_edge_bytes += plain.on_edges
    if (summary := _summary(event)) is not None and summary not in report.fused:
        report.fused.append(summary)
    if summary is not None and (storage := storage_used(event)) not in (None, *report.storage):
        report.storage.append(str(storage))


def _summary(run: events.Ran) -> str | None:
    """The program's work on edges in words, or None if it only copies rows or has no edges."""
    steps: Counter[str] = Counter()
    for node in in_order(run.traced):
        if node.op == "reduce":
            steps[node.attr[0]] += 1
        elif node.domain == EDGE and node.op in ("gather", "matmul", "random", "fold"):
            steps[
                {"matmul": "linear", "random": "dropout", "fold": "row reduction"}.get(node.op, node.op)
            ] += 1
        elif node.domain == EDGE and node.op not in ("input", "reshape", "expand", "detach"):
            steps["elementwise"] += 1
    if not steps.keys() - {"gather"}:
        return None
    listed = ", ".join(name if count == 1 else f"{count} × {name}" for name, count in steps.items())
    return f"{listed} [{run.backend}{f': {run.reason}' if run.reason else ''}]"


def _add_note(report: LayerReport, reason: str, file: str, line: int, edge_values: int = 0) -> None:
    for note in report.unfused:
        if (note.reason, note.file, note.line) == (reason, file, line):
            note.edge_values += edge_values
            return
    report.unfused.append(Note(reason, file, line, linecache.getline(file, line).strip(), edge_values))


def _place_of(layer: MessagePassing) -> tuple[str, int]:
    code = inspect.unwrap(type(layer).forward).__code__
    return code.co_filename, code.co_firstlineno


class _DetachedCopies(TorchFunctionMode):
    """Lets `deepcopy` through a result that a layer has kept, such as its last attention weights."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _generators_kept() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count() * torch.cuda.is_initialized())):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
