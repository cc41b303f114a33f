"""What a sweep's kernel is given, and what it is specialised to."""

from __future__ import annotations

import enum
from typing import NamedTuple

import torch

from fanin.backends.llvm.lanes import ELEMENTS
from fanin.backends.llvm.storage import Row
from fanin.native.code import Block, Function, Operand
from fanin.native.jit import Target
from fanin.program.ir import SHARED, Node
from fanin.program.plan import Sweep

# When work is shared out, starting a row costs as much as this many edges.
ROW_COST = 4


class Word(enum.IntEnum):
    """A kernel's first arguments. The scalars follow, then each buffer's address and row stride in bytes."""

    STAGE = 0
    HUB_TABLE = enum.auto()
    JOBS = enum.auto()
    ROWS = enum.auto()
    EDGES = enum.auto()
    POINTERS = enum.auto()
    NEIGHBORS = enum.auto()
    EDGE_IDS = enum.auto()
    POSITIONS = enum.auto()
    HUB_DEGREE = enum.auto()
    SCRATCH = enum.auto()
    SCRATCH_PER_THREAD = enum.auto()
    VERTICES = enum.auto()
    BLOCKS = enum.auto()
    COUNTS = enum.auto()
    SLOTS = enum.auto()
    FIRST_ROW = enum.auto()
    STOP_ROW = enum.auto()
    OWNED = enum.auto()
    FAR_ROWS = enum.auto()


class Variant(NamedTuple):
    """What a kernel is specialised to besides its sweep."""

    index_dtype: torch.dtype
    # Runs pieces of hubs, in one stage per phase and a last one that writes the rows. Each stage first
    # merges the pieces' results from the stages before.
    for_hubs: bool = False
    # Writes past the cache, which a large output would only flush.
    streams: bool = False
    # The rows are not in the order of their vertices.
    is_ordered: bool = False
    # Goes over the rows once for each panel of so many vectors, which the cache can hold.
    panel: int = 0
    # The buffers that hold all the rows of one panel, then those of the next.
    packed: tuple[Node, ...] = ()
    # Takes its sums from the graph's `Blocks`.
    is_compressed: bool = False
    subtracts: bool = False
    # Takes several edges at a turn where their scalars can share a vector. That pays on long rows.
    groups_edges: bool = False
    # Takes so many edges at every turn, and pads a row's last: its length then decides few branches.
    turn: int = 0
    # The edges of such a turn go to so many partial results, none of which waits for another.
    chains: int = 1
    # Asks for later edges' rows ahead of their use.
    prefetches: bool = True
    # Tests each row's length, to leave the hubs to their own kernel.
    skips_hubs: bool = True
    # Each row of a buffer follows the last, so no stride is read.
    is_gapless: bool = False
    # Has no edges to visit, and gives each lane of a vector a row of its own.
    across_rows: bool = False
    # The buffers whose rows from `OWNED` on lie elsewhere. Those addresses and strides follow the totals'.
    joined: tuple[Node, ...] = ()


def reductions_of(sweep: Sweep) -> list[Node]:
    return [node for phase in sweep.phases for node in phase.reductions]


def scratch_width(sweep: Sweep) -> int:
    return sum(node.size for phase in sweep.phases for node in phase.kept)


class Frame:
    """A kernel being written, and where it finds its arguments."""

    def __init__(self, sweep: Sweep, variant: Variant, target: Target) -> None:
        self.sweep, self.variant = sweep, variant
        self.index, self.element = ELEMENTS[variant.index_dtype], ELEMENTS[sweep.dtype]
        self.lanes = target.vector_bytes // sweep.dtype.itemsize
        self.code = Function(features=target.features)
        self.word = self.code.word
        # A hub's partial results are buffers too, named by their reductions.
        self.buffers = [*sweep.reads, *sweep.targets, *variant.joined, *reductions_of(sweep)]

    def _row(self, block: Block, buffer: Node, index: Operand) -> Row:
        if buffer.op == "input":
            dtype = buffer.attr.dtype
        else:
            dtype = self.variant.index_dtype if buffer.op == "degree" else self.sweep.dtype
        is_gapless = self.variant.is_gapless and buffer.domain != SHARED and buffer not in self.variant.packed
        start = self._start(
            block, self.buffers.index(buffer), index, is_gapless * buffer.size * dtype.itemsize
        )
        if buffer in self.variant.joined:
            halo = self._start(block, self.buffers.index(buffer, len(self.sweep.reads)), index)
            is_owned = block.integer("icmp slt", index, self.word(Word.OWNED))
            start = block.let(f"select i1 {is_owned}, ptr {start}, ptr {halo}")
        return Row(start, dtype, packed_rows=self.word(Word.FAR_ROWS) if buffer in self.variant.packed else 1)

    def _start(self, block: Block, number: int, index: Operand, stride: int = 0) -> str:
        word = len(Word) + len(self.sweep.scalars) + 2 * number
        return block.offset(self.word(word, "ptr"), index, stride or self.word(word + 1))

    def _work_before(self, block: Block, job: Operand) -> str:
        """In rows, or with loops over edges, in edges."""
        work = self.word(Word.ROWS)
        if self.sweep.phases:
            work = block.integer("add", block.integer("mul", work, ROW_COST), self.word(Word.EDGES))
        return block.integer("mul", job, block.divided_up(work, self.word(Word.JOBS)))

    def _scalar(self, node: Node) -> str:
        return self.word(len(Word) + self.sweep.scalars.index(node), "double")

    def _graph_array(self, block: Block, word: Word, at: Operand) -> str:
        return block.read(self.index, self.word(word, "ptr"), at)
