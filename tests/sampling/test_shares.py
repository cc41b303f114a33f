import pytest
import torch
from torch_geometric.data import Data

import fanin

DATA = Data(edge_index=torch.stack([torch.arange(9), torch.arange(9).roll(1)]), num_nodes=9)


def test_ranks_share_out_each_batch_of_one_process():
    def seeds(**options):
        loader = fanin.NeighborLoader(DATA, [2], batch_size=4, shuffle=True, seed=3, **options)
        return [batch.n_id[: batch.batch_size] for batch in loader]

    shares = zip(*(seeds(share=(rank, 3)) for rank in range(3)), strict=True)
    assert [torch.cat(each).tolist() for each in shares] == [each.tolist() for each in seeds()]


def test_a_share_of_links_may_be_empty():
    loader = fanin.LinkNeighborLoader(DATA, [2], neg_sampling="binary", batch_size=8, share=(1, 2))
    assert [(len(batch.edge_label), len(batch.layers(1))) for batch in loader] == [(8, 1), (0, 1)]


def test_a_share_of_triplets_may_be_empty():
    negatives = {"mode": "triplet", "amount": 3}
    loader = fanin.LinkNeighborLoader(DATA, [2], neg_sampling=negatives, batch_size=8, share=(1, 2))
    assert [batch.dst_neg_index.shape for batch in loader] == [(4, 3), (0, 3)]


def test_a_loader_of_ones_own_needs_only_sample():
    class Inputs(fanin.sampling.Loader):
        def sample(self, inputs, random):
            return inputs.tolist()

    assert list(Inputs(7, batch_size=4, share=(1, 2))) == [[2, 3], [6]]


def test_a_share_beyond_the_ranks_is_refused():
    with pytest.raises(ValueError, match="share must be"):
        fanin.NeighborLoader(DATA, [2], share=(2, 2))
