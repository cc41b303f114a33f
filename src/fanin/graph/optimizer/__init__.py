"""Builds a `Layout`. It loads Numba, so it is imported on first use."""
