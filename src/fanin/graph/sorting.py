"""A stable counting sort of edges by one of their ends, whose indices have been checked.

Writing each edge straight to its place misses the cache once the result outgrows it. So many edges are first
dealt into buckets of neighbouring keys, and then each bucket is sorted inside one core's cache.
"""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fanin.graph.scans import INTEGER, is_ascending
from fanin.native import memory, threads
from fanin.native.code import Block, Function, Operand
from fanin.native.jit import Kernel

# From so many edges it pays to ask whether they are in order already, as PyG's often are.
_CHECKED_EDGES = 1 << 16
# From so many edges and keys, buckets repay their two more passes.
_MANY_EDGES, _MANY_KEYS = 1 << 20, 1 << 10
# A bucket gets one to two times so many edges, unless that takes too many buckets to write to at once.
_BUCKET_EDGES, _MOST_BUCKETS = 1 << 16, 1 << 11
_LOW_BITS = 15  # a key's place in its bucket is an int16

_Reader = Callable[[Block, str], str]


class Groups(NamedTuple):
    """Key `k` has `counts[k]` of the `values`, from `pointers[k]` on. No key has more than `longest`."""

    values: Tensor
    counts: Tensor
    pointers: Tensor
    longest: int


def count(keys: Tensor, size: int) -> Tensor:
    """How often each of `range(size)` occurs."""
    counts = keys.new_zeros(size)
    if not keys.is_cpu:
        return counts.index_add_(0, keys, torch.ones_like(keys))
    threads.run(_count_kernel(INTEGER[keys.dtype]), (keys.numel(), keys.data_ptr(), counts.data_ptr()))
    return counts


def sort_by_key(keys: Tensor, counts: Tensor, values: Tensor | None, is_sorted: bool = False) -> Tensor:
    """Only the values of `grouped`."""
    return grouped(keys, counts, values, is_sorted).values


def grouped(keys: Tensor, counts: Tensor | int, values: Tensor | None, is_sorted: bool = False) -> Groups:
    """`values`, by default their positions, in stable order of `keys`. It may be `values` itself.

    Args:
        counts: what `count` gives, or if that is not known yet, the number of keys that it takes.
        is_sorted: whether the keys are known to ascend.
    """
    edges, dtype = keys.shape[0], keys.dtype
    if is_sorted or not keys.is_cpu or (edges >= _CHECKED_EDGES and is_ascending(keys)):
        return _grouped_in_torch(keys, counts, values, is_sorted or keys.is_cpu)
    is_counted = isinstance(counts, Tensor)
    counts = counts if isinstance(counts, Tensor) else memory.empty((counts,), dtype)
    size, longest = counts.shape[0], ctypes.c_int64(0)
    placed, pointers = memory.empty((edges,), dtype), memory.empty((size + 1,), dtype)
    words = [edges, keys.data_ptr(), 0 if values is None else values.data_ptr(), size, is_counted]
    words += [counts.data_ptr(), pointers.data_ptr(), placed.data_ptr(), ctypes.addressof(longest)]
    if edges >= _MANY_EDGES and size >= _MANY_KEYS:
        _sort_in_buckets(words, dtype, values is not None)
    else:
        threads.run(_whole_kernel(INTEGER[dtype], values is not None), words)
    return Groups(placed, counts, pointers, longest.value)


def _grouped_in_torch(keys: Tensor, counts: Tensor | int, values: Tensor | None, is_sorted: bool) -> Groups:
    counts = counts if isinstance(counts, Tensor) else count(keys, counts)
    if values is None:
        values = torch.arange(len(keys), dtype=keys.dtype, device=keys.device)
    if not is_sorted:
        values = values[keys.argsort(stable=True)]
    pointers = counts.new_zeros(len(counts) + 1)
    torch.cumsum(counts, 0, dtype=counts.dtype, out=pointers[1:])
    return Groups(values, counts, pointers, int(counts.max()) if len(counts) else 0)


