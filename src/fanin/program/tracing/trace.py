"""One call of a vertex program: the tensors and numbers that it has read, and its stand-ins.

The program's function runs at every call, so no Python state can go stale. Only kernels are remembered.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, SupportsFloat

import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.program import ir
from fanin.program.algebra import partition
from fanin.program.ir import EDGE, SHARED, Node
from fanin.program.tracing import events
from fanin.program.tracing.extent import Extent
from fanin.program.tracing.standin import StandIn
from fanin.program.walk import in_order, substitute

RunTrace = Callable[
    [tuple[Node, ...], tuple[torch.dtype, ...], Graph, list[Tensor], list[float]], Sequence[Tensor]
]
_new_standin = Tensor._make_wrapper_subclass
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_WORTH_A_COLLECTION = 1 << 20
# These need the real tensors' history, which a fused program does not have.
_AUTOGRAD = {
    torch.autograd.grad,
    torch.autograd.backward,
    Tensor.backward,
    Tensor.register_hook,
    Tensor.retain_grad,
    Tensor.requires_grad_,
}


class Restart(BaseException):
    """Abandons a trace, so that the function runs again. A user's `except Exception` must not stop it."""


class Trace:
    def __init__(self, extent: Extent, run: RunTrace, is_lazy: bool) -> None:
        self.extent, self._run = extent, run
        # If not, every value is computed at once: plain gather and scatter.
        self.is_lazy = is_lazy
        self.follow_autograd()
        # Whether the function was given the graph's indices, and so may scatter by them.
        self.has_indices = False
        self.tensors: list[Tensor] = []
        self.scalars: list[float] = []
        self.obstacle: str | None = None
        # The memory of a tensor that changed between being read and being used.
        self.changed: weakref.ref[Any] | None = None
        self._slots: dict[tuple[int, int], int] = {}
        self._versions: list[int] = []
        self._alive: list[weakref.ref[StandIn]] = []
        self._watched: list[tuple[Tensor, int]] = []

    def follow_autograd(self) -> None:
        """Takes autograd's present state as the one that the program will run in."""
        self.has_grad = torch.is_grad_enabled()
        self._context = _autograd_context()

    def load(self, tensor: Tensor, domain: int) -> Node:
        version = _version(tensor)
        slot = self._slots.setdefault((id(tensor), version), len(self.tensors))
        if slot == len(self.tensors):
            self.tensors.append(tensor)
            self._versions.append(version)
        shape = tuple(tensor.shape)
        needs_grad = self.has_grad and tensor.requires_grad
        return ir.load(slot, domain, shape if domain == SHARED else shape[1:], tensor.dtype, needs_grad)

    def scalar(self, value: SupportsFloat) -> Node:
        self.scalars.append(float(value))
        return ir.scalar(len(self.scalars) - 1)

    def make(self, node: Node, kind: torch.dtype) -> StandIn:
        if torch.is_grad_enabled() != self.has_grad:
            if not self.has_grad or not torch._C._is_fwd_grad_enabled():
                self.give_up("it calls a custom autograd.Function or turns gradients on")
            node = ir.apply("detach", node)
        elif node.needs_grad:
            self.check_autograd_context()
        value = _new_standin(StandIn, (self.extent.rows[node.domain] or 0, *node.shape))
        value.node, value.trace, value.kind = node, self, kind
        self._alive.append(weakref.ref(value))
        return value

    def give_up(self, reason: str) -> NoReturn:
        self.obstacle = reason
        raise Restart

    def check_autograd_context(self) -> None:
        """A stand-in has no history, so a custom `backward` would be skipped and a checkpoint be misled."""
        if self.has_grad and _autograd_context() != self._context:
            self.give_up("it calls a custom autograd.Function or a checkpoint")

    def fall_back(self, func: Any, operands: list[StandIn]) -> None:
        """Makes real tensors of the operands of a function that the tracer does not know."""
        if func in _AUTOGRAD:
            self.give_up("it uses autograd on its own values")
        self.check_autograd_context()
        events.note_fallback(func, [value.node for value in operands], self.extent.rows[EDGE] or 0)
        self.realise(operands)

    def realise(self, wanted: list[StandIn]) -> None:
        """Turns stand-ins into real tensors, and with them the other vertex values, which may share work."""
        values = {id(value): value for value in wanted}
        if any(value.node.args for value in wanted):
            values.update((id(v), v) for v in self._living() if v.node.domain != EDGE and v.node.args)
        self._become_real(list(values.values()))

    def finish(self, box: list[Any]) -> Any:
        """The function's result, with every stand-in that is still held anywhere made real."""
        living = self._living()
        if len(living) == 1 and living[0] is box[0]:
            (real,), survivor = self._compute(living), weakref.ref(living.pop())
            box.clear()
            if survivor() is None:
                return self._unless_watched_changed(real)
            box.append(survivor())
            del survivor
            self._swap(box, [real])
            return self._unless_watched_changed(box[0])
        if any(v.node.domain == EDGE and v.node.size * v.shape[0] > _WORTH_A_COLLECTION for v in living):
            living.clear()
            gc.collect(1)  # garbage must not cost a vector on every edge
            living = self._living()
        on_edges = [value for value in living if value.node.domain == EDGE and value.node.needs_grad]
        if on_edges and len(on_edges) < len(living):
            # The rest is computed from the real edge values, so that gradients can be taken for those too.
            others = [value for value in living if not any(value is first for first in on_edges)]
            nodes = [value.node for value in on_edges]
            self._become_real(on_edges)
            stored = {node: self.load(real, EDGE) for node, real in zip(nodes, on_edges, strict=True)}
            for value, node in zip(others, substitute([value.node for value in others], stored), strict=True):
                value.node = node
            living = others
        self._become_real(living)
        return self._unless_watched_changed(box[0])

    def _living(self) -> list[StandIn]:
        return [value for ref in self._alive if (value := ref()) is not None]

    def _unless_watched_changed(self, result: Any) -> Any:
        for tensor, version in self._watched:
            if _version(tensor) != version:
                self.give_up("a view was changed in place")
        return result

    def _compute(self, values: list[StandIn]) -> Sequence[Tensor]:
        nodes = tuple([value.node for value in values])
        if self._versions != list(map(_version, self.tensors)):
            self._check_unchanged(nodes)
        kinds = tuple([value.kind for value in values])
        if torch.is_grad_enabled() == self.has_grad:
            return self._run(nodes, kinds, self.extent.graph(), self.tensors, self.scalars)
        with torch.set_grad_enabled(self.has_grad):
            return self._run(nodes, kinds, self.extent.graph(), self.tensors, self.scalars)

    def _check_unchanged(self, nodes: Sequence[Node]) -> None:
        for node in in_order(nodes):
            if (
                node.op == "input"
                and _version(tensor := self.tensors[node.attr.number]) != self._versions[node.attr.number]
            ):
                self.changed = weakref.ref(tensor.untyped_storage())
                self.give_up("a tensor was changed in place after it was read")

    def _become_real(self, values: list[StandIn]) -> None:
        def is_given(value: StandIn) -> bool:
            return value.node.op == "input" and value.is_aliased and value.node.attr.dtype == value.kind

        given, made = partition(values, is_given)
        with torch.set_grad_enabled(self.has_grad):
            views = [(tensor := self.tensors[value.node.attr.number]).view_as(tensor) for value in given]
        shared = [value for value in made if value.is_aliased]
        self._swap(given + made, [*views, *(self._compute(made) if made else ())])
        self._watched += [(value, _version(value)) for value in shared]

    def _swap(self, values: list[StandIn], reals: Sequence[Tensor]) -> None:
        if torch.autograd._profiler_enabled():
            # The profiler refers to every operand that it has seen, which stops a swap; a view is new.
            with torch.set_grad_enabled(self.has_grad):
                reals = [real.view_as(real) for real in reals]
        turned = set(map(id, values))
        self._alive = [ref for ref in self._alive if ref() is not None and id(ref()) not in turned]
        with torch._C.DisableTorchFunctionSubclass():
            if any(map(_is_pinned, values)):
                self.give_up("a checkpoint or a weak reference holds one of its values")
            for value, real in zip(values, reals, strict=True):
                torch.utils.swap_tensors(value, real)


def _autograd_context() -> tuple[bool, Any]:
    """Forward-mode derivatives are off inside a custom function, and a checkpoint sets hooks."""
    return torch._C._is_fwd_grad_enabled(), _saved_tensor_hooks(False)


def _is_pinned(value: Any) -> bool:
    """Whether something refers to a stand-in in a way that stops it from turning into a real tensor."""
    return value._use_count() > 1 or weakref.getweakrefcount(value) > 0


def _version(tensor: Tensor) -> int:
    try:
        return tensor._version
    except RuntimeError:  # an inference tensor
        return 0
