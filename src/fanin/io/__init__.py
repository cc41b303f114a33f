"""Readers for the files that people keep graphs in."""

from fanin.io.folder import NodeData, read_folder

__all__ = ["NodeData", "read_folder"]
