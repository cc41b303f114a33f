"""Products with a matrix too large for `products`, as in layers thousands of units wide.

Both operands are copied a tile at a time into the order in which the loop reads them, so any strides will do.
As in `products`, the thread count changes no bit.
"""

from __future__ import annotations

import enum
import functools
import itertools

import torch
from torch import Tensor

from fanin.backends.buffers import in_memory, with_plain_rows
from fanin.backends.llvm.lanes import ELEMENTS
from fanin.backends.llvm.product_kernel import Generator, Shape
from fanin.backends.llvm.storage import Row
from fanin.native import jit, memory, threads
from fanin.native.code import Block, Function

# A panel of the right tile stays in a core's own cache, and the left tile in the shared one.
_TILE_ROWS, _TILE_DEPTH, _TILE_PANELS = 2040, 1024, 64
_ROWS_PER_JOB = 408  # like the tile's rows, a multiple of either height of a block
_STEPS_PER_COPY = 8
_FEWEST_ROWS, _FEWEST_COLUMNS = 96, 256  # under these, the copies cost more than the loop saves


class _Copy(enum.IntEnum):
    SOURCE = 0
    LINES = enum.auto()
    LINE_STRIDE = enum.auto()
    DEPTH = enum.auto()
    DEPTH_STRIDE = enum.auto()
    PACKED = enum.auto()


class _Word(enum.IntEnum):
    ROWS = 0
    RUNS = enum.auto()
    DEPTH = enum.auto()
    LEFT = enum.auto()
    RIGHT = enum.auto()
    OUT = enum.auto()
    OUT_STRIDE = enum.auto()
    ADDEND = enum.auto()
    ADDEND_STRIDE = enum.auto()


@functools.cache
def _copy_kernel(group: int, is_by_lines: bool, dtype: torch.dtype, target: jit.Target) -> jit.Kernel:
    """Lays lines out as (group of lines, depth, line in the group). Past the end the last line is repeated.

    A job is a group if each line lies together in memory, and otherwise a few steps of the depth.
    """
    code, element, size = Function(), ELEMENTS[dtype], dtype.itemsize
    thread = threads.thread_number(code)
    lines, depth = code.word(_Copy.LINES), code.word(_Copy.DEPTH)

    def copy(block: Block, first: str, step: str) -> None:
        last_line, last_step = block.integer("sub", lines, 1), block.integer("sub", depth, 1)
        panel = block.offset(code.word(_Copy.PACKED, "ptr"), block.integer("mul", first, depth), size)
        steps = [
            block.integer("smin", block.integer("add", step, k), last_step) for k in range(_STEPS_PER_COPY)
        ]
        sources = [
            block.offset(code.word(_Copy.SOURCE, "ptr"), k, code.word(_Copy.DEPTH_STRIDE)) for k in steps
        ]
        places = [block.offset(panel, k, group * size) for k in steps]
        with block.loop(0, group) as (j, body):
            line = body.integer("smin", body.integer("add", first, j), last_line)
            for source, place in zip(sources, places, strict=True):
                value = body.let(
                    f"load {element}, ptr {body.offset(source, line, code.word(_Copy.LINE_STRIDE))}"
                )
                body.do(f"store {element} {value}, ptr {body.offset(place, j, size)}")

    with threads.job_loop(code, thread) as (job, whole):
        if is_by_lines:
            first = whole.integer("mul", job, group)
            with whole.loop(0, depth, _STEPS_PER_COPY) as (step, block):
                copy(block, first, step)
        else:
            step = whole.integer("mul", job, _STEPS_PER_COPY)
            with whole.loop(0, lines, group) as (first, block):
                copy(block, first, step)
    return jit.Kernel(code, target)


