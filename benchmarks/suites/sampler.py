"""The neighbour sampler alone: from seeds to a renumbered subgraph, with no features."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks import checking
from benchmarks.datasets import Arrays, Dataset
from benchmarks.suite import FANIN, FORWARD, Case, Contender, Suite, Task, Trial
from benchmarks.suites import minibatch_peers
from benchmarks.suites.minibatch_models import Setting, settings

# Samples a batch. What it returns gives the graph's ids of the sources of all the edges that it reached.
Sampler = Callable[[Tensor], Callable[[], Tensor]]


def _fanin(setting: Setting) -> Sampler:
    from torch_geometric.data import Data

    from fanin.sampling import NeighborSampler, Whole

    data = Data(edge_index=setting.dataset.edge_index(), num_nodes=setting.dataset.nodes)
    sampler, random = NeighborSampler(Whole(data), setting.fanouts), np.random.default_rng(0)

    def sample(seeds: Tensor) -> Callable[[], Tensor]:
        batch = sampler.sample({None: seeds}, random)
        n_id, edge_index = batch.n_id, batch.edge_index  # as int64, which a batch makes only when asked
        return lambda: n_id[edge_index[0]]

    return sample


def _dgl(setting: Setting) -> Sampler:
    import dgl

    graph, sampler = minibatch_peers.dgl_graph(setting), dgl.dataloading.NeighborSampler(setting.fanouts)

    def sample(seeds: Tensor) -> Callable[[], Tensor]:
        n_id, _, blocks = sampler.sample_blocks(graph, seeds)
        return lambda: n_id[blocks[0].edges()[0]]

    return sample


def _graphbolt(setting: Setting) -> Sampler:
    import dgl.graphbolt as gb

    graph = gb.fused_csc_sampling_graph(
        *map(torch.from_numpy, (setting.dataset.offsets, setting.dataset.sources))
    )

    def sample(seeds: Tensor) -> Callable[[], Tensor]:
        n_id = seeds.int()
        for fanout in setting.fanouts:
            drawn = graph.sample_neighbors(n_id, torch.tensor([fanout])).sampled_csc
            n_id, edges = gb.unique_and_compact_csc_formats(drawn, n_id)
        return lambda: n_id[edges.indices]

    return sample


def _pyg_lib(setting: Setting) -> Sampler:
    from pyg_lib.sampler import neighbor_sample

    arrays = [torch.from_numpy(array).long() for array in (setting.dataset.offsets, setting.dataset.sources)]

    def sample(seeds: Tensor) -> Callable[[], Tensor]:
        sources, _, n_id, *_ = neighbor_sample(
            *arrays, seeds, setting.fanouts, csc=True, return_edge_id=False
        )
        return lambda: n_id[sources]

    return sample


def reference(case: Case, dataset: Dataset) -> Arrays:
    """With all neighbours: how many edges each vertex sends to those that are short of the last hop."""
    setting, _ = settings(case, dataset)
    sends = setting.dataset.adjacency().T
    is_near = np.arange(setting.dataset.nodes) < setting.batch_size
    for _ in range(setting.depth - 1):
        is_near |= sends @ is_near > 0
    return {checking.EXPECTED + "edges": (sends @ is_near)[:, None]}


def _trial(build: Callable[[Setting], Sampler], task: Task) -> Trial:
    checked, timed = settings(task.case, task.dataset)
    sample, batches = build(timed), timed.seed_batches()

    def probe() -> Arrays:
        sources = build(checked)(next(checked.seed_batches()))()
        return {"edges": np.bincount(sources, minlength=checked.dataset.nodes)[:, None]}

    return Trial(lambda: sample(next(batches)), probe)


SUITE = Suite(
    summary="Sampling 10 neighbours at each of 3 hops from 1,024 seeds, and renumbering them.",
    contenders={
        FANIN: Contender(partial(_trial, _fanin), ("fanin", "torch_geometric", "numba")),
        "dgl": Contender(partial(_trial, _dgl), ("dgl",), "dgl"),
        "dgl-graphbolt": Contender(partial(_trial, _graphbolt), ("dgl", "dgl.graphbolt"), "dgl"),
        "pyg-lib": Contender(partial(_trial, _pyg_lib), ("pyg_lib",), "pyg"),
    },
    reference=reference,
    groups=["uniform"],
    graphs=["communities"],
    generated_graphs=["communities"],
    widths=[1],
    modes=[FORWARD],
    seconds=1,
)
