import dataclasses
import math

import numpy as np
import pytest
import torch

from fanin.io import Attributes
from fanin.training import checkpoints
from fanin.training.defaults import choose_settings
from fanin.training.loop import Trainer
from fanin.training.preparing import prepare
from fanin.training.runs import train
from tests.datasets import rings_and_stars, villages

WEIGHTED = dataclasses.replace(villages(), edge_weight=np.linspace(1, 9, 1080, dtype="f4"))
# The data, its settings, and a metric with the least that it must reach.
CASES = {
    "classes": (villages(), {}, "accuracy", 0.9),
    "embeddings": (villages(features=False), {}, "accuracy", 0.9),
    "labels": (villages("multilabel"), {}, "f1", 0.9),
    "values": (villages("real"), {"model": "gcn"}, "r2", 0.8),
    "ggnn": (villages(), {"model": "ggnn", "float64": True}, "accuracy", 0.9),
    "neighbours": (WEIGHTED, {"fanout": (3, 3), "batch_size": 64}, "accuracy", 0.9),
    "clusters": (villages(), {"clusters": 3, "batch_size": 72}, "accuracy", 0.9),
    "ladies": (villages(), {"ladies": 60}, "accuracy", 0.9),
    # A third of all pairs lie in one village, and nothing tells those apart.
    "links": (villages(None), {}, "roc_auc", 0.75),
    "sampled links": (villages(None), {"fanout": (3, 3)}, "roc_auc", 0.75),
    "graphs": (rings_and_stars(), {"batch_size": 18, "learning_rate": 0.01}, "accuracy", 0.9),
    "edge features": (rings_and_stars(by_bonds=True), {"learning_rate": 0.01}, "accuracy", 0.9),
}


def stop_in_epoch(number):
    class Interrupted(Trainer):
        def advance(self, epoch):
            loss = super().advance(epoch)
            if epoch == number:
                raise KeyboardInterrupt
            return loss

    return Interrupted


def check_same(resumed, unbroken):
    assert (resumed.history, resumed.best, resumed.test) == (unbroken.history, unbroken.best, unbroken.test)
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("case", CASES)
def test_each_task_learns_and_resumes_exactly(case, tmp_path):
    dataset, given, metric, least = CASES[case]
    if "clusters" in given:
        pytest.importorskip("pymetis")
    data = prepare(dataset)
    settings = choose_settings(data.problem, hidden=16, epochs=25, device="cpu", **given)
    unbroken = train(data, settings)
    assert unbroken.test.metrics[metric] >= least

    with pytest.raises(KeyboardInterrupt):
        train(data, settings, folder=tmp_path, trainer=stop_in_epoch(9))
    seen = []
    check_same(train(data, settings, seen.append, folder=tmp_path), unbroken)
    assert seen == unbroken.history[8:]


@pytest.mark.parametrize("seconds", [0, math.inf], ids=["slow epochs", "quick epochs"])
def test_a_best_epoch_before_the_break_is_kept(tmp_path, monkeypatch, seconds):
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", seconds)
    noise = Attributes(np.random.default_rng(0).normal(size=(180, 50)).astype("f4"))
    data = prepare(dataclasses.replace(villages(), edge_index=np.zeros((2, 0), int), node_features=noise))
    settings = choose_settings(data.problem, dropout=0.1, learning_rate=0.05, patience=12, device="cpu")
    unbroken = train(data, settings)
    assert unbroken.best.number < 9 < len(unbroken.history) < settings.epochs
    with pytest.raises(KeyboardInterrupt):
        train(data, settings, folder=tmp_path, trainer=stop_in_epoch(10))
    for _ in range(2):  # the second finds the run finished
        check_same(train(data, settings, folder=tmp_path), unbroken)


@pytest.mark.parametrize(
    ("dataset", "given", "message"),
    [
        (rings_and_stars(), {"fanout": (2,)}, "batches of whole graphs"),
        (villages(None), {"ladies": 5}, "by fanout only"),
        (villages(), {"model": "gin"}, "a label for each graph"),
    ],
)
def test_settings_that_do_not_suit_the_task(dataset, given, message):
    data = prepare(dataset)
    with pytest.raises(ValueError, match=message):
        train(data, choose_settings(data.problem, **given))
