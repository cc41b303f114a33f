"""Finds the edge tensors that a layer makes from real tensors alone, which the tracer never meets."""

import contextlib
import sys
from types import FrameType
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from fanin.graph import Graph
from fanin.program.tracing import events
from fanin.program.tracing.standin import find_all


def watching_edges(graph: Graph) -> contextlib.AbstractContextManager[Any]:
    """While events are recorded, also records calls like `weight[edge_type]`."""
    # Only its number of rows shows that a tensor is on the edges.
    if (record := events.recorded()) is not None and graph.num_edges not in graph.sizes:
        return _EdgeWatch(graph.num_edges, record)
    return contextlib.nullcontext()


class _EdgeWatch(TorchFunctionMode):
    def __init__(self, edges: int, record: list[events.Ran | events.Unfused]) -> None:
        super().__init__()
        self.edges, self.record, self.start = edges, record, len(record)

    def has_cause(self) -> bool:
        """Once one edge tensor is real, what is computed from it is too. That is no further news."""
        return any(type(event) is events.Unfused and event.edge_values for event in self.record[self.start :])

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_traced = bool(find_all((args, kwargs)))
        result = func(*args, **(kwargs or {}))
        if (
            not is_traced
            and type(result) is Tensor
            and result.is_floating_point()
            and result.shape[:1] == (self.edges,)
            and result.numel() > self.edges
            and not result._is_view()
            and not self.has_cause()
            and not _is_in_compiler(sys._getframe(1))
        ):
            events.note_unfused(f"{func.__name__} runs in torch", *events.calling_line(), result.numel())
        return result


def _is_in_compiler(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_globals.get("__name__", "").startswith("torch."):
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("fanin.")
