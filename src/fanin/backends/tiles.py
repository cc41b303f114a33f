"""Programs with a large matrix product on every edge: torch moves a tile of edges, kernels compute on it."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from fanin.backends.plans import KernelBackend
from fanin.backends.torch import Stage, TorchBackend
from fanin.graph import Graph
from fanin.lazy import lazy
from fanin.program import ir
from fanin.program.algebra import GraphFacts
from fanin.program.ir import DESTINATION, EDGE, SHARED, Node
from fanin.program.program import Program


class _LoweredProgram(Program):
    """Rewriting it again could round a message differently from one walk over the edges to the next."""

    @lazy
    def lowered(self) -> list[Node]:
        return list(self.outputs)


@functools.lru_cache(maxsize=16)
def _without_edges(rows: int, device: torch.device) -> Graph:
    return Graph(torch.empty(2, 0, dtype=torch.int32, device=device), rows)


@functools.lru_cache(maxsize=256)
def _on_rows(stage: Stage, dtype: torch.dtype) -> tuple[Program, list[Node], list[Node]]:
    """A stage's arithmetic as a program in which each edge is a vertex, with what it reads and makes."""
    given: list[Node] = []
    new: dict[Node, Node] = {}

    def translated(node: Node) -> Node:
        if node not in new and node.op != "constant":
            new[node] = ir.load(len(given), DESTINATION if node.domain == EDGE else SHARED, node.shape, dtype)
            given.append(node)
        return new.get(node, node)

    for node in stage.computed:
        args = [translated(arg) for arg in node.args]
        new[node] = ir.rebuild_on(DESTINATION, node, args)
    made = [node for node in stage.wanted if node in stage.computed]
    outputs = [new[node] for node in made]
    dtypes = [node.attr if node.op in ("matmul", "outer") else dtype for node in outputs]
    return _LoweredProgram(outputs, dtypes, GraphFacts(is_square=True), dtype), given, made


class TiledBackend(TorchBackend):
    # Launches cost more than torch's calls, so tiles are as large as will stay in the cache.
    cpu_tile_elements = 3 << 18

    def __init__(self, kernels: KernelBackend) -> None:
        self.kernels = kernels

    def compute(self, stage: Stage, tile: dict[Node, Tensor], edges: Tensor, dtype: torch.dtype) -> None:
        program, given, made = _on_rows(stage, dtype)
        inputs = [
            tile[node] if node.domain == EDGE else tile[node][0]
            for node in map(given.__getitem__, program.picks)
        ]
        graph = _without_edges(edges.shape[1], edges.device)
        outputs = self.kernels.run(program, graph, [tensor.to(dtype) for tensor in inputs], ())
        tile.update(zip(made, outputs, strict=True))


tiled = functools.lru_cache(maxsize=16)(TiledBackend)
