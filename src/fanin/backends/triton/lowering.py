"""From a sweep's nodes to terms.

Each value is made at the positions where it is asked for, so no block is ever rearranged: a slice of a sum is
the sum of a slice.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch

from fanin.backends.triton import terms
from fanin.backends.triton.indices import Digit, Index, Refine
from fanin.backends.triton.memory import Access, Place
from fanin.backends.triton.terms import IS_EDGE, IS_ROW, POSITION, ROW, Axis, Term, given, term
from fanin.program.elementwise import COMBINE, HASH_STEPS, HASH_STRIDE
from fanin.program.ir import EDGE, SHARED, SOURCE, Node, padded
from fanin.program.plan import Sweep
from fanin.program.program import Program
from fanin.program.walk import in_order

_MOST_PIECES, _MOST_NAMINGS = 64, 6
_NEAR, _IN_ORDER = Place(ROW, IS_ROW), Place(POSITION, IS_EDGE)


def _through(array: str) -> Place:
    return Place(Access(array, 1, _IN_ORDER, Index()).read(), IS_EDGE)


_FAR, _BY_ID, _BY_DESTINATION = map(_through, ("neighbors", "edge_ids", "positions"))


def buffers_of(sweep: Sweep) -> list[Node]:
    """In the order of the kernel's arguments."""
    return [*sweep.reads, *sweep.targets]


class Lowered(NamedTuple):
    stores: list[Term]
    # A row's share of each total, and where a program puts the sum of its rows.
    totals: list[tuple[Term, Access]]
    # Edge values that are cheaper to read back in a later loop than to make again.
    worth_keeping: set[Term]


def lower(sweep: Sweep, strides: Sequence[int], is_exact: bool) -> Lowered:
    """`strides` holds the elements from one row to the next, for each of `sweep.reads`."""
    lowering = _Lowering(sweep, dict(zip(sweep.reads, strides, strict=True)), is_exact)
    lowering.run()
    # Again, now that it is known how each reduction's readers take its row apart.
    return lowering.run()


def compares_folds(program: Program) -> bool:
    """Whether a sum along a row must have the same bits in all the kernels of a program and its gradients.

    It must if it is compared with another value, as the gradient of a max does to find its edges.
    """
    differentiated = in_order(program.outputs, stop=lambda node: node.op == "detach")
    compared = [node for node in differentiated if node.op in ("reduce", "fold") and node.attr[0] != "sum"]
    compared += [
        node
        for node in program.nodes
        if node.op in ("lt", "le", "eq", "ne") and all(arg.domain != SHARED for arg in node.args)
    ]
    return any(node.op == "fold" and node.attr[0] == "sum" for node in in_order(compared))


