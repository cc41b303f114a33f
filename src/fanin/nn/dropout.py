"""Dropout whose mask is a hash of (key, vertex, column), and so does not depend on where a row is stored.

Torch's CPU dropout draws one number at a time, which would cost more than the layers do.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fanin.graph import Graph
from fanin.native import memory, threads
from fanin.native.code import Block, Function
from fanin.native.jit import Kernel

_REALS = {torch.float32: "float", torch.float64: "double"}
_INTEGERS = {torch.int32: "i32", torch.int64: "i64"}
_VALUES_IN_A_JOB = 1 << 16
# SplitMix64 scrambles a row's id, and two cheaper rounds, which vectorise, scramble each column into that.
_ROW_STEP, _ROW_ROUNDS = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_COLUMN_STEP, _COLUMN_ROUNDS = 0x9E3779B1, ((16, 0x7FEB352D), (15, 0x846CA68B))


class _Mask(NamedTuple):
    key: int
    threshold: int
    """Of 2³¹: a value whose hash is below it is dropped."""
    rows: int
    ids: Tensor | None
    offsets: Tensor | None = None
    columns: Tensor | None = None


def drop(x: Tensor, rate: float, ids: Tensor | None = None) -> Tensor:
    """Dropout, of a dense tensor or of a CSR tensor's stored values. `torch.manual_seed` repeats it.

    On the CPU, rows with the same `ids` get the same mask from the same seed, in any process and order.
    By default a row's id is its position.
    """
    if rate == 0:
        return x
    is_sparse = x.layout == torch.sparse_csr
    values = x.values() if is_sparse else x
    if x.is_cpu:
        rows = len(x) if x.dim() > 1 else 1
        if ids is not None and ids.shape != (rows,):
            raise ValueError(f"ids has shape {tuple(ids.shape)} for {rows} rows")
        ids = None if ids is None else ids.to("cpu", torch.int64).contiguous()
        parts = (x.crow_indices().contiguous(), x.col_indices().contiguous()) if is_sparse else ()
        mask = _Mask(int(torch.randint(2**62, ())), int(rate * 2**31), rows, ids, *parts)
        values = _Drop.apply(values if values.dtype in _REALS else values.float(), mask).to(values.dtype)
    else:
        values = torch.nn.functional.dropout(values, rate)
    if not is_sparse:
        return values
    return torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape, check_invariants=False)


def row_ids(graph: Any, renumbered_from: Tensor | None = None) -> Tensor | None:
    """The ids that a graph's vertices have in the graph that it was cut or renumbered from, if it was.

    A graph that has just been renumbered is told its `renumbered_from`, once.
    """
    if type(graph) is Graph:
        return graph.derived("ids before renumbering", lambda: renumbered_from)
    return getattr(graph, "nodes", None)


class _Drop(torch.autograd.Function):
    """It is its own derivative, so no mask is ever stored."""

    @staticmethod
    def forward(x: Tensor, mask: _Mask) -> Tensor:
        x, out = x.contiguous(), memory.empty(tuple(x.shape), x.dtype)
        if not x.numel():
            return out
        index = None if mask.columns is None else _INTEGERS[mask.columns.dtype]
        width = max(x.numel() // mask.rows, 1)
        rows_in_a_job = -(-_VALUES_IN_A_JOB // width)
        arrays = (x, out, mask.ids, mask.offsets, mask.columns)
        words = [0 if array is None else array.data_ptr() for array in arrays]
        words += [mask.key, mask.threshold, mask.rows, width, rows_in_a_job]
        kernel = _kernel(_REALS[x.dtype], index, mask.ids is not None)
        threads.run(kernel, words, -(-mask.rows // rows_in_a_job))
        return out

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mask = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Drop.apply(gradient, ctx.mask), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return _Drop.apply(tangent, ctx.mask)

    @staticmethod
    def vmap(info: Any, axes: Any, x: Tensor, mask: _Mask) -> tuple[Tensor, int]:
        return torch.stack([_Drop.apply(part, mask) for part in x.unbind(axes[0])]), 0


@functools.cache
def _kernel(real: str, index: str | None, has_ids: bool) -> Kernel:
    """`index` is the type of a CSR tensor's indices, or None for a dense one."""
    code = Function()
    x, out, ids, offsets, columns = (code.word(position, "ptr") for position in range(5))
    key, threshold, rows, width, rows_in_a_job = map(code.word, range(5, 10))
    kept = code.let(f"sitofp i64 {code.integer('sub', 2**31, threshold)} to {real}")
    scale = code.let(f"fdiv {real} {2.0**31}, {kept}")
    least = code.let(f"trunc i64 {code.integer('shl', threshold, 1)} to i32")
    with threads.job_loop(code, threads.thread_number(code)) as (job, work):
        first = work.integer("mul", job, rows_in_a_job)
        with work.loop(first, work.integer("smin", work.integer("add", first, rows_in_a_job), rows)) as (
            row,
            line,
        ):
            state = _scrambled(line, 64, key, line.read("i64", ids, row) if has_ids else row)
            row_key = line.let(f"trunc i64 {line.integer('lshr', state, 32)} to i32")
            start, stop = (
                line.read(index, offsets, bound) if index else line.integer("mul", bound, width)
                for bound in (row, line.integer("add", row, 1))
            )
            with line.loop(start, stop) as (place, body):
                column = body.read(index, columns, place) if index else body.integer("sub", place, start)
                draw = _scrambled(body, 32, row_key, body.let(f"trunc i64 {column} to i32"))
                stays = body.let(f"icmp uge i32 {draw}, {least}")
                factor = body.let(f"select i1 {stays}, {real} {scale}, {real} 0.0")
                value = body.let(f"load {real}, ptr {body.address(real, x, place)}")
                product = body.let(f"fmul {real} {value}, {factor}")
                body.do(f"store {real} {product}, ptr {body.address(real, out, place)}")
    return Kernel(code, vectorise=True)


def _scrambled(block: Block, bits: int, key: str, count: str) -> str:
    """A hash of both, whose high bits are its best."""
    step, rounds = (_ROW_STEP, _ROW_ROUNDS) if bits == 64 else (_COLUMN_STEP, _COLUMN_ROUNDS)

    def times(value: str, odd: int) -> str:
        return block.let(f"mul i{bits} {value}, {odd - 2**bits * (odd >> bits - 1)}")

    state = block.let(f"add i{bits} {key}, {times(count, step)}")
    for shift, odd in rounds:
        state = times(block.let(f"xor i{bits} {state}, {block.let(f'lshr i{bits} {state}, {shift}')}"), odd)
    return state
