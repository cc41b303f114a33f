import copy

import pytest
import torch

from fanin.training.loop import Score, Trainer, fit
from fanin.training.settings import Settings


class ScriptedTask:
    """Pulls a weight towards 5 in two steps an epoch, and reads its validation losses from a list."""

    num_training_examples = 4

    def __init__(self, validation_losses):
        self.validation_losses = iter(validation_losses)
        self.scored = []

    def losses(self, model):
        assert model.training
        for _ in range(2):
            yield (model.weight - 5).square().sum()

    def score(self, model, split):
        assert not model.training and not torch.is_grad_enabled()
        self.scored.append((split, model.weight.item()))
        return Score(next(self.validation_losses) if split == "val" else 0.0, model.weight.item())


@pytest.fixture
def model():
    return torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)


def test_the_best_epoch_is_restored_and_tested_once(model):
    task, seen = ScriptedTask([3.0, 1.0, 2.0, 1.0]), []
    run = fit(model, task, Settings(epochs=4), seen.append)
    splits, weights = zip(*task.scored, strict=True)
    assert splits == ("val", "val", "val", "val", "test")
    assert run.best.number == 2
    assert run.test.metric == run.model.weight.item() == weights[1] != weights[3]
    assert seen == run.history and [epoch.number for epoch in seen] == [1, 2, 3, 4]


def test_each_loss_is_one_step_of_plain_adam(model):
    plain = copy.deepcopy(model)
    optimizer = torch.optim.Adam(plain.parameters(), lr=0.1, weight_decay=2 / 4)
    for _ in range(6):
        optimizer.zero_grad()
        (plain.weight - 5).square().sum().backward()
        optimizer.step()
    fit(model, ScriptedTask([3.0, 2.0, 1.0]), Settings(epochs=3, learning_rate=0.1, weight_penalty=2))
    torch.testing.assert_close(model.weight, plain.weight, rtol=1e-12, atol=1e-12)


def test_a_loss_that_is_not_finite_stops_the_run(model):
    with pytest.raises(FloatingPointError, match="epoch 2"):
        fit(model, ScriptedTask([1.0, float("nan"), 0.5]), Settings(epochs=3))


def test_patience_counts_from_the_best_epoch(model):
    run = fit(model, ScriptedTask([3.0, 4.0, 1.0, 2.0, 2.0, 0.0]), Settings(epochs=6, patience=2))
    assert (run.best.number, len(run.history)) == (3, 5)


def test_a_metric_may_choose_the_epoch(model):
    task, scores = ScriptedTask([]), iter([(1.0, 0.5), (3.0, 0.9), (2.0, 0.9), (0.0, 0.0)])

    def score(model, split):
        loss, area = next(scores)
        return Score(loss, 0.0, {"roc_auc": area})

    task.score = score
    assert fit(model, task, Settings(epochs=3, keep_by="roc_auc")).best.number == 3


def test_a_trainer_replaces_stops_gradients_and_writing(model, tmp_path):
    class Idle(Trainer):
        writes = False

        def stops(self):
            return (2, 5)

        def after_backward(self):
            self.model.weight.grad.zero_()

    before = model.weight.item()
    settings = Settings(epochs=5, weight_penalty=0)
    run = fit(model, ScriptedTask([2.0, 1.0]), settings, folder=tmp_path, trainer=Idle)
    assert [epoch.number for epoch in run.history] == [2, 5]
    assert model.weight.item() == before and not any(tmp_path.iterdir())
