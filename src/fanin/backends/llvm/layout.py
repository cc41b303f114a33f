"""Where each element of a row comes from, and how a wide row is cut into tiles that fit in registers.

A row is flattened, so every broadcast, view, `cat` and fold is a table of positions known in advance.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

from fanin.backends.llvm.lanes import IDLE
from fanin.program.ir import Node
from fanin.program.plan import Sweep

_MOST_VECTORS = 32


@functools.lru_cache(maxsize=1024)
def sources(node: Node, position: int) -> np.ndarray:
    """For each element of `node`, the element of operand `position` that it reads; for a fold, several."""
    arg = node.args[position]
    index = np.arange(arg.size).reshape(arg.shape)
    match node.op:
        case "reshape":
            return index.ravel()
        case "permute":
            return index.transpose(node.attr).ravel()
        case "slice":
            axis, start, stop = node.attr
            return index.take(range(start, stop), axis).ravel()
        case "cat":
            parts = [
                index if i == position else np.full(part.shape, IDLE) for i, part in enumerate(node.args)
            ]
            return np.concatenate(parts, node.attr).ravel()
        case "fold":
            axes = node.attr[1]
            return np.moveaxis(index, axes, range(-len(axes), 0)).reshape(node.size, -1)
    return np.broadcast_to(index, node.shape).ravel()


def power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def fold_steps(node: Node, lanes: int) -> np.ndarray:
    """A fold's sources as (results, steps, partial sums). The order depends on its shape alone."""
    shape, axes = node.args[0].shape, node.attr[1]
    trailing = itertools.takewhile(lambda axis: axis in axes or shape[axis] == 1, reversed(range(len(shape))))
    run = math.prod(shape[axis] for axis in trailing)
    partials = min(lanes, power_of_two(run))
    runs = sources(node, 0).reshape(node.size, -1, run)
    padded = np.pad(runs, ((0, 0), (0, 0), (0, -run % partials)), constant_values=IDLE)
    return padded.reshape(node.size, -1, partials)


class Tiling(NamedTuple):
    """The `split` values are `groups` independent runs of elements, of which a tile takes `step`."""

    split: frozenset[Node] = frozenset()
    groups: int = 1
    step: int = 1

    @property
    def tiles(self) -> int:
        return -(-self.groups // self.step)


def choose_tiling(sweep: Sweep, lanes: int, registers: int) -> Tiling:
    def vectors(node: Node) -> int:
        return -(-node.size // lanes)

    widest = max((value for value, _ in sweep.all_writes), key=lambda node: node.size)
    widest = max([widest, *(n for n in sweep.nodes if n.op == "reduce")], key=lambda node: node.size)
    accumulators = max((sum(map(vectors, phase.reductions)) for phase in sweep.phases), default=0)
    tiles = math.ceil(max(accumulators / (registers * 3 // 4), vectors(widest) / _MOST_VECTORS))
    if tiles > 1:
        shapes = {node.shape for node in sweep.nodes if node.size >= widest.size}
        for groups in sorted(
            {g for shape in shapes for g in itertools.accumulate(shape, operator.mul)}, reverse=True
        ):
            if widest.size % groups == 0 and (split := _split_values(sweep, groups)) and widest in split:
                whole_vectors = lanes // math.gcd(widest.size // groups, lanes)
                step = -(-groups // tiles)
                if step >= whole_vectors or widest.size // groups < lanes:
                    step = -(-step // whole_vectors) * whole_vectors
                return Tiling(split, groups, step) if step < groups else Tiling()
    return Tiling()


def _split_values(sweep: Sweep, groups: int) -> frozenset[Node] | None:
    """The values that fall into `groups` independent runs, or None if some value mixes the runs."""
    is_split = {value: value.size % groups == 0 for value, _ in sweep.all_writes}
    if not all(is_split[value] for value, _ in sweep.totals):
        return None
    for node in reversed(sweep.nodes):
        for position, arg in enumerate(node.args):
            role = (
                _reads_own_run(sources(node, position).reshape(groups, -1), arg) if is_split[node] else False
            )
            if role is None or is_split.setdefault(arg, role) != role:
                return None
    return frozenset(node for node, role in is_split.items() if role)


def _reads_own_run(index: np.ndarray, arg: Node) -> bool | None:
    """True if each run reads the same places in its own run of `arg`, False if all read alike, or None."""
    if (index == index[0]).all():
        return False
    length, rest = divmod(arg.size, len(index))
    local = np.where(index == IDLE, IDLE, index - length * np.arange(len(index))[:, None])
    is_regular = (local == local[0]).all() and ((index == IDLE) == (index[0] == IDLE)).all()
    return True if not rest and is_regular and local.max() < length else None
