import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fanin.training.objectives import Amounts, Classes, Labels, Values, average_precision, roc_auc

NAN = float("nan")


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1, max_size=20))
def test_ranking_metrics_follow_their_definitions(rows):
    scores, is_positive = map(torch.tensor, zip(*rows, strict=True))
    positives, negatives = ([score for score, label in rows if label == side] for side in (True, False))
    wins = [(high > low) + (high == low) / 2 for high in positives for low in negatives]
    assert roc_auc(scores, is_positive) == (pytest.approx(sum(wins) / len(wins)) if wins else None)
    if positives:
        shares = [is_positive[scores >= score].double().mean().item() for score in positives]
        assert average_precision(scores, is_positive) == pytest.approx(sum(shares) / len(shares))


def test_two_classes_have_an_area_only_if_both_occur():
    objective, outputs = Classes(["no", "yes"]), torch.tensor([[0.0, 1], [0, 2], [0, -1]])
    assert objective.score(outputs, torch.tensor([0, 1, 0])).metrics == {"accuracy": 2 / 3, "roc_auc": 1}
    assert objective.score(outputs, torch.tensor([1, 1, 1])).metrics == {"accuracy": 2 / 3}


def test_unknown_labels_count_for_nothing():
    outputs = torch.tensor([[2.0, 9], [-1, -1], [1, 3]], requires_grad=True)
    y, objective = torch.tensor([[1, NAN], [0, 1], [0, 1]]), Labels(["a", "b"])
    objective.loss(outputs, y).backward()
    assert outputs.grad[0, 1] == 0 and outputs.grad.count_nonzero() == 5
    score = objective.score(outputs.detach(), y)
    assert score.loss == pytest.approx(sum(math.log1p(math.exp(-margin)) for margin in (2, 1, -1, -1, 3)) / 3)
    assert score.metrics == {"f1": 2 * 2 / (3 + 3), "roc_auc": 1}


def test_values_are_scored_and_predicted_in_their_own_units():
    objective, outputs = Values(["rent"], [1e9], [10.0]), torch.tensor([[0.0], [1], [7]])
    score = objective.score(outputs, torch.tensor([[1e9 + 3], [1e9 + 9], [NAN]], dtype=torch.float64))
    assert score.metrics == pytest.approx({"rmse": 5**0.5, "mae": 2, "r2": 1 - 10 / 18})
    assert objective.predictions(outputs)["prediction"].tolist() == [1e9, 1e9 + 10, 1e9 + 70]


def test_amounts_have_the_gradient_of_torchs_poisson_loss_and_are_best_at_their_mean():
    objective, y = Amounts(["visits"], [100.0], [200.0]), torch.tensor([[0.0], [20], [700], [NAN]])
    outputs = torch.full((4, 1), math.log(2.4), requires_grad=True)
    theirs = 2 * torch.nn.functional.poisson_nll_loss(outputs[:3], y[:3] / 100, reduction="sum")
    ours, expected = (torch.autograd.grad(loss, outputs)[0] for loss in (objective.loss(outputs, y), theirs))
    torch.testing.assert_close(ours, expected)
    assert ours.sum().item() == pytest.approx(0, abs=1e-5)
    assert objective.predictions(outputs.detach())["prediction"] == pytest.approx(240)
