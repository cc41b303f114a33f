"""A whole program, ready for a back end, and its split into a forward and a backward program."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from fanin.lazy import lazy
from fanin.program import ir
from fanin.program.algebra import GraphFacts
from fanin.program.gradient import gradients, worth_keeping
from fanin.program.halo import ShardInputs, across_ranks
from fanin.program.ir import EDGE, Node
from fanin.program.rewrites import lower, optimise
from fanin.program.walk import behind, depending_on, in_order, substitute


class Program:
    """Outputs as functions of inputs, computed in `dtype` and stored in `dtypes`.

    Input `i` is item `picks[i]` of the tensors that the given outputs were numbered by.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        dtypes: Sequence[torch.dtype],
        facts: GraphFacts,
        dtype: torch.dtype,
        origin: Program | None = None,
    ) -> None:
        given = sorted(
            (n for n in in_order(outputs) if n.op == "input"), key=lambda n: (n.attr.number, n.domain)
        )
        self.picks = tuple(node.attr.number for node in given)
        self.inputs = tuple(
            ir.load(i, node.domain, node.shape, node.attr.dtype, node.attr.needs_grad)
            for i, node in enumerate(given)
        )
        self.outputs = tuple(substitute(outputs, dict(zip(given, self.inputs, strict=True))))
        self.dtypes, self.facts, self.dtype = tuple(dtypes), facts, dtype
        # The traced program that this one is a part or a gradient of. They must all run alike.
        self.origin: Program = origin.origin if origin else self
        self.compiled: dict[Any, Any] = {}
        self._derivatives: dict[tuple[bool, ...], Derivative] = {}

    @lazy
    def nodes(self) -> list[Node]:
        return in_order(self.outputs)

    @lazy
    def lowered(self) -> list[Node]:
        return lower(self.outputs, self.facts, self.dtype)

    @lazy
    def needs_edge_tiles(self) -> bool:
        """Whether storing its products on edges would take much more memory than its inputs do."""

        def is_like_an_input(product: Node) -> bool:
            x = behind(product.args[0], ("reshape",))
            return x.op == "input" and product.size <= 2 * x.size

        products = [node for node in self.nodes if node.op == "matmul" and node.domain == EDGE]
        return not self.facts.has_few_edges and not all(map(is_like_an_input, products))

    def derivative(self, wanted: tuple[bool, ...]) -> Derivative:
        if wanted not in self._derivatives:
            self._derivatives[wanted] = Derivative(self, wanted)
        return self._derivatives[wanted]


@functools.lru_cache(maxsize=1024)
def compile_trace(
    outputs: tuple[Node, ...],
    dtypes: tuple[torch.dtype, ...],
    facts: GraphFacts,
    shard: ShardInputs | None = None,
) -> Program:
    used = {node.attr.dtype if node.op == "input" else node.attr for node in in_order(outputs)}
    dtype = torch.float64 if torch.float64 in used or torch.float64 in dtypes else torch.float32
    roots = optimise(outputs, facts, dtype)
    if shard is not None:
        roots = across_ranks(roots, shard, dtype)
        facts = facts._replace(is_square=False, covers=(False, facts.covers[ir.DESTINATION]))
    return Program(roots, dtypes, facts, dtype)


class Derivative:
    """A program that also returns what its gradient needs, and that gradient.

    The kept values are differentiable outputs like any other, which is what makes second derivatives work.
    Backward programs pick from: the inputs, then the kept values, then the gradient of each forward output.
    """

    def __init__(self, program: Program, wanted: tuple[bool, ...]) -> None:
        self._program = program
        self._wanted = [node for node, is_wanted in zip(program.inputs, wanted, strict=True) if is_wanted]
        self.visible = len(program.outputs)
        seeds = self._seeds(program.outputs, program.dtypes, len(program.inputs))
        results = [g for g in gradients(seeds, self._wanted) if g is not None]
        kept = worth_keeping(results, [seed for _, seed in seeds])
        dtypes = [node.attr if node.op in ir.TYPED else program.dtype for node in kept]
        self._kept = {
            node: ir.load(len(program.inputs) + i, node.domain, node.shape, dtype, True)
            for i, (node, dtype) in enumerate(zip(kept, dtypes, strict=True))
        }
        self.forward = self._derived([*program.outputs, *kept], [*program.dtypes, *dtypes])
        self._backwards: dict[tuple[bool, ...], tuple[Program, list[int]]] = {}
        everything, _ = self.backward((True,) * len(self.forward.outputs))
        first_kept = len(program.inputs)
        self.saved = [pick for pick in everything.picks if pick < first_kept]
        self.saved += range(first_kept, first_kept + len(kept))
        reached = depending_on(self._wanted, self.forward.nodes, ir.NOT_DIFFERENTIABLE)
        self.constant_outputs = [i for i, node in enumerate(self.forward.outputs) if node not in reached]

    def backward(self, present: tuple[bool, ...]) -> tuple[Program, list[int]]:
        """The program for gradients of the `present` outputs, and the inputs that its results belong to."""
        if present not in self._backwards:
            first = len(self._program.inputs) + len(self._kept)
            seeds = self._seeds(self.forward.outputs, self.forward.dtypes, first)
            results = gradients([seed for seed, has in zip(seeds, present, strict=True) if has], self._wanted)
            found = {node.attr: g for node, g in zip(self._wanted, results, strict=True) if g is not None}
            program = self._derived(
                substitute(list(found.values()), self._kept), [slot.dtype for slot in found]
            )
            self._backwards[present] = program, [slot.number for slot in found]
        return self._backwards[present]

    def _derived(self, outputs: Sequence[Node], dtypes: Sequence[torch.dtype]) -> Program:
        return Program(outputs, dtypes, self._program.facts, self._program.dtype, self._program)

    @staticmethod
    def _seeds(outputs: Sequence[Node], dtypes: Sequence[torch.dtype], first: int) -> list[tuple[Node, Node]]:
        return [
            (node, ir.load(first + i, node.domain, node.shape, dtype, True))
            for i, (node, dtype) in enumerate(zip(outputs, dtypes, strict=True))
        ]
