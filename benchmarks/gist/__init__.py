"""Measurements of GIST: `python -m benchmarks.gist --help`."""
