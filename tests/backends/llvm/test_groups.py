import random

import pytest
import torch

import fanin
from fanin.backends.llvm import tuning
from tests.backends import examples
from tests.backends.llvm.variants import variants_run
from tests.backends.programs import random_case
from tests.reference import assert_same_as_plain, random_edges


def always_group(monkeypatch):
    monkeypatch.setattr(tuning, "MANY_EDGES", 0)
    monkeypatch.setattr(tuning, "for_edges", lambda variant, *context: variant._replace(groups_edges=True))


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 7), (4, 32), (8, 64)], ids=str)
def test_taking_edges_in_groups_changes_no_bit(monkeypatch, shape):
    edges, inputs = random_edges(9, 8, 45), examples.inputs(9, 45, shape)
    program = fanin.vertex_program(examples.attention)
    singly = examples.with_gradients(program(fanin.Graph(edges, 9), *inputs), inputs)
    always_group(monkeypatch)
    graph = fanin.Graph(edges, 9)
    grouped = examples.with_gradients(program(graph, *inputs), inputs)
    assert any(variant.groups_edges for variant in variants_run(graph))
    assert all(map(torch.equal, singly, grouped))


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(monkeypatch, seed):
    always_group(monkeypatch)
    case = random_case(random.Random(seed), most_steps=6)
    assert_same_as_plain(case.function(), case.edge_index, case.sizes, *case.inputs())
