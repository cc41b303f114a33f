"""The reference back end: gather and scatter in torch, on any device, a tile of edges at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fanin.backends.evaluate import evaluate, full_shape, leaf, rows_of
from fanin.backends.exchanges import exchanged
from fanin.graph import Graph
from fanin.lazy import lazy
from fanin.program.elementwise import COMBINE, HASH_STEPS, HASH_STRIDE
from fanin.program.ir import EDGE, EXCHANGES, SHARED, VIEWS, Node
from fanin.program.program import Program
from fanin.program.walk import in_order

_LOW_BITS = 0xFFFFFFFF
_TAKEN = ("input", "gather", "random")


@dataclass(frozen=True, eq=False)
class Stage:
    """Work off the edges, then one walk over them that makes `results`. Then `frees` are dropped."""

    before: list[Node]
    on_edges: list[Node]
    results: list[Node]
    frees: list[Node]

    @lazy
    def wanted(self) -> list[Node]:
        """What each tile adds to the results."""
        return list(dict.fromkeys(node.args[0] if node.op == "reduce" else node for node in self.results))

    @lazy
    def computed(self) -> list[Node]:
        """A tile's values that need no graph, operands first."""
        totals = [node for node in self.results if node.domain == SHARED]
        return [node for node in self.on_edges if node.op not in _TAKEN] + totals


def _leaves_edges(node: Node) -> bool:
    return node.domain != EDGE and any(arg.domain == EDGE for arg in node.args)


def _stages(roots: Sequence[Node]) -> list[Stage]:
    order = in_order(roots)
    walks: dict[Node, int] = {}
    for node in order:
        walks[node] = max((walks[arg] for arg in node.args), default=0) + _leaves_edges(node)
    stages = []
    for i in range(max(walks.values(), default=0) + 1):
        before = [
            node for node in order if walks[node] == i and node.domain != EDGE and not _leaves_edges(node)
        ]
        results = [node for node in order if walks[node] == i + 1 and _leaves_edges(node)]
        needed = [arg for node in results for arg in node.args]
        stored = list(dict.fromkeys(root for root in roots if root.domain == EDGE and walks[root] == i))
        on_edges = [n for n in in_order(needed + stored, stop=lambda n: n.domain != EDGE) if n.domain == EDGE]
        stages.append(Stage(before, on_edges, results + stored, []))
    last_use = {arg: stage for stage in stages for node in stage.before + stage.on_edges for arg in node.args}
    for node, stage in last_use.items():
        if node.domain != EDGE and node not in roots:
            stage.frees.append(node)
    return stages


def _mix(bits: Tensor) -> Tensor:
    for shift, multiplier in HASH_STEPS:
        bits = bits & _LOW_BITS
        bits = (bits ^ (bits >> shift)) * multiplier
    return bits


def _random(node: Node, seed: Tensor, ids: Tensor) -> Tensor:
    key = _mix(_mix(ids ^ seed) + (seed >> 32) + (ids >> 32))
    bits = _mix(key[:, None] + torch.arange(node.size, device=ids.device) * HASH_STRIDE)
    return ((bits >> 8) * 2.0**-24).reshape(len(ids), *node.shape)


