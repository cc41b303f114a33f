"""The rewrites happen, and plans store no vector for an edge. Their results are checked too."""

import random

import pytest
import torch
import torch.nn.functional as F

import fanin
from fanin.backends.plans import plan_of
from fanin.program.ir import DESTINATION, EDGE, SOURCE
from fanin.program.plan import Sweep
from fanin.program.tracing import events
from fanin.program.walk import in_order
from tests.backends import examples
from tests.backends.programs import random_case
from tests.reference import assert_same_as_plain, random_edges


def compiled(function, *shapes, sizes=(9, 9)):
    torch.manual_seed(0)
    inputs = [torch.randn(shape) for shape in shapes]
    with fanin.use_backend("torch"):
        (ran,) = assert_same_as_plain(function, random_edges(*sizes, 30), sizes, *inputs)
    return ran.program


def on_edges(program):
    return [node for node in in_order(program.lowered) if node.domain == EDGE]


def with_its_gradient(program):
    derivative = program.derivative((True,) * len(program.inputs))
    present = tuple(i < derivative.visible for i in range(len(derivative.forward.outputs)))
    return [derivative.forward, derivative.backward(present)[0]]


def test_work_on_one_endpoint_leaves_the_edges():
    program = compiled(lambda v, x: v.sum((v.neighbors(x).exp() + v.own(x).sin()).tanh()), (9, 4))
    assert {node.op for node in on_edges(program)} == {"gather", "add", "tanh"}


def test_a_factor_that_is_the_same_for_all_of_a_vertex_leaves_the_sum():
    program = compiled(lambda v, x, w: v.sum(v.own(x) * v.neighbors(x) * w), (9, 4), (4,))
    assert [(node.op, node.attr) for node in on_edges(program)] == [("gather", SOURCE)]


def test_a_linear_map_of_both_endpoints_becomes_two_per_vertex():
    def function(v, x, w):
        return v.sum(F.linear(torch.cat([v.own(x), v.neighbors(x) - v.own(x)], -1), w).tanh())

    program = compiled(function, (9, 40), (50, 80))
    assert [node.domain for node in program.nodes if node.op == "matmul"] == [DESTINATION] * 2
    assert {node.size for node in on_edges(program)} == {50}


@pytest.mark.parametrize(("before", "after"), [(64, 8), (8, 64)])
@pytest.mark.parametrize(
    "function",
    [
        lambda v, x, w, e: v.sum(v.neighbors(x) @ w * v.edges(e)),
        lambda v, x, w, e: v.mean(v.neighbors(x) * e) @ w,
        lambda v, x, w, e: v.sum(v.neighbors(v.sources(x) @ w) * e),
    ],
)
def test_a_sum_runs_on_the_narrower_side_of_a_product(function, before, after):
    program = compiled(function, (9, before), (before, after), (30, 1))
    assert max(node.size for node in on_edges(program)) == 8


def test_a_product_stays_after_the_sum_where_there_are_fewer_destinations():
    program = compiled(lambda v, x, w: v.sum(v.neighbors(x) @ w), (20, 16), (16, 16), sizes=(20, 3))
    assert [node.domain for node in program.nodes if node.op == "matmul"] == [DESTINATION]


def test_a_bias_and_a_mean_join_the_sum_in_one_kernel():
    program = compiled(lambda v, x, b: (v.mean(v.neighbors(x)) + x + b).relu(), (9, 4), (4,))
    assert [type(step) for step in plan_of(program).steps] == [Sweep]


def temporaries_on_edges(program):
    plan = plan_of(program)
    targets = [target for step in plan.steps for target in step.targets]
    return [node.size for node in targets if node.domain == EDGE and node not in plan.outputs]


@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_plans_store_at_most_a_number_for_each_head_of_an_edge(function):
    for program in with_its_gradient(compiled(function, (9, 4, 64), (30,), (4, 64))):
        assert max(temporaries_on_edges(program), default=0) <= 4


def test_random_plans_store_only_narrow_values_on_edges():
    for seed in range(60):
        case = random_case(random.Random(seed), ["plain"])
        with fanin.use_backend("torch"), events.recording() as record:
            fanin.vertex_program(case.function())(fanin.Graph(case.edge_index, case.sizes), *case.inputs())
        for program in (ran.program for ran in record):
            if not any(node.op == "matmul" for node in on_edges(program)):
                widest = max((node.size for node in on_edges(program)), default=0)
                for part in with_its_gradient(program):
                    assert max(temporaries_on_edges(part), default=0) <= min(widest // 4, 32), case.source


@pytest.mark.parametrize("towers", [1, 2])
def test_a_product_leaves_the_edges_from_behind_a_towers_view(towers):
    def function(v, x, w):
        joined = torch.cat([v.own(x), v.neighbors(x)], -1)
        return v.max(torch.stack([joined[:, tower] @ w for tower in range(towers)], 1))

    program = compiled(function, (9, towers, 40), (80, 40))
    assert {node.domain for node in program.nodes if node.op == "matmul"} == {DESTINATION}
