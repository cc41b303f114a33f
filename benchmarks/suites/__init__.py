"""Every suite, by its name on the command line."""

from benchmarks.suites import (
    aimnet,
    commands,
    epoch,
    ggnn,
    layers,
    minibatch,
    neighbor_sum,
    optimized,
    overhead,
    programs,
    relational,
    sampler,
    sweep,
)

SUITES = {
    "sum": neighbor_sum.SUITE,
    "optimized": optimized.SUM,
    "optimized-gcn": optimized.GCN,
    "overhead": overhead.SUITE,
    "programs": programs.SUITE,
    "layers": layers.SUITE,
    "memory": layers.MEMORY,
    "commands": commands.SUITE,
    "sweep": sweep.SUITE,
    "rgcn": relational.SUITE,
    "ggnn": ggnn.SUITE,
    "epoch": epoch.SUITE,
    "aimnet": aimnet.SUITE,
    "minibatch": minibatch.SUITE,
    "trimming": minibatch.TRIMMING,
    "sampler": sampler.SUITE,
}