class TorchBackend:
    name = "torch"
    # In a tile's widest value: a CPU's cache holds a few such, and a GPU needs many to be busy.
    cpu_tile_elements, other_tile_elements = 1 << 18, 1 << 25

    def runs_on(self, device: torch.device) -> bool:
        return True

    def refusal(self, program: Program) -> str | None:
        return None

    def run(
        self, program: Program, graph: Graph, inputs: Sequence[Tensor], scalars: Sequence[float]
    ) -> list[Tensor]:
        if self not in program.compiled:
            # One tile size for a program and its gradients: a maximum is found again by exact comparison.
            widest = max((node.size for node in program.origin.nodes if node.domain == EDGE), default=1)
            program.compiled[self] = _stages(program.lowered), max(widest, 8)
        stages, widest = program.compiled[self]
        elements = self.cpu_tile_elements if graph.device.type == "cpu" else self.other_tile_elements
        tile = max(elements // widest, 256)
        run = _Run(self, program, graph, inputs, scalars)
        with torch.autocast(graph.device.type, enabled=False):
            for stage in stages:
                run.stage(stage, tile)
        outputs: list[Tensor] = []
        for node, dtype in zip(program.lowered, program.dtypes, strict=True):
            value, shape = run.values[node], full_shape(node, graph)
            is_new = (
                node.args and node.op not in (*VIEWS, "cast") and node not in program.lowered[: len(outputs)]
            )
            if not (is_new and value.shape == shape and value.dtype == dtype and value._base is None):
                value = torch.empty(shape, dtype=dtype, device=graph.device).copy_(value.reshape(shape))
            outputs.append(value.contiguous())
        return outputs

    def compute(self, stage: Stage, tile: dict[Node, Tensor], edges: Tensor, dtype: torch.dtype) -> None:
        """Adds the stage's `wanted` values to a tile that holds what they are made from."""
        for node in stage.computed:
            tile[node] = evaluate(node, [tile[arg] for arg in node.args], edges.shape[1], dtype)


class _Run:
    def __init__(
        self,
        backend: TorchBackend,
        program: Program,
        graph: Graph,
        inputs: Sequence[Tensor],
        scalars: Sequence[float],
    ) -> None:
        self.backend = backend
        self.graph, self.inputs, self.scalars, self.dtype = graph, inputs, scalars, program.dtype
        self.values: dict[Node, Tensor] = {}

    def _leaf(self, node: Node) -> Tensor:
        return leaf(node, self.graph, self.inputs, self.scalars, self.dtype)

    def stage(self, stage: Stage, tile: int) -> None:
        graph, values = self.graph, self.values
        for node in stage.before:
            args = [values[arg] for arg in node.args]
            if node.op in EXCHANGES:
                values[node] = exchanged(node, args, graph)
            elif args:
                values[node] = evaluate(node, args, rows_of(node.domain, graph), self.dtype)
            else:
                values[node] = self._leaf(node)
        for node in stage.results:
            start = COMBINE[node.attr[0]][1] if node.op == "reduce" else 0.0
            shape = (rows_of(node.domain, graph), *node.shape)
            values[node] = torch.full(shape, start, dtype=self.dtype, device=graph.device)
        for first in range(0, graph.num_edges if stage.results else 0, tile):
            self._tile(stage, slice(first, min(first + tile, graph.num_edges)))
        for node in stage.results:
            if node.op == "reduce" and node.attr[0] != "sum":
                is_alone = graph._degree(node.attr[1]) == 0
                values[node].masked_fill_(is_alone.reshape(-1, *[1] * len(node.shape)), 0)
        for node in stage.frees:
            del values[node]

    def _tile(self, stage: Stage, edges: slice) -> None:
        ends = self.graph._ends[:, edges].long()
        tile = dict(self.values)
        for node in stage.on_edges:
            if node.op == "input":
                tile[node] = self._leaf(node)[edges]
            elif node.op == "gather":
                tile[node] = tile[node.args[0]].index_select(0, ends[node.attr])
            elif node.op == "random":
                ids = torch.arange(edges.start, edges.stop, device=ends.device)
                tile[node] = _random(node, tile[node.args[0]], ids)
        self.backend.compute(stage, tile, ends, self.dtype)
        for node in stage.results:
            result = self.values[node]
            if node.domain == EDGE:
                result[edges] = tile[node]
            elif node.op != "reduce":
                result += tile[node]
            else:
                kind, side = node.attr
                message = tile[node.args[0]].to(self.dtype)
                if kind == "sum":
                    result.index_add_(0, ends[side], message)
                else:
                    index = ends[side].reshape(-1, *[1] * len(node.shape)).expand_as(message)
                    result.scatter_reduce_(0, index, message, f"a{kind}")