class _Word(enum.IntEnum):
    """The kernels' arguments. Those from `SHIFT` on are for buckets."""

    EDGES, KEYS, VALUES, SIZE, IS_COUNTED, COUNTS, POINTERS, PLACED, LONGEST = range(9)
    SHIFT, LOW_KEYS = 9, 10
    # While dealing: each job's edges, and its line in a table with a counter for each bucket.
    JOB_LENGTH, TABLE, TABLE_STRIDE = range(11, 14)
    # Afterwards: where each bucket starts, and each thread's copy of the one that it sorts.
    STARTS, SCRATCH, SCRATCH_STRIDE = range(14, 17)


def _sort_in_buckets(words: list[int], dtype: torch.dtype, has_values: bool) -> None:
    edges, last_key, index = words[_Word.EDGES], words[_Word.SIZE] - 1, INTEGER[dtype]
    shift = min((last_key // min(-(-edges // _BUCKET_EDGES), _MOST_BUCKETS)).bit_length(), _LOW_BITS)
    buckets, jobs = (last_key >> shift) + 1, torch.get_num_threads()
    low_keys = memory.empty((edges,), torch.int16)
    # The spare columns keep two threads' counters on different cache lines.
    table = memory.empty((jobs, buckets + 16), torch.int64).zero_()
    words = [*words, shift, low_keys.data_ptr(), -(-edges // jobs), table.data_ptr(), 8 * table.shape[1]]
    threads.run(_tally_kernel(index), words, jobs)

    lengths = table.sum(0)
    starts, largest = lengths.cumsum(0) - lengths, int(lengths.max())
    table.copy_(starts + table.cumsum(0) - table)
    threads.run(_deal_kernel(index, has_values), words, jobs)

    team = threads.team_for(-(-edges // largest))  # more would only wait for the largest bucket
    scratch = memory.empty((team, largest), dtype)
    words += [starts.data_ptr(), scratch.data_ptr(), largest * dtype.itemsize]
    threads.run(_bucket_kernel(index), words, buckets, team)


@functools.cache
def _count_kernel(index: str) -> Kernel:
    code = Function()
    with code.loop(0, code.word(0)) as (edge, body):
        _advance(body, index, code.word(2, "ptr"), body.read(index, code.word(1, "ptr"), edge))
    return Kernel(code)


@functools.cache
def _whole_kernel(index: str, has_values: bool) -> Kernel:
    code = Function()
    key, value = _reader(index, _Word.KEYS), _reader(index, _Word.VALUES if has_values else None)
    _sort(code, index, (0, code.word(_Word.EDGES)), (0, code.word(_Word.SIZE)), key, value)
    return Kernel(code)


@functools.cache
def _tally_kernel(index: str) -> Kernel:
    return _table_kernel(index, lambda *_: None)


@functools.cache
def _deal_kernel(index: str, has_values: bool) -> Kernel:
    def deal(block: Block, edge: str, key: str, place: str) -> None:
        word = block.function.word
        value = _reader(index, _Word.VALUES if has_values else None)(block, edge)
        low_key = block.integer(
            "and", key, block.integer("sub", block.integer("shl", 1, word(_Word.SHIFT)), 1)
        )
        for kind, array, item in ((index, _Word.PLACED, value), ("i16", _Word.LOW_KEYS, low_key)):
            block.write(kind, word(array, "ptr"), place, item)
            # The processor cannot follow so many runs of writes, so each asks for its next cache line.
            block.prefetch(block.address("i8", block.address(kind, word(array, "ptr"), place), 64))

    return _table_kernel(index, deal)


def _table_kernel(index: str, visit: Callable[[Block, str, str, str], None]) -> Kernel:
    """Advances the counter of each edge's bucket, and visits the edge, its key and the old count."""
    code = Function()
    length = code.word(_Word.JOB_LENGTH)
    with threads.job_loop(code, threads.thread_number(code)) as (job, block):
        counters = block.offset(code.word(_Word.TABLE, "ptr"), job, code.word(_Word.TABLE_STRIDE))
        start = block.integer("mul", job, length)
        stop = block.integer("smin", block.integer("add", start, length), code.word(_Word.EDGES))
        with block.loop(start, stop) as (edge, body):
            key = _reader(index, _Word.KEYS)(body, edge)
            bucket = body.integer("lshr", key, code.word(_Word.SHIFT))
            visit(body, edge, key, _advance(body, "i64", counters, bucket))
    return Kernel(code)


@functools.cache
def _bucket_kernel(index: str) -> Kernel:
    code = Function()
    word, thread = code.word, threads.thread_number(code)
    copy = code.offset(word(_Word.SCRATCH, "ptr"), thread, word(_Word.SCRATCH_STRIDE))

    def value(block: Block, edge: str) -> str:
        return block.read(index, copy, block.integer("sub", edge, start))

    with threads.job_loop(code, thread) as (bucket, block):
        bounds = bucket, block.integer("add", bucket, 1)
        start, stop = (block.read("i64", word(_Word.STARTS, "ptr"), at) for at in bounds)
        first, end = (block.integer("shl", at, word(_Word.SHIFT)) for at in bounds)
        with block.loop(start, stop) as (edge, body):
            body.write(
                index, copy, body.integer("sub", edge, start), _reader(index, _Word.PLACED)(body, edge)
            )
        keys = first, block.integer("smin", end, word(_Word.SIZE))
        _sort(block, index, (start, stop), keys, _reader("i16", _Word.LOW_KEYS), value)
    return Kernel(code, vectorise=True)


def _sort(
    block: Block,
    index: str,
    edges: tuple[Operand, Operand],
    keys: tuple[Operand, Operand],
    key: _Reader,
    value: _Reader,
) -> None:
    """Sorts the range of edges that has this range of keys. `key` counts from the first of those."""
    word, size = block.function.word, block.integer("sub", keys[1], keys[0])
    counts = block.address(index, word(_Word.COUNTS, "ptr"), keys[0])
    with block.when(block.integer("icmp eq", word(_Word.IS_COUNTED), 0)) as counting:
        with counting.loop(0, size) as (at, body):
            body.write(index, counts, at, 0)
        with counting.loop(*edges) as (edge, body):
            _advance(body, index, counts, key(body, edge))

    # A key's cursor is the next key's pointer, which it has reached once all its edges are placed.
    cursors = block.address(index, word(_Word.POINTERS, "ptr"), block.integer("add", keys[0], 1))
    total, longest = block.function.variable("i64"), block.function.variable("i64")
    block.write(index, word(_Word.POINTERS, "ptr"), 0, 0)
    block.write("i64", total, 0, edges[0])
    block.write("i64", longest, 0, 0)
    with block.loop(0, size) as (at, body):
        length = body.read(index, counts, at)
        body.write(index, cursors, at, _advance(body, "i64", total, 0, length))
        body.write("i64", longest, 0, body.integer("smax", body.read("i64", longest), length))
    block.let(f"atomicrmw max ptr {word(_Word.LONGEST, 'ptr')}, i64 {block.read('i64', longest)} monotonic")

    with block.loop(*edges) as (edge, body):
        place = _advance(body, index, cursors, key(body, edge))
        body.write(index, word(_Word.PLACED, "ptr"), place, value(body, edge))


def _reader(kind: str, array: _Word | None) -> _Reader:
    """Reads an edge's element of an array. With none, that is the edge's position."""
    if array is None:
        return lambda block, edge: edge
    return lambda block, edge: block.read(kind, block.function.word(array, "ptr"), edge)


def _advance(block: Block, kind: str, counters: str, at: Operand, step: Operand = 1) -> str:
    """Adds to a counter, and gives what it held before."""
    before = block.read(kind, counters, at)
    block.write(kind, counters, at, block.integer("add", before, step))
    return before
