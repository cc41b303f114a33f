"""Single IR nodes as torch operations. Every value has a leading axis, of size 1 if it is shared."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.program.elementwise import OPERATIONS
from fanin.program.ir import SHARED, Node, padded

_FOLDS: dict[str, Callable[..., Tensor]] = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}


def row_counts(graph: Graph) -> tuple[int, ...]:
    """For each domain."""
    sources, destinations = graph.sizes
    return sources, destinations, graph.num_edges, 1, sources - destinations


def rows_of(domain: int, graph: Graph) -> int:
    return row_counts(graph)[domain]


def full_shape(node: Node, graph: Graph) -> tuple[int, ...]:
    return node.shape if node.domain == SHARED else (rows_of(node.domain, graph), *node.shape)


def leaf(
    node: Node, graph: Graph, buffers: Sequence[Tensor], scalars: Sequence[float], dtype: torch.dtype
) -> Tensor:
    if node.op == "input":
        return buffers[node.attr.number].reshape(rows_of(node.domain, graph), *node.shape)
    if node.op == "degree":
        return graph._degree(node.attr)
    value = scalars[node.attr] if node.op == "scalar" else node.attr
    # Through float64, which overflows to infinity where a direct fill would raise.
    return torch.full(
        (1,), value, dtype=torch.float64 if abs(value) > 1e38 else dtype, device=graph.device
    ).to(dtype)


def with_rank(value: Tensor, rank: int) -> Tensor:
    return (
        value if value.dim() == rank + 1 else value.reshape(len(value), *padded(tuple(value.shape[1:]), rank))
    )


def as_matrix(value: Tensor) -> Tensor:
    return value.flatten(0, -2)


def _joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Parts of a transposed weight are joined as they lie, which is several times quicker."""
    if parts[0].dim() == 3 and all(part.stride(1) == 1 != part.stride(2) for part in parts):
        return torch.cat([part.mT for part in parts], 3 - axis).mT
    return torch.cat(list(parts), axis)


def evaluate(node: Node, args: Sequence[Tensor], rows: int, dtype: torch.dtype) -> Tensor:
    """A node that needs no graph. Arithmetic is done in `dtype`; the rest keeps its operands'."""
    x = args[0]
    match node.op:
        case "reshape":
            return x.reshape(len(x), *node.shape)
        case "expand":
            return with_rank(x, len(node.shape)).expand(rows, *node.shape)
        case "permute":
            return x.permute(0, *(axis + 1 for axis in node.attr))
        case "slice":
            axis, start, stop = node.attr
            return x.narrow(axis + 1, start, stop - start)
        case "cast":
            return x.to(node.attr)
        case "matmul":
            result = x.to(node.attr) @ args[1][0].to(node.attr)
            return result if len(args) == 2 else result.add_(with_rank(args[2], len(node.shape)))
        case "outer":
            return (as_matrix(x).to(node.attr).T @ as_matrix(args[1]).to(node.attr)).unsqueeze(0)
        case "cat":
            return _joined(args, node.attr + 1)
    args = [arg.to(dtype) for arg in args]
    match node.op:
        case "fold":
            return _FOLDS[node.attr[0]](args[0], [axis + 1 for axis in node.attr[1]], keepdim=True)
        case "total":
            return args[0].sum(0, keepdim=True)
    return OPERATIONS[node.op].torch(*(with_rank(arg, len(node.shape)) for arg in args))
