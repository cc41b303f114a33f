"""Every layer of PyG gives the same values and gradients through `accelerate`."""

import copy
import functools

import pytest
import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import fanin
from fanin.nn.stock import PYG_RELEASE, TESTED_RELEASES
from tests.nn import catalogue
from tests.nn.checks import normal
from tests.nn.users import fuse_small_graphs as fuse_small_graphs

explained = functools.cache(catalogue.explained)


def results_and_gradients(layer, inputs):
    inputs = tree_map_only(Tensor, lambda t: t.clone().requires_grad_(t.is_floating_point()), inputs)
    results = tree_leaves(layer(*inputs))
    assert all(type(result) is Tensor for result in results)
    leaves = [
        t for t in (*tree_leaves(inputs), *layer.parameters()) if getattr(t, "is_floating_point", bool)()
    ]
    loss = sum((result * normal(*result.shape)).sum() for result in results)
    gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
    assert any(gradient.abs().max() > 1e-3 for gradient in gradients if gradient.numel())
    return results, gradients


@pytest.mark.parametrize("name", catalogue.CASES)
def test_values_and_gradients_are_pygs(name):
    plain, inputs = catalogue.built(name)
    layer = fanin.accelerate(copy.deepcopy(plain))
    expected = results_and_gradients(plain, inputs)
    assert_close(results_and_gradients(layer, inputs), expected)

    def as_graph(value):
        if value is catalogue.E or value is catalogue.LOOPLESS:
            return fanin.Graph(value, catalogue.SOURCES)
        return value

    assert_close(results_and_gradients(layer, tree_map(as_graph, inputs)), expected)


def test_the_table_has_every_layer():
    exported = {name: getattr(pyg.conv, name) for name in pyg.conv.__all__}
    layers = {
        name
        for name, cls in exported.items()
        if issubclass(cls, pyg.MessagePassing) and cls is not pyg.MessagePassing
    }
    assert layers == catalogue.CASES.keys() | catalogue.NEEDS_EXTENSION.keys()


def test_most_layers_are_fully_fused():
    assert sum(explained(name).status == "fused" for name in catalogue.CASES) >= 45


@pytest.mark.skipif(TESTED_RELEASES[-1] != PYG_RELEASE, reason="the page describes the latest release")
def test_the_page_is_current():
    page = catalogue.page({name: explained(name) for name in catalogue.CASES})
    assert catalogue.PAGE.read_text("utf-8") == page, "run: python -m tests.nn.catalogue"
