"""Every suite, by its name on the command line."""

from benchmarks.suites import (
    aimnet,
    epoch,
    ggnn,
    layers,
    minibatch,
    neighbor_sum,
    optimized,
    overhead,
    relational,
    sampler,
    sweep,
)

SUITES = {
    "sum": neighbor_sum.SUITE,
    "optimized": optimized.SUM,
    "optimized-gcn": optimized.GCN,
    "overhead": overhead.SUITE,
    "layers": layers.SUITE,
    "memory": layers.MEMORY,
    "sweep": sweep.SUITE,
    "rgcn": relational.SUITE,
    "ggnn": ggnn.SUITE,
    "epoch": epoch.SUITE,
    "aimnet": aimnet.SUITE,
    "minibatch": minibatch.SUITE,
    "trimming": minibatch.TRIMMING,
    "sampler": sampler.SUITE,
}
