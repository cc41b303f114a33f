"""Python threads that trace, compile and run the same new programs on the same new graph, all at once."""

from __future__ import annotations

import sys
import threading
from argparse import Namespace
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import torch
from torch_geometric.data import Data

import fanin
from benchmarks.stress import cases
from benchmarks.stress.programs import LAYOUTS
from tests.backends.programs import Case
from tests.reference import derivatives, random_edges

_THREADS = 4


def check(case: Case, graph: fanin.Graph, seed: int) -> None:
    inputs = [tensor.requires_grad_() for tensor in cases.inputs_of(case, Random(seed), torch.float64)]
    found = derivatives(fanin.vertex_program(case.function())(graph, *inputs), inputs, 1)
    fault = cases.difference(found, cases.reference(case, case.edge_index, inputs), torch.float64)
    assert fault is None, f"{fault}\n{cases.described(case)}"


def new_loader(seed: int) -> fanin.NeighborLoader:
    data = Data(edge_index=random_edges(3000, 3000, 30_000, seed), num_nodes=3000)
    return fanin.NeighborLoader(data, [5, 5], batch_size=600, seed=seed)


def sampled(loader: fanin.NeighborLoader) -> list[list]:
    """An epoch that does not depend on how many came before."""
    batches = [loader.sample(ids, np.random.default_rng(0)) for ids in torch.arange(1200).split(600)]
    return [[batch.n_id.tolist(), batch.edge_index.tolist()] for batch in batches]


def trial(random: Random, options: Namespace) -> Counter:
    case, seed = cases.generated(random, 100_000), random.randrange(1 << 30)
    graph, loader = fanin.Graph(case.edge_index, case.sizes), new_loader(seed)
    if random.random() < 0.3:
        graph = graph.optimize(**random.choice(LAYOUTS))
    together = threading.Barrier(_THREADS, timeout=options.timeout)

    def work(number: int) -> list[list]:
        together.wait()
        check(case, graph, seed + number)
        # Large enough for the pool of buffers, and through the cache of converted tensors.
        x = torch.full((3000, 100), number + 1.0)
        degree = torch.bincount(loader.data.edge_index[1], minlength=3000)
        assert torch.equal(fanin.aggregate(loader.data.edge_index, x), x * degree[:, None])
        return sampled(loader)

    torch.set_num_threads(random.choice([1, 2]))
    sys.setswitchinterval(random.choice([1e-6, 1e-5, 1e-4]))
    with ThreadPoolExecutor(_THREADS) as pool:
        batches = list(pool.map(work, range(_THREADS)))
    assert batches == [sampled(new_loader(seed))] * _THREADS, "threads that share a loader drew other batches"
    return Counter(programs=1, calls=2 * _THREADS)
