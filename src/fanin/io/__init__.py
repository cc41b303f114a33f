"""Readers for the files that people keep graphs in. Small files are read without loading torch."""

from fanin.io.dataset import Attributes, Column, Dataset, NodeType, Target
from fanin.io.folder import NodeData, read_folder
from fanin.io.options import Options
from fanin.io.reader import read_dataset
from fanin.io.writing import write_table

__all__ = [
    "Attributes",
    "Column",
    "Dataset",
    "NodeData",
    "NodeType",
    "Options",
    "Target",
    "read_dataset",
    "read_folder",
    "write_table",
]
