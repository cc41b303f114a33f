"""The CPU back end: one function of explicit vector code for each sweep, compiled by llvmlite."""

from fanin.backends.llvm.backend import LlvmBackend

__all__ = ["LlvmBackend"]
