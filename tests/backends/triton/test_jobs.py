import pytest
import torch

import fanin
from fanin.backends.triton.jobs import Jobs


@pytest.mark.parametrize("hub_degree", [1, 70, None])
def test_every_edge_and_row_is_in_one_job(hub_degree):
    degree = (torch.rand(5000, generator=torch.Generator().manual_seed(0)) ** -0.9).long() - 1
    destinations = torch.repeat_interleave(degree)
    jobs = Jobs(fanin.Graph(destinations.expand(2, -1), 5000)._rows(1), hub_degree)
    owner = torch.full_like(destinations, -1)
    for row, start, stop in [*jobs.rows.tolist(), *jobs.hubs.pieces[:, :3].tolist()]:
        assert (owner[start:stop] == -1).all()
        owner[start:stop] = row
    assert torch.equal(owner, destinations)
    assert sorted([*jobs.rows[:, 0].tolist(), *jobs.hubs.rows[:, 0].tolist()]) == list(range(5000))
    for row, _, _, first, count in jobs.hubs.rows.tolist():
        assert (jobs.hubs.pieces[:, 0] == row).nonzero().flatten().tolist() == list(
            range(first, first + count)
        )


def test_rows_that_share_a_program_are_about_equally_long():
    degree = torch.randint(100, (8192,), generator=torch.Generator().manual_seed(0))
    rows = Jobs(fanin.Graph(torch.repeat_interleave(degree).expand(2, -1), 8192)._rows(1), None).rows
    lengths = (rows[:, 2] - rows[:, 1]).view(-1, 8)
    assert lengths[0, 0] == 99
    assert lengths.amax(1).sum() * 8 < 1.01 * degree.sum()
