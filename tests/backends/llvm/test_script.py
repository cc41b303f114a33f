"""A plan on a small graph is one native call, which gives what its steps give one by one."""

import random

import pytest
import torch
import torch.nn.functional as F

import fanin
from fanin.backends.llvm import backend, script
from fanin.backends.plans import KernelBackend
from fanin.native import openmp
from tests.backends import examples
from tests.backends.programs import random_case
from tests.reference import assert_same_as_plain, random_edges


def network(v, x, first, second, bias):
    hidden = F.linear(torch.cat([v.own(x), v.neighbors(x) - v.own(x)], -1), first, bias)
    return F.linear(v.max(hidden).relu(), second).tanh() * 0.5


def inputs(rows, dtype=torch.float64):
    torch.manual_seed(0)
    shapes = (rows, 20), (33, 40), (7, 33), (33,)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


@pytest.fixture
def only_scripts(monkeypatch):
    monkeypatch.setattr(KernelBackend, "run", lambda *call: pytest.fail("it ran step by step"))


def test_graphs_of_like_size_share_one(only_scripts, monkeypatch):
    written, write = [], backend.script_of
    monkeypatch.setattr(backend, "script_of", lambda *call: written.append(call) or write(*call))
    counts = []
    for rows, edges in ((1024, 20_000), (513, 32_768), (777, 20_001)):
        assert_same_as_plain(network, random_edges(rows, rows, edges), rows, *inputs(rows), order=1)
        counts.append(len(written))
    assert counts == [2, 2, 2]


def test_threads_change_no_bit(only_scripts, set_threads, monkeypatch):
    program, edges, given = fanin.vertex_program(network), random_edges(3000, 3000, 9000), inputs(3000)
    results = []
    for count in (1, 2, 5, 4):
        set_threads(count)
        if count == 4:
            monkeypatch.setattr(openmp, "region", lambda: None)
        results.append(examples.with_gradients(program(edges, *given), given))
    torch.testing.assert_close(results[1:], results[:1] * 3, atol=0, rtol=0)


@pytest.mark.parametrize("most", [0, 1000])
def test_inputs_with_gaps_are_copied_or_read_step_by_step(monkeypatch, most):
    monkeypatch.setattr(script, "_LARGEST_COPIED", most)
    x, edges = torch.arange(90.0).view(9, 10), random_edges(9, 9, 30)
    for view in (x[:, 2:5], x.t()[:9], x[:1].expand(9, 10), torch.complex(x, x).conj().imag):
        expected = torch.zeros(view.shape).index_add_(0, edges[1], view[edges[0]])
        assert fanin.aggregate(edges, view).equal(expected)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_step_by_step(monkeypatch, seed):
    monkeypatch.setattr(backend, "bounds_of", lambda graph: None)
    case = random_case(random.Random(seed), most_steps=6)
    assert_same_as_plain(case.function(), case.edge_index, case.sizes, *case.inputs(), order=1)
