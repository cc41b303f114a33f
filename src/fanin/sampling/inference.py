"""Exact inference on a whole graph: one layer at a time, over runs of vertices with all their neighbours."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, ModuleList
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.models.basic_gnn import BasicGNN

from fanin.graph import mapped
from fanin.graph.graph import DESTINATION
from fanin.graph.table import TableRows, take_rows
from fanin.nn.acceleration import accelerate
from fanin.nn.models import LayerStack
from fanin.nn.views import gathered, hops
from fanin.sampling.batch import store_of
from fanin.sampling.loading import at_least
from fanin.sampling.neighbors import NeighborSampler
from fanin.sampling.whole import Whole, end_types


class _Step(NamedTuple):
    """A layer, and the work on each row of its result."""

    layer: Callable[..., Any]
    finish: Callable[[Tensor], Tensor] = lambda x: x


def infer_layerwise(
    model: Module | Sequence[Callable[..., Any]],
    data: Data | HeteroData,
    *,
    max_edges: int = 1 << 18,
    directory: mapped.Directory = None,
    device: torch.device | str | None = None,
    **edge_arguments: str,
) -> Any:
    """What `model(data.x, data.edge_index)` gives in evaluation mode, on the CPU and without gradients.

    Beside the graph's structure, it holds one layer's input and output and the work on `max_edges` edges.

    Args:
        model: one of PyG's or Fanin's stock models, which is accelerated in place; or a list of layers and of
            functions `(x, graph)` around a Fanin layer each. For a `HeteroData` these take dictionaries.
        max_edges: the most edges and vertices in a run, unless one vertex has more.
        directory: keep each layer's output in a temporary file there, instead of in memory.
        device: where the layers run. By default, where the model's parameters are.
        edge_arguments: arguments of the layers, and the edge attributes for them: `edge_weight="weight"`.
    """
    max_edges, whole = at_least(1, "max_edges", max_edges), Whole(data)
    parts = [model] if isinstance(model, Module) else [part for part in model if isinstance(part, Module)]
    modules = accelerate(ModuleList(parts))
    weight = next((parameter for parameter in modules.parameters() if parameter.is_floating_point()), None)
    runner = _Runner(whole, max_edges, directory, device or getattr(weight, "device", "cpu"), edge_arguments)
    x = {kind: rows.values["x"] for kind, rows in whole.vertices.items() if "x" in rows.values}
    if not x:
        raise ValueError("data has no x")
    modes = {module: module.training for module in modules.modules()}
    try:
        modules.eval()
        with torch.no_grad():
            earlier, joins = [], isinstance(model, BasicGNN) and model.jk_mode is not None
            for step in _steps(model):
                x = runner.run(step, x, getattr(weight, "dtype", None))
                earlier += [x[None]] if joins else []
            if isinstance(model, BasicGNN) and joins:
                x = {None: runner.by_rows(functools.partial(_join, model), earlier)}
    finally:
        for module, mode in modes.items():
            module.training = mode
    return x if whole.is_hetero else x[None]


def _steps(model: Any) -> list[_Step]:
    if isinstance(model, BasicGNN) and type(model).forward is BasicGNN.forward:
        steps = [
            _Step(conv, functools.partial(_activate, model, norm))
            for conv, norm in zip(model.convs, model.norms, strict=True)
        ]
        return steps if model.jk_mode is not None else [*steps[:-1], _Step(model.convs[-1])]
    if isinstance(model, LayerStack) and type(model).forward is LayerStack.forward:
        return [*(_Step(conv, torch.relu_) for conv in model.convs[:-1]), _Step(model.convs[-1])]
    if isinstance(model, Module) and not isinstance(model, ModuleList):
        raise TypeError(
            f"what {type(model).__name__} does between its layers is not known; give a list of functions "
            "(x, graph), one for each layer"
        )
    return [_Step(layer) for layer in model]


def _activate(model: BasicGNN, norm: Module, x: Tensor) -> Tensor:
    batch_norm = getattr(norm, "module", norm)
    is_per_row = getattr(batch_norm, "track_running_stats", False) or getattr(norm, "mode", None) == "node"
    if not is_per_row and not isinstance(norm, torch.nn.Identity | torch.nn.LayerNorm):
        raise ValueError(f"{norm} takes statistics over all vertices, so it cannot run on a part of them")
    if model.act is None:
        return norm(x)
    return norm(model.act(x)) if model.act_first else model.act(norm(x))


def _join(model: BasicGNN, xs: list[Tensor]) -> Tensor:
    x = model.jk(xs) if hasattr(model, "jk") else xs[-1]
    return model.lin(x) if hasattr(model, "lin") else x


class _Runner:
    def __init__(
        self, whole: Whole, max_edges: int, directory: Any, device: Any, edge_arguments: dict[str, str]
    ) -> None:
        self.whole, self.max_edges, self.directory, self.device = whole, max_edges, directory, device
        self.edge_arguments = edge_arguments
        self.sampler = functools.cache(lambda count: NeighborSampler(whole, [-1] * count))

    def run(self, step: _Step, x: dict[Any, Tensor], dtype: torch.dtype | None) -> dict[Any, Tensor]:
        out: dict[Any, Tensor] = {}
        for kind, size in self.whole.sizes.items():
            for start, stop in self._runs(kind):
                rows = self._apply(step.layer, x, dtype, kind, torch.arange(start, stop, device="cpu"))
                if rows is None:  # no edge type ends at these vertices
                    break
                if len(rows) != stop - start:
                    raise ValueError(f"a layer gave {len(rows)} rows for {stop - start} destinations")
                self._write(out, kind, size, start, step.finish(rows))
        return out

    def by_rows(self, function: Callable[[list[Tensor]], Tensor], tables: list[Tensor]) -> Tensor:
        out: dict[Any, Tensor] = {}
        for start, stop in self._runs(None):
            rows = function([table[start:stop].to(self.device) for table in tables])
            self._write(out, None, len(tables[0]), start, rows)
        return out[None]

    def _apply(self, layer: Any, tables: dict[Any, Tensor], dtype: Any, kind: Any, seeds: Tensor) -> Any:
        count = hops(layer) if isinstance(layer, Module) else 1
        batch = self.sampler(count).sample({kind: seeds}, np.random.default_rng(0))
        x = {}
        for name, table in tables.items():
            ids, wanted = store_of(batch, name)._rows, dtype if table.is_floating_point() else None
            is_matrix = table.layout is torch.strided and table.dim() == 2
            rows = TableRows(table, ids, wanted) if is_matrix else take_rows(table, ids).to(dtype=wanted)
            stays = isinstance(layer, MessagePassing) and table.device == torch.device(self.device)
            x[name] = rows if stays else gathered(rows).to(self.device)
        views = batch.to(self.device, "n_id").layers(count)
        if self.whole.is_hetero:
            arguments = {
                argument: {key: values.to(self.device) for key, values in batch.collect(name).items()}
                for argument, name in self.edge_arguments.items()
            }
            return layer(x, views[0], **arguments).get(kind)
        arguments = {argument: batch[name].to(self.device) for argument, name in self.edge_arguments.items()}
        return layer(x[None], views[0] if count == 1 else views, **arguments)

    def _runs(self, kind: Any) -> Iterator[tuple[int, int]]:
        """Consecutive vertices that, with their edges, number at most `max_edges`. There is at least one."""
        size = self.whole.sizes[kind]
        work = torch.ones(size, dtype=torch.int64, device="cpu")
        for key, relation in self.whole.relations.items():
            if end_types(key)[DESTINATION] == kind:
                work += relation.graph._degree(DESTINATION)
        before, start = np.concatenate([[0], work.cumsum(0).numpy()]), 0
        while True:
            stop = int(before.searchsorted(before[start] + self.max_edges, "right")) - 1
            yield start, (start := min(max(stop, start + 1), size))
            if start == size:
                return

    def _write(self, out: dict[Any, Tensor], kind: Any, size: int, start: int, rows: Tensor) -> None:
        if kind not in out:
            out[kind] = mapped.empty((size, *rows.shape[1:]), rows.dtype, self.directory)
        out[kind][start : start + len(rows)] = rows
