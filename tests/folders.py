"""Small data folders for the tests of reading, training and the command line."""

from pathlib import Path

import numpy as np
import scipy.sparse

EDGES = "source,target\n0,1\n2,1\n3,4\n"
LABELS = "node,label,split\n0,0,train\n1,1,train\n2,1,val\n3,0,test\n4,-1,none\n"
FEATURES = np.arange(12, dtype=np.float32).reshape(6, 2)


def write_folder(folder: Path, edges: str = EDGES, labels: str = LABELS, features=FEATURES) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "edges.csv").write_bytes(edges.encode())
    (folder / "labels.csv").write_bytes(labels.encode())
    if scipy.sparse.issparse(features):
        scipy.sparse.save_npz(folder / "features.npz", features)
    else:
        np.savez(folder / "features.npz", features)
    return folder


def write_communities(folder: Path, sparse: bool = True) -> Path:
    """Three classes. Held-out nodes have blank features, so only their incoming edges tell their class."""
    random = np.random.default_rng(0)
    nodes = np.arange(150)
    y = nodes % 3
    x = (random.random((150, 40)) < 0.05).astype(np.float32)
    x[nodes[:90], y[:90]] = 3
    x[90:] = 0
    sources = 3 * random.integers(30, size=(150, 5)) + y[:, None]
    edges = [f"{source},{node}\n" for node in nodes for source in sources[node]]
    splits = ["none"] * 60 + ["train"] * 50 + ["val"] * 20 + ["test"] * 20
    labels = [f"{node},{y[node]},{splits[node]}\n" for node in nodes]
    features = scipy.sparse.csr_array(x) if sparse else 1000 + 50 * (x + random.normal(0, 0.01, x.shape))
    return write_folder(
        folder, "".join(["source,target\n", *edges]), "".join(["node,label,split\n", *labels]), features
    )
