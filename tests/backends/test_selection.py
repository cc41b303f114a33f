import pytest
import torch

import fanin
from fanin.program.tracing import events

EDGE = torch.tensor([[0], [1]])


def used(x):
    with events.recording() as record:
        fanin.aggregate(EDGE, x)
    return record[0].backend, record[0].reason


def test_the_choice_nests_and_ends_with_its_block():
    x = torch.ones(2)
    with pytest.raises(KeyError), fanin.use_backend("torch"):
        with fanin.use_backend("llvm"):
            assert used(x) == ("llvm", None)
        assert used(x) == ("torch", None)
        raise KeyError
    assert used(x) == ("llvm", None)


def test_a_refusal_gives_its_reason():
    backend, reason = used(torch.ones(2, 0))
    assert backend == "torch"
    assert "rows of 1 to" in reason


def test_an_unknown_name():
    with (
        pytest.raises(ValueError, match="unknown back end 'cuda'; choose from llvm"),
        fanin.use_backend("cuda"),
    ):
        pass
