"""The GPU back end: Triton source for each sweep, compiled for CUDA tensors and interpreted for CPU ones."""

from fanin.backends.triton.blocks import Schedule
from fanin.backends.triton.launch import TritonBackend

__all__ = ["Schedule", "TritonBackend"]
