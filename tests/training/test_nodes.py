import dataclasses

import numpy as np
import pytest
import torch

from fanin.io import read_folder
from fanin.training.nodes import classify_nodes
from fanin.training.settings import Settings
from tests.folders import write_communities

MODELS = ("gcn", "sage", "gat")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return read_folder(write_communities(tmp_path_factory.mktemp("communities")))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("sparse", [True, False], ids=["sparse", "dense"])
def test_every_model_learns_from_the_edges(tmp_path, model, sparse):
    data = read_folder(write_communities(tmp_path, sparse))
    assert classify_nodes(data, Settings(model, epochs=40)).test.metric >= 0.9


def test_messages_follow_directed_edges(tmp_path):
    data = read_folder(write_communities(tmp_path), directed=True)
    backwards = dataclasses.replace(data, edge_index=data.edge_index[::-1].copy())
    assert classify_nodes(data, Settings(epochs=40)).test.metric >= 0.9
    assert classify_nodes(backwards, Settings(epochs=40)).test.metric <= 0.35


@pytest.mark.parametrize("model", MODELS)
def test_the_seed_alone_fixes_the_run(data, model):
    state = torch.get_rng_state()
    first, other = (classify_nodes(data, Settings(model, epochs=3, seed=seed)).history for seed in (1, 2))
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert classify_nodes(data, Settings(model, epochs=3, seed=1)).history == first != other


def test_test_labels_do_not_steer_training(data):
    y = data.y.copy()
    y[data.splits["test"]] = (y[data.splits["test"]] + 1) % 3
    honest, misled = (classify_nodes(d, Settings(epochs=20)) for d in (data, dataclasses.replace(data, y=y)))
    assert (honest.history, honest.best) == (misled.history, misled.best)
    assert misled.test.metric <= 1 - honest.test.metric + 1e-9


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("layers", "hidden"), [(1, 64), (3, 6)])
def test_any_depth_and_width(data, model, layers, hidden):
    run = classify_nodes(data, Settings(model, layers, hidden, epochs=30))
    assert len(run.model.convs) == layers
    assert run.best.validation.loss < run.history[0].validation.loss


@pytest.mark.parametrize(("name", "target"), [("cora", 0.80), ("citeseer", 0.69), ("pubmed", 0.775)])
def test_default_gcn_on_citation_graphs(shared_data, name, target):
    data = read_folder(shared_data / name)
    assert np.mean([classify_nodes(data, Settings(seed=seed)).test.metric for seed in range(3)]) >= target
