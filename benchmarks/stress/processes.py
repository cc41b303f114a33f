"""Children started by fork or spawn, while the parent's threads are warm and one of them compiles."""

from __future__ import annotations

import multiprocessing
from argparse import Namespace
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import torch

import fanin
from benchmarks.stress import cases
from benchmarks.stress.programs import LAYOUTS
from benchmarks.stress.threads import check, new_loader, sampled
from tests.backends.programs import Case
from tests.reference import random_edges

_FORKS = 3


def _child(case: Case, graph: fanin.Graph, large: fanin.Graph, seed: int, batches: list[list]) -> None:
    torch.set_num_threads(1)  # as a DataLoader's worker does: torch's own threads do not survive a fork
    check(case, graph, seed)
    assert sampled(new_loader(seed)) == batches
    x, expected = torch.full((3000, 100), 2.0), large.in_degree.numpy()[:, None] * 2
    torch.set_num_threads(2)
    assert (fanin.aggregate(large, x).numpy() == expected).all()


def trial(random: Random, options: Namespace) -> Counter:
    (method,) = random.choices(["fork", "spawn", "forkserver"], [4, 1, 1])
    case, other, seed = cases.generated(random, 20_000), cases.generated(random, 20_000), random.randrange(99)
    graph = fanin.Graph(case.edge_index, case.sizes)
    if random.random() < 0.5:
        graph = graph.optimize(**random.choice(LAYOUTS))
    torch.set_num_threads(2)
    large = fanin.Graph(random_edges(3000, 3000, 30_000, seed), 3000)
    fanin.aggregate(large, torch.ones(3000, 100))  # leaves an idle buffer, which the child takes too
    arguments = case, graph, large, seed, sampled(new_loader(seed))
    context = multiprocessing.get_context(method)
    children = [
        context.Process(target=_child, args=arguments) for _ in range(_FORKS if method == "fork" else 1)
    ]
    with ThreadPoolExecutor(1) as pool:
        meanwhile = pool.submit(check, other, fanin.Graph(other.edge_index, other.sizes), seed)
        for child in children:
            child.start()
        kept = fanin.aggregate(large, torch.ones(3000, 100))
        meanwhile.result()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(children), f"a child failed after {method}"
    assert (kept == large.in_degree[:, None]).all(), "a child wrote into its parent's tensor"
    return Counter({f"children by {method}": len(children)})
