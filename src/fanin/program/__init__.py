"""Vertex programs: their trace, IR, rewrites, gradients and schedule. Knows no device."""