class _Piece(NamedTuple):
    """Part of a row that is written at once: `start`, and a (step, size) for each of its axes."""

    start: int
    runs: tuple[tuple[int, int], ...]

    def index_on(self, axes: Sequence[Axis]) -> Index:
        digits = (Digit(*run, terms.lanes(axis)) for run, axis in zip(self.runs, axes, strict=True))
        return Index.of(self.start, digits)

    def refined(self, position: int, at: int, is_cut: bool) -> list[_Piece]:
        step, size = self.runs[position]

        def replaced(start: int, *runs: tuple[int, int]) -> _Piece:
            longer = (run for run in runs if run[1] > 1)
            return _Piece(start, (*self.runs[:position], *longer, *self.runs[position + 1 :]))

        if is_cut:
            return [replaced(self.start, (step, at)), replaced(self.start + step * at, (step, size - at))]
        return [replaced(self.start, (step * at, size // at), (step, at))]


def _unused_axes(sizes: Sequence[int], taken: set[Axis]) -> list[Axis]:
    axes: list[Axis] = []
    for size in sizes:
        candidates = (Axis(size, ordinal) for ordinal in itertools.count())
        axes.append(next(axis for axis in candidates if axis not in taken and axis not in axes))
    return axes


class _Lowering:
    def __init__(self, sweep: Sweep, strides: Mapping[Node, int], is_exact: bool) -> None:
        self.sweep, self.strides, self.is_exact = sweep, strides, is_exact
        self.pointers = {node: f"buffer{i}" for i, node in enumerate(buffers_of(sweep))}
        self.steps: dict[Node, set[int]] = defaultdict(set)
        # The axes of the piece being written, unless a fold has taken them over.
        self.free: set[Axis] = set()

    def run(self) -> Lowered:
        self.known: dict[tuple[Node, Index, Place], Term] = {}
        self.used: set[Term] = set()
        stores, totals = [], []
        for value, buffer in sorted(self.sweep.all_writes, key=lambda write: -len(in_order(write[:1]))):
            place = Place(given("line")) if buffer.domain == SHARED else self._place(buffer, _NEAR)
            for index, result in self._pieces(value):
                target = Access(self.pointers[buffer], buffer.size, place, index)
                if buffer.domain == SHARED:
                    totals.append((result, target))
                else:
                    stores.append(target.store(terms.rounded(result, buffer.attr.dtype)))
        kept = {node for phase in self.sweep.phases for node in phase.kept}
        return Lowered(stores, totals, {value for key, value in self.known.items() if key[0] in kept})

    def _pieces(self, node: Node) -> Iterator[tuple[Index, Term]]:
        """The whole of a value, cut where its `cat`s join and shaped as its operands are."""
        pending, count = [_Piece(0, ((1, node.size),) * (node.size > 1))], 1
        while pending:
            piece, options = pending.pop(), []
            try:
                for axes in self._namings([size for _, size in piece.runs]):
                    self.free = set(axes) if count < _MOST_PIECES else set()
                    index = piece.index_on(axes)
                    options.append((index, self._value(node, index, _NEAR)))
            except Refine as request:
                pending += reversed(piece.refined(axes.index(request.axis), request.at, request.is_cut))
                count += 1
                continue
            index, result = min(options, key=lambda option: len(self._new_terms(option[1])))
            self.used |= self._new_terms(result)
            yield index, result

    def _new_terms(self, value: Term) -> set[Term]:
        return set(in_order([value], stop=self.used.__contains__)) - self.used

    def _namings(self, sizes: list[int]) -> Iterator[Sequence[Axis]]:
        """Where two axes have one size, only the right choice shares work with the values made before."""
        known = {*_unused_axes(sizes, set()), *(value.attr for value in self.used if value.op == "lanes")}
        choices = itertools.product(*(sorted(axis for axis in known if axis.size == size) for size in sizes))
        return itertools.islice((axes for axes in choices if len(set(axes)) == len(axes)), _MOST_NAMINGS)

    def _place(self, buffer: Node, vertex: Place) -> Place:
        if buffer.domain != EDGE:
            return Place() if buffer.domain == SHARED else vertex
        if not buffer.attr.is_sorted:
            return _BY_ID
        return _BY_DESTINATION if self.sweep.side == SOURCE else _IN_ORDER

    def _value(self, node: Node, index: Index, vertex: Place) -> Term:
        key = (node, index, vertex)
        if key not in self.known:
            self.known[key] = self._make(node, index, vertex)
        return self.known[key]

    def _make(self, node: Node, index: Index, vertex: Place) -> Term:
        match node.op:
            case "input" | "degree":
                row = Access(self.pointers[node], self.strides[node], self._place(node, vertex), index)
                return row.load(node.attr.dtype if node.op == "input" else None)
            case "constant":
                exact = torch.tensor(node.attr, dtype=torch.float64, device="cpu")
                return terms.constant(exact.to(self.sweep.dtype).item())
            case "scalar":
                return given(f"scalar{self.sweep.scalars.index(node)}")
            case "random":
                (seed,) = node.args
                place, stride = self._place(seed, vertex), self.strides[seed] if seed.domain == EDGE else 0
                return _random(Access(self.pointers[seed], stride, place, Index()).read(), index)
            case "gather":
                return self._value(node.args[0], index, _NEAR if node.attr == self.sweep.side else _FAR)
            case "reduce":
                return self._reduce(node, index)
            case "permute" | "slice" | "cat" | "fold":
                return self._rearrange(node, index.unravel(node.shape, self.free), vertex)
        args = [self._value(arg, self._broadcast(index, node, arg), vertex) for arg in node.args]
        if node.op == "cast":
            return terms.widened(terms.rounded(args[0], node.attr), node.attr)
        return args[0] if node.op in ("reshape", "expand") else terms.apply(node.op, *args)

    def _broadcast(self, index: Index, node: Node, arg: Node) -> Index:
        if arg.size in (1, node.size):
            return index if arg.size > 1 else Index()
        shape = padded(arg.shape, len(node.shape))
        coordinates = zip(index.unravel(node.shape, self.free), shape, strict=True)
        return Index.ravel([at if size > 1 else Index() for at, size in coordinates], shape)

    def _reduce(self, node: Node, index: Index) -> Term:
        for step in sorted(self.steps[node]):
            index.divide(step, self.free)
        self.steps[node] |= {digit.step for digit in index.digits}
        result = terms.reduce(node.attr[0], self._value(node.args[0], index, _NEAR))
        return result if node.attr[0] == "sum" else terms.unless_alone(result)

    def _rearrange(self, node: Node, at: list[Index], vertex: Place) -> Term:
        x = node.args[0]
        if node.op == "cat":
            return self._cat(node, at, vertex)
        if node.op == "fold":
            return self._fold(node, at, vertex)
        if node.op == "permute":
            at = [at[node.attr.index(axis)] for axis in range(len(at))]
        else:
            axis, start, _ = node.attr
            at[axis] = at[axis].shifted(start)
        return self._value(x, Index.ravel(at, x.shape), vertex)

    def _cat(self, node: Node, at: list[Index], vertex: Place) -> Term:
        along, result, stop = at[node.attr], None, 0
        for part in node.args:
            start, stop = stop, stop + part.shape[node.attr]
            if along.start >= stop or along.last < start:
                continue
            if along.last >= stop and part is not node.args[-1]:
                along.cut_at(stop, self.free)
            at[node.attr] = along.within(start, stop)
            value = self._value(part, Index.ravel(at, part.shape), vertex)
            if result is not None:
                value = terms.choose(term(f"{{0}} < {start}", along.as_term()), result, value)
            result = value
        assert result is not None
        return result

    def _fold(self, node: Node, at: list[Index], vertex: Place) -> Term:
        """Each folded axis stays whole, so that the order of a sum depends on its shape alone."""
        x, (kind, folded) = node.args[0], node.attr
        axes = _unused_axes([x.shape[i] for i in folded], {axis for index in at for axis in index.axes})
        for i, axis in zip(folded, axes, strict=True):
            at[i] = Index.along(axis)
        free, self.free = self.free, self.free - set(axes)
        result = self._value(x, Index.ravel(at, x.shape), vertex)
        self.free = free
        for axis in reversed(axes):
            if terms.is_padded(axis) or axis not in result.axes:
                result = terms.choose(terms.is_inside(axis), result, terms.constant(COMBINE[kind][1]))
            how = "pairs" if kind == "sum" and self.is_exact else kind
            result = term("fold", result, attr=(how, axis), axes=result.axes - {axis})
        return result


def _mix(bits: Term) -> Term:
    for shift, multiplier in HASH_STEPS:
        bits = term(f"({{0}} ^ ({{0}} >> {shift})) * {multiplier}", bits)
    return bits


def _random(seed: Term, index: Index) -> Term:
    assert _BY_ID.row is not None
    edge = term("{0}.to(tl.int64)", _BY_ID.row)
    low = _mix(term("({0} ^ {1}).to(tl.uint32)", edge, seed))
    key = _mix(term("{0} + (({1} >> 32) + ({2} >> 32)).to(tl.uint32)", low, seed, edge))
    bits = _mix(term(f"{{0}} + {{1}}.to(tl.uint32) * {HASH_STRIDE}", key, index.as_term()))
    return term(f"({{0}} >> 8).to(real) * {math.ldexp(1, -24)}", bits)