@functools.lru_cache(maxsize=256)
def _product_kernel(shape: Shape, columns: int, has_addend: bool) -> jit.Kernel:
    """A job is a run of rows by a panel, of which `columns` are wanted."""
    generator = Generator(shape)
    code, size = generator.code, generator.size
    depth, runs = code.word(_Word.DEPTH), code.word(_Word.RUNS)
    with threads.job_loop(code, generator.thread) as (job, whole):
        column = whole.integer("mul", whole.integer("udiv", job, runs), shape.panel)
        start = whole.integer("mul", whole.integer("urem", job, runs), _ROWS_PER_JOB)
        stop = whole.integer("smin", whole.integer("add", start, _ROWS_PER_JOB), code.word(_Word.ROWS))
        right = whole.offset(code.word(_Word.RIGHT, "ptr"), whole.integer("mul", column, depth), size)
        with whole.loop(start, stop, shape.height) as (first, block):
            left = block.offset(code.word(_Word.LEFT, "ptr"), block.integer("mul", first, depth), size)
            rows = generator.clamped(block, first, stop)

            def operands(body: Block, k: str) -> tuple[list[str], str]:
                factors = body.offset(left, k, shape.height * size)
                lefts = [body.offset(factors, i, size) for i in range(shape.height)]
                return lefts, body.offset(right, k, shape.panel * size)

            def addresses(word: _Word) -> list[Row]:
                top = block.offset(code.word(word, "ptr"), column, size)
                return [Row(block.offset(top, row, code.word(word + 1)), shape.dtype) for row in rows]

            addends = addresses(_Word.ADDEND) if has_addend else None
            generator.block_of_results(block, (0, depth), operands, columns, addends, addresses(_Word.OUT))
    return jit.Kernel(code, shape.target)


def is_suited(left: Tensor, right: Tensor, target: jit.Target) -> bool:
    is_large = left.shape[0] >= _FEWEST_ROWS and min(right.shape) >= _FEWEST_COLUMNS
    return is_large and left.itemsize >= 4 and target.vector_bytes >= 32


def multiply(left: Tensor, right: Tensor, addend: Tensor | None, out: Tensor, target: jit.Target) -> None:
    """`out = left @ right + addend`, where `addend` may be one row, or `out` itself."""
    (rows, depth), width = left.shape, right.shape[1]
    shape = Shape(
        _TILE_DEPTH, target.registers // 8 * target.vector_bytes // left.itemsize, left.dtype, target
    )
    left, right, tile_width = in_memory(left), in_memory(right), _TILE_PANELS * shape.panel
    if addend is not None:
        addend = with_plain_rows(addend, width)[0].expand(rows, width)
    for column, step in itertools.product(range(0, width, tile_width), range(0, depth, _TILE_DEPTH)):
        across, deep = slice(column, column + tile_width), slice(step, step + _TILE_DEPTH)
        panels = _packed(right[deep, across].t(), shape.panel, target)
        for row in range(0, rows, _TILE_ROWS):
            down, earlier = slice(row, row + _TILE_ROWS), out if step else addend
            blocks = _packed(left[down, deep], shape.height, target)
            _multiply_tile(
                blocks, panels, None if earlier is None else earlier[down, across], out[down, across], shape
            )


def _packed(lines: Tensor, group: int, target: jit.Target) -> Tensor:
    (count, depth), (down, across), size = lines.shape, lines.stride(), lines.itemsize
    packed, is_by_lines = memory.empty((-(-count // group), depth, group), lines.dtype), across <= down
    words = (lines.data_ptr(), count, down * size, depth, across * size, packed.data_ptr())
    jobs = len(packed) if is_by_lines else -(-depth // _STEPS_PER_COPY)
    threads.run(_copy_kernel(group, is_by_lines, lines.dtype, target), words, jobs)
    return packed


def _multiply_tile(blocks: Tensor, panels: Tensor, addend: Tensor | None, out: Tensor, shape: Shape) -> None:
    (rows, width), runs = out.shape, -(-len(out) // _ROWS_PER_JOB)
    full, rest = divmod(width, shape.panel)
    for first, count, columns in ((0, full, shape.panel), (full, 1, rest)):
        if count and columns:
            words = [rows, runs, blocks.shape[1], blocks.data_ptr(), panels[first].data_ptr()]
            for matrix in (out,) if addend is None else (out, addend):
                words += (matrix[:, first * shape.panel].data_ptr(), matrix.stride(0) * matrix.itemsize)
            threads.run(_product_kernel(shape, columns, addend is not None), words, count * runs)
