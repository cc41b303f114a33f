import pytest
import torch

import fanin


@pytest.mark.parametrize(("reduction", "expected"), [("sum", 0.375), ("mean", 0.125), ("max", 0.25)])
def test_differences_keep_their_digits_far_from_zero(reduction, expected):
    @fanin.vertex_program
    def offsets(v, position):
        return v.reduce(reduction, v.neighbors(position) - v.own(position))

    position = torch.tensor([0, 0.0625, 0.0625, 0.25]) + 1_000_000
    assert offsets(torch.tensor([[1, 2, 3], [0, 0, 0]]), position).tolist() == [expected, 0, 0, 0]
