"""Runs a vertex program on stand-in tensors, which record IR instead of computing."""

from fanin.program.tracing import (  # noqa: F401 (they fill the rules)
    activations,
    conditions,
    folds,
    pointwise,
    products,
    queries,
    shapes,
)
from fanin.program.tracing.trace import Restart, Trace
from fanin.program.tracing.vertex import Vertex

__all__ = ["Restart", "Trace", "Vertex"]
