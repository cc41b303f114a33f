"""No kernel reads or writes outside a buffer. Here one that did would end the process."""

import ctypes
import math
import mmap
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fanin
from fanin.native import memory
from tests.backends import examples
from tests.backends.programs import random_case
from tests.distributed.threads import on_shards
from tests.reference import PlainVertex, derivatives, random_edges

pytestmark = pytest.mark.skipif(not hasattr(mmap, "MAP_PRIVATE"), reason="needs mprotect")


def guarded(shape, dtype, at_end):
    """A tensor of NaNs (or -1s) that starts or ends right beside a page that may not be touched."""
    page, size = mmap.PAGESIZE, math.prod(shape) * dtype.itemsize
    if not size:
        return torch.empty(shape, dtype=dtype)
    room = -(-size // page) * page
    region = np.frombuffer(mmap.mmap(-1, room + 2 * page, flags=mmap.MAP_PRIVATE), np.uint8)
    region[:] = 0xFF
    for offset in (0, page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(region.ctypes.data + offset), page, 0) == 0
    start = page + (room - size) * at_end
    storage = torch.from_numpy(region[start : start + size]).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape)


@pytest.fixture
def compare(monkeypatch):
    """Runs a program twice, with every buffer against a guard page: after it, then before it."""

    def run(function, edges, sizes, inputs, tolerance):
        exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
        expected = derivatives(function(PlainVertex(edges, sizes[1]), *exact), exact, 1)
        for at_end in (True, False):

            def empty(shape, dtype, at_end=at_end):
                return guarded(shape, dtype, at_end)

            def moved(tensor):
                return empty(tensor.shape, tensor.dtype).copy_(tensor.detach())

            monkeypatch.setattr(memory, "empty", empty)
            monkeypatch.setattr(memory, "scratch", lambda size: empty((size,), torch.uint8))
            graph = fanin.Graph(edges, sizes)
            for side in (0, 1):
                graph._derived["degree", side] = moved(graph._degree(side))
                graph._rows(side).pointers = moved(graph._rows(side).pointers)
            given = [moved(tensor).requires_grad_() for tensor in inputs]
            outputs = fanin.vertex_program(function)(graph, *given)
            for output in outputs if isinstance(outputs, list) else [outputs]:
                if output.requires_grad:
                    output.register_hook(lambda gradient: gradient if gradient is None else moved(gradient))
            for got, want in zip(derivatives(outputs, given, 1), expected, strict=True):
                scale = max(want.abs().max().item(), 1) if want.numel() else 1
                torch.testing.assert_close(got.double(), want, atol=tolerance * scale, rtol=0)

    return run


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (4, 100)], ids=str)
@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_rows_of_any_width(compare, function, shape):
    edges = torch.cat([random_edges(6, 6, 20), torch.tensor([[0, 5], [5, 0]])], 1)
    compare(function, edges, (6, 6), examples.inputs(6, 22, shape), 1e-4)


@pytest.mark.parametrize("function", [examples.attention, examples.statistics])
def test_hubs(compare, function):
    edges = torch.cat([random_edges(6, 6, 30), random_edges(1, 1, 8300) + 5], 1)
    compare(function, edges, (6, 6), examples.inputs(6, 8330, (2, 5)), 1e-3)


@pytest.mark.parametrize("function", [examples.attention, examples.recurrent])
def test_padded_turns_and_vectors_of_rows(compare, as_if_large, function):
    edges = torch.cat([random_edges(21, 21, 50), torch.tensor([[0, 20], [20, 0]])], 1)
    compare(function, edges, (21, 21), examples.inputs(21, 52, (1, 3)), 1e-4)


def test_a_padded_turn_reads_no_halo_before_it_has_one(as_if_large):
    """The first rank's last interior row is followed by edges from the other rank's vertices."""
    edges = torch.tensor([[1, 2, 3, 4, 5, 0], [0, 1, 1, 1, 1, 2]])
    x = torch.arange(18.0).view(6, 3)

    def on_rank(shard, group):
        own = guarded((shard.num_nodes, 3), x.dtype, at_end=True).copy_(x[shard.nodes])
        assert fanin.aggregate(shard, own).equal(PlainVertex(edges, 6).sum(x[edges[0]])[shard.nodes])

    on_shards(fanin.Graph(edges), [0, 0, 1, 1, 1, 1], 2, on_rank)


def test_half_precision(compare):
    inputs = examples.inputs(6, 40, (3, 7), torch.bfloat16)
    compare(examples.weighted_sum, random_edges(6, 6, 40), (6, 6), inputs, 0.03)


@pytest.mark.parametrize(
    ("rows", "depth", "width"), [(301, 33, 47), (2999, 130, 1), (53, 100, 129), (4099, 3, 23), (2500, 64, 64)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matrix_products(compare, rows, depth, width, dtype):
    def function(v, x, weight, other, bias):
        return F.linear(v.max(v.neighbors(x)), weight, bias) + v.vertices(x) @ other

    torch.manual_seed(0)
    shapes = (rows, depth), (width, depth), (depth, width), (width,)
    inputs = [torch.randn(shape, dtype=dtype) for shape in shapes]
    compare(function, random_edges(rows, rows, 2 * rows), (rows, rows), inputs, torch.finfo(dtype).eps * 100)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(compare, seed):
    case = random_case(random.Random(seed), most_steps=5)
    compare(case.function(), case.edge_index, case.sizes, case.inputs(), 1e-8)


def untouched(rows, width):
    """Zeros that take no memory until they are written."""
    try:
        region = mmap.mmap(-1, rows * width * 2, flags=mmap.MAP_PRIVATE)
    except OSError:
        pytest.skip("cannot map 4 GiB")
    return torch.frombuffer(region, dtype=torch.bfloat16).view(rows, width)


@pytest.mark.parametrize(
    ("rows", "width", "index"), [(2**25 + 3, 64, torch.int32), (2**31 + 3, 1, torch.int64)], ids=str
)
def test_offsets_past_two_to_the_31(rows, width, index):
    x = untouched(rows, width)
    x[1], x[rows // 2], x[-1] = 1, 2, 4
    graph = fanin.Graph(torch.tensor([[rows - 1, 1, rows // 2, rows - 1], [0, 0, 1, 1]]), (rows, 2))
    assert graph._ends.dtype == index
    assert fanin.aggregate(graph, x).tolist() == [[5] * width, [6] * width]


@pytest.mark.parametrize("function", [examples.attention, examples.statistics])
def test_64_bit_indices_give_the_same_bits(function):
    edges = torch.cat([random_edges(6, 6, 30), random_edges(1, 1, 8300)], 1)
    narrow, wide = fanin.Graph(edges), fanin.Graph(edges)
    wide._ends = edges
    inputs, program = examples.inputs(6, 8330, (2, 5)), fanin.vertex_program(function)
    results = [examples.with_gradients(program(graph, *inputs), inputs) for graph in (narrow, wide)]
    assert wide._rows(0).neighbors.dtype == torch.int64
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize("width", [64, 100])
def test_an_output_large_enough_to_be_written_past_the_cache(width):
    edges, x = random_edges(50, 40_001, 60_000), torch.arange(50.0 * width).view(50, width)
    expected = PlainVertex(edges, 40_001).sum(x[edges[0]])
    assert torch.equal(fanin.aggregate(fanin.Graph(edges, (50, 40_001)), x), expected)


def test_a_tensor_whose_memory_was_freed_is_refused():
    x = torch.ones(6, 4)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"shape \(6, 4\) has been freed"):
        fanin.aggregate(random_edges(6, 6, 9), x)
