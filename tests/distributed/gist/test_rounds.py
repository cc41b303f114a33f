import pytest
import torch
import torch.nn.functional as F

from fanin.distributed import gist
from fanin.nn import models
from tests.distributed.gist.stacks import EDGES, features, stack


def descend(turn):
    optimizer = torch.optim.Adam(turn.parameter_groups(0.01))
    for _ in range(2):
        optimizer.zero_grad()
        loss = F.cross_entropy(turn.model(features(), EDGES), features()[:, :3].argmax(1))
        loss.backward()
        optimizer.step()
    return loss.item()


def trained(kind, seed=0, rounds=2):
    plan = gist.Rounds(stack(kind), 3, seed=seed)
    losses = [plan.run(number, descend) for number in range(rounds)]
    return plan.model, losses


@pytest.mark.parametrize("kind", ["sage", "pyg gcn"])
def test_the_merged_model_learns(kind):
    def loss(model):
        return F.cross_entropy(model(features(), EDGES), features()[:, :3].argmax(1))

    assert loss(trained(kind, rounds=10)[0]) < 0.9 * loss(stack(kind))


def test_the_seed_alone_fixes_the_result():
    (first, losses), (second, again), (_, others) = trained("gcn"), trained("gcn"), trained("gcn", seed=1)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    assert losses == again != others


def test_each_turn_has_its_own_numbers_and_the_callers_are_kept():
    rounds, draws = gist.Rounds(stack("gcn"), 2), []
    before = torch.get_rng_state()

    def draw(turn):
        assert turn.model.training
        draws.append(torch.rand(()).item())
        return turn.index

    assert [rounds.run(number, draw) for number in (0, 1)] == [0.5, 0.5]
    assert len(set(draws)) == 4 and torch.equal(torch.get_rng_state(), before)
    assert rounds.bytes_sent == 0 and not rounds.model.training


@pytest.mark.parametrize(("hidden", "slower"), [(64, 1), (1024, 4)])
def test_rates_and_decay(hidden, slower):
    found = []
    gist.Rounds(models.GCN(5, hidden, 3, 2), 4).run(0, lambda turn: found.append(turn) or 0)
    groups = found[0].parameter_groups(1, 16)
    names = [name for name, _ in found[0].model.named_parameters()]
    assert {
        name: (group["lr"], group["weight_decay"]) for name, group in zip(names, groups, strict=True)
    } == {
        "convs.0.lin.weight": (2, 16),
        "convs.1.lin.weight": (4 / slower, 1),
        "convs.2.lin.weight": (2 / slower, 1),
        **{f"convs.{depth}.bias": (2 if depth < 2 else 1, 16) for depth in range(3)},
    }


def test_rank_0_needs_weights():
    with pytest.raises(ValueError, match="give it weights with `allocate`"):
        gist.Rounds(stack("gcn").to("meta"), 2)
