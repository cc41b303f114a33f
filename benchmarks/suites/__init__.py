"""Every suite, by its name on the command line."""

from benchmarks.suites import aimnet, epoch, layers, neighbor_sum, overhead, relational

SUITES = {
    "sum": neighbor_sum.SUITE,
    "overhead": overhead.SUITE,
    "layers": layers.SUITE,
    "memory": layers.MEMORY,
    "rgcn": relational.SUITE,
    "epoch": epoch.SUITE,
    "aimnet": aimnet.SUITE,
}
