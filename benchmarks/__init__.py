"""Fanin beside its peers: ``python -m benchmarks --help``.

The peers' interpreters import this package too, and share only torch, NumPy and SciPy with ours. Fanin, PyG
and DGL are therefore imported inside the functions that use them.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
