"""Every suite, by its name on the command line."""

from benchmarks.suites import neighbor_sum

SUITES = {"sum": neighbor_sum.SUITE}
