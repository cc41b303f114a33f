import dataclasses

import numpy as np
import pytest
import scipy.sparse
import torch

from fanin.io import NodeData
from fanin.training import storage
from fanin.training.nodes import classify_nodes
from fanin.training.preparing import prepare
from fanin.training.settings import Settings
from tests.communities import near_cliques
from tests.datasets import villages


@pytest.fixture(scope="module")
def data():
    random, nodes = np.random.default_rng(0), 4800
    x = (random.random((nodes, 12)) < 0.2).astype(np.float32)
    splits = dict(zip(("train", "val", "test"), np.split(random.permutation(nodes), 3), strict=True))
    return NodeData(x, near_cliques(120, 40).numpy(), x[:, 0].astype(np.int64), ["a", "b"], splits)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_long_run_is_optimised_and_learns_the_same(data, monkeypatch, form):
    data = dataclasses.replace(data, x=form(data.x))
    settings = Settings("sage", hidden=8, epochs=4, device="cpu")
    plain = classify_nodes(data, settings)
    monkeypatch.setitem(storage._SAVED_ON_A_VALUE, "cpu", 1.0)
    optimized = classify_nodes(data, settings)
    assert plain.storage is None
    assert optimized.storage.startswith("order=communities, compression=sums")
    assert optimized.test.loss == pytest.approx(plain.test.loss, rel=1e-4)
    torch.testing.assert_close(optimized.model.state_dict(), plain.model.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("edges", "epochs", "device", "pays"),
    [(100_000, 200, "cpu", False), (25_000_000, 200, "cpu", True), (25_000_000, 5, "cpu", False),
     (25_000_000, 200, "cuda", False)],
)  # fmt: skip
def test_only_a_long_run_on_a_large_graph_pays(edges, epochs, device, pays):
    problem = dataclasses.replace(prepare(villages()).problem, edges=edges)
    assert storage.is_worth_optimizing(problem, Settings(epochs=epochs), torch.device(device)) == pays
