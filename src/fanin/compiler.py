"""`vertex_program`: traces a function, compiles what it recorded, and runs that on a back end."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from fanin.backends import autograd
from fanin.backends.selection import choose
from fanin.graph import Graph
from fanin.graph.shard import Shard
from fanin.program.algebra import GraphFacts
from fanin.program.halo import ShardInputs
from fanin.program.ir import DESTINATION, EDGE, SOURCE, Node
from fanin.program.program import Program, compile_trace
from fanin.program.tracing import Restart, Trace, Vertex, events
from fanin.program.tracing.extent import Extent, WrongGuess
from fanin.program.tracing.trace import RunTrace
from fanin.program.walk import in_order

_FEW_EDGE_VALUES = 1 << 21
_MANY_EDGES = 1 << 16
_PLAIN_FACTS = (GraphFacts(is_square=False), GraphFacts(is_square=True))


def vertex_program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns `function(v, *args)`, which one vertex runs over its neighbours, into `program(graph, *args)`.

    The graph is a `Graph`, an `edge_index` or a sparse `adj_t`. The result is that of gathering and
    scattering, and is differentiable any number of times, but no vector is stored for an edge.
    """
    return as_program(Runner(function))


def as_program(runner: Runner) -> Callable[..., Any]:
    @functools.wraps(runner.function)
    def program(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(runner)(graph, args, kwargs)
        return runner(graph, args, kwargs)

    return program


class Runner:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        # Why the function cannot run on stand-ins, once found. One layer's parts must not slow another's.
        self.obstacles: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def __call__(self, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.is_inference_mode_enabled():
            # Inference tensors count no versions, so a change in place between two steps would go unseen.
            with torch.inference_mode(False), torch.no_grad():
                return self(graph, args, kwargs)
        if torch._C._is_tracing() or (torch._C._len_torch_dispatch_stack() and _is_exporting()):
            raise NotImplementedError(
                "torch.jit.trace, torch.export and fake tensors cannot see into Fanin's kernels; "
                "use fanin.restore(model) for plain PyG"
            )
        autograd.refuse_transforms()  # before the edges are read, which a transform would wrap
        return self.call(graph, args, kwargs)

    def call(self, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.traced(graph, args, kwargs, run_trace)

    def traced(self, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: RunTrace) -> Any:
        extent = Extent(graph)
        obstacle = self.obstacles.get(self._owner(args)) if self.obstacles else None
        while True:
            if obstacle is not None:
                code = getattr(self.function, "__code__", None)
                place = (code.co_filename, code.co_firstlineno) if code else ("", 0)
                events.note_unfused(f"runs as plain gather and scatter, since {obstacle}", *place)
            trace = Trace(extent, run, is_lazy=obstacle is None)
            try:
                return trace.finish([self.function(Vertex(trace), *args, **kwargs)])
            except WrongGuess:
                continue
            except (Restart, Exception):  # TorchScript turns a Restart into an error of its own
                if trace.obstacle is None or not trace.is_lazy:
                    raise
            obstacle, changed = trace.obstacle, trace.changed
            if changed is not None:
                trace.tensors.clear()
            del trace
            # Running again is right only if the changed tensor was the function's own, and so is now gone.
            if changed is not None and changed() is not None:
                raise RuntimeError(
                    "a vertex program changed a tensor in place after reading it and before using what it "
                    "read; change a copy instead"
                )
            self.obstacles[self._owner(args)] = str(obstacle)

    def _owner(self, args: tuple[Any, ...]) -> Any:
        return next(
            (arg for arg in args if isinstance(arg, torch.nn.Module) and isinstance(arg, Hashable)), self
        )


def _is_exporting() -> bool:
    keys = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) is not None for key in (keys.FAKE, keys.PROXY))


@functools.lru_cache(maxsize=1024)
def _widest_if_it_multiplies(outputs: tuple[Node, ...]) -> int | None:
    """The widest value on edges. Only a program with a matrix product gains from knowing its graph."""
    nodes = in_order(outputs)
    if not any(node.op == "matmul" for node in nodes):
        return None
    return max((node.size for node in nodes if node.domain == EDGE), default=0)


def run_trace(
    outputs: tuple[Node, ...],
    dtypes: tuple[torch.dtype, ...],
    graph: Graph,
    tensors: list[Tensor],
    scalars: list[float],
) -> Sequence[Tensor]:
    sources, destinations = graph.sizes
    facts = _PLAIN_FACTS[sources == destinations]
    if (widest := _widest_if_it_multiplies(outputs)) is not None:
        covers = (graph._covers(SOURCE), graph._covers(DESTINATION))
        # A shard's facts must hold on every rank, since all have to compile the same exchanges.
        edges = graph._most_edges if type(graph) is Shard else graph.num_edges
        has_few_edges = widest * edges <= _FEW_EDGE_VALUES
        is_large = edges >= _MANY_EDGES and graph.device.type == "cpu"
        facts = GraphFacts(sources == destinations, covers, sources < destinations, has_few_edges, is_large)
    if type(graph) is Shard:
        extra = ShardInputs(len(tensors), tuple(i for i, x in enumerate(tensors) if graph._is_constant(x)))
        program = compile_trace(outputs, dtypes, facts, extra)
        tensors = _shard_inputs(graph, program, extra, tensors)
        graph = graph._inner
    else:
        program = compile_trace(outputs, dtypes, facts)
    backend, reason = choose(program, graph.device)
    events.note_run(program, graph, backend.name, reason, outputs)
    return autograd.run(backend, program, graph, tensors, scalars)


def _shard_inputs(shard: Shard, program: Program, extra: ShardInputs, tensors: list[Tensor]) -> list[Any]:
    def own(number: int) -> Tensor:
        return tensors[number] if number < extra.traced else shard._degree(number - extra.traced)

    # Not recursive: a closure that holds itself would keep the tensors until a garbage collection.
    def given(number: int) -> Tensor:
        first = extra.first_halo
        return own(number) if number < first else shard._constant_halo(own(number - first))

    return [given(number) if number in program.picks else None for number in range(2 * extra.first_halo)]
