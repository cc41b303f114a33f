"""Looks for wrong values, crashes, hangs and leaks: ``python -m benchmarks.stress --help``.

Each run is a module with ``trial(random, options)``, which returns what it counted or raises.
"""
