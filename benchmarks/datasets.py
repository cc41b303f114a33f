"""The graphs that the suites run on: read from a data folder once, or generated."""

from __future__ import annotations

import lzma
import os
import tarfile
import zlib
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

from benchmarks import sampling_graphs

Arrays = dict[str, np.ndarray]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fanin" / "benchmarks"

# Ordered by cost, so that what a peer does on one graph can rule out the next.
BENCHMARK_GRAPHS = ("pubmed", "ca-hepph", "fbartist", "ogbl-ddi", "cnr-2000", "road", "collab")
GENERATED_GRAPHS = ("grid", "power-law")
HUGE = "huge"  # 100 million edges


class Dataset:
    """Edges sorted by destination, and whatever else the file holds in ``arrays``."""

    def __init__(self, file: Path) -> None:
        self.file = file
        with np.load(file) as stored:
            self.arrays: Arrays = dict(stored)
        self.sources = self.arrays["sources"]
        self.offsets = self.arrays["offsets"]
        self.nodes = len(self.offsets) - 1
        self.edges = len(self.sources)

    @cached_property
    def in_degree(self) -> np.ndarray:
        return np.diff(self.offsets)

    def edge_index(self) -> torch.Tensor:
        destinations = np.repeat(np.arange(self.nodes), self.in_degree)
        return torch.from_numpy(np.stack([self.sources, destinations]))

    def adjacency(self) -> sp.csr_matrix:
        """A row for each destination."""
        ones = np.ones(self.edges, np.float32)
        return sp.csr_matrix((ones, self.sources, self.offsets), (self.nodes, self.nodes))


def _pack(pairs: np.ndarray, nodes: int, **per_edge: np.ndarray) -> Arrays:
    order = np.argsort(pairs[:, 1].astype(np.int64) * nodes + pairs[:, 0], kind="stable")
    offsets = np.concatenate([[0], np.bincount(pairs[:, 1], minlength=nodes).cumsum()])
    structure = {"sources": pairs[order, 0].astype(np.int32), "offsets": offsets.astype(np.int32)}
    return structure | {name: values[order] for name, values in per_edge.items()}


def _both_directions(pairs: np.ndarray) -> np.ndarray:
    return np.concatenate([pairs, pairs[:, ::-1]])


def _undirected(pairs: np.ndarray, nodes: int | None = None) -> Arrays:
    nodes = nodes or int(pairs.max()) + 1
    both = _both_directions(pairs).astype(np.int64)
    return _pack(np.stack(np.divmod(np.unique(both[:, 0] * nodes + both[:, 1]), nodes), axis=1), nodes)


def _integers(file: Path, skip: int = 0) -> np.ndarray:
    return np.loadtxt(file, np.int64, delimiter=",", skiprows=skip)


def _csv(file: Path, skip: int = 1) -> Arrays:
    return _undirected(_integers(file, skip))


def _snap(file: Path) -> Arrays:
    _, dense_ids = np.unique(np.loadtxt(file, np.int64), return_inverse=True)
    return _undirected(dense_ids.reshape(-1, 2))


def _scipy(file: Path) -> Arrays:
    matrix = sp.load_npz(file).tocoo()
    return _pack(np.stack([matrix.row, matrix.col], axis=1), matrix.shape[0])


def _pace(file: Path) -> Arrays:
    with lzma.open(file, "rt") as lines:
        nodes = int(next(lines).split()[2])
        return _undirected(np.loadtxt(lines, np.int64) - 1, nodes)


def _gnn_benchmark(file: Path) -> Arrays:
    with np.load(file) as stored:
        offsets, columns = stored["adj_indptr"], stored["adj_indices"]
    nodes = len(offsets) - 1
    return _undirected(np.stack([np.repeat(np.arange(nodes), np.diff(offsets)), columns], axis=1), nodes)


def _heterophilous(file: Path) -> Arrays:
    with np.load(file) as stored:
        return _undirected(stored["edges"])


def _triples(file: Path) -> Arrays:
    with tarfile.open(file) as archive:
        parts = [archive.extractfile(name) for name in ("train.txt", "valid.txt", "test.txt")]
        triples = np.array(b"\n".join(part.read() for part in parts if part).split()).reshape(-1, 3)
    entities, pairs = np.unique(triples[:, ::2], return_inverse=True)
    _, relations = np.unique(triples[:, 1], return_inverse=True)
    return _pack(pairs.reshape(-1, 2), len(entities), edge_type=relations)


def _tu_collection(file: Path) -> Arrays:
    def column(name: str) -> np.ndarray:
        return _integers(file.with_name(f"{file.parent.name}_{name}.txt"))

    labels = column("node_labels")
    return _pack(_integers(file) - 1, len(labels)) | {
        "x": np.eye(labels.max() + 1)[labels],
        "y": column("graph_labels") - 1,
        "sizes": np.bincount(column("graph_indicator") - 1),
    }


def _ogb_collection(file: Path) -> Arrays:
    def table(name: str) -> np.ndarray:
        return _integers(file.with_name(f"{name}.csv.gz"))

    sizes = table("num-node-list")
    pairs = _integers(file) + np.repeat(sizes.cumsum() - sizes, table("num-edge-list"))[:, None]
    edges = _pack(_both_directions(pairs), sizes.sum(), edge_attr=np.tile(table("edge-feat"), (2, 1)))
    return edges | {"x": table("node-feat"), "y": table("graph-label"), "sizes": sizes}


def _molecule(file: Path | None = None) -> Arrays:
    from examples import aimnet

    molecule = aimnet.read_pdb(file) if file else aimnet.generate_molecule(500)
    return _pack(aimnet.close_pairs(molecule.positions).T.numpy(), len(molecule.positions))


def _power_law(nodes: int, degree: int) -> Arrays:
    random = np.random.default_rng(0)
    popularity = random.permutation(np.arange(1, nodes + 1) ** -0.7)
    pairs = random.choice(nodes, (nodes * degree // 2, 2), p=popularity / popularity.sum())
    return _undirected(pairs, nodes)


def _grid(side: int) -> Arrays:
    ids = np.arange(side * side).reshape(side, side)
    steps = [np.stack([part[:-1].ravel(), part[1:].ravel()], axis=1) for part in (ids, ids.T)]
    return _undirected(np.concatenate(steps))


def _star(nodes: int) -> Arrays:
    return _undirected(np.stack([np.zeros(nodes - 1, np.int64), np.arange(1, nodes)], axis=1))


def _rings(count: int, size: int) -> Arrays:
    """Like molecules: each is a ring with two chords."""
    ring = np.stack([np.arange(size), np.roll(np.arange(size), 1)], axis=1)
    bonds = np.concatenate([ring, [[0, 5], [size // 2, size // 2 + 5]]])
    return _undirected((bonds + size * np.arange(count)[:, None, None]).reshape(-1, 2))


def _typed(nodes: int, edges: int, relations: int) -> Arrays:
    random = np.random.default_rng(0)
    return _pack(
        random.integers(nodes, size=(edges, 2)), nodes, edge_type=random.integers(relations, size=edges)
    )


def _small_graphs(count: int, size: int) -> Arrays:
    random = np.random.default_rng(0)
    pairs = random.integers(size, size=(count, 2 * size, 2)) + size * np.arange(count)[:, None, None]
    return _undirected(pairs.reshape(-1, 2), count * size) | {
        "x": random.normal(size=(count * size, 8)),
        "y": random.integers(2, size=count),
        "sizes": np.full(count, size),
    }


FILES: dict[str, tuple[str, Callable[[Path], Arrays]]] = {
    "pubmed": ("pubmed/edges.csv", _csv),
    "ca-hepph": ("coauthorship/ca-HepPh.txt.gz", _snap),
    "fbartist": ("facebook-pages/artist_edges.csv.gz", _csv),
    "ogbl-ddi": ("ogbl_ddi/raw/edge.csv.gz", partial(_csv, skip=0)),
    "cnr-2000": ("cnr-2000/adjacency.npz", _scipy),
    "road": ("road/NE.gr.xz", _pace),
    "collab": ("collab/adjacency.npz", _scipy),
    "cora": ("cora/edges.csv", _csv),
    "ca-astroph": ("coauthorship/ca-AstroPh.txt.gz", _snap),
    "tolokers": ("tolokers/tolokers.npz", _heterophilous),
    "amazon-photo": ("amazon-photo/amazon-photo.npz", _gnn_benchmark),
    "coauthor-cs": ("coauthor-cs/coauthor-cs.npz", _gnn_benchmark),
    "fb15k-237": ("FB15k-237/FB15k-237.tar.gz", _triples),
    "proteins_full": ("PROTEINS_full/PROTEINS_full_A.txt.gz", _tu_collection),
    "ogbg_molbace": ("ogbg_molbace/raw/edge.csv.gz", _ogb_collection),
    "3hsy": ("molecules/3hsy.pdb", _molecule),
    "3o21": ("molecules/3o21.pdb.gz", _molecule),
}

GENERATORS: dict[str, Callable[[], Arrays]] = {
    "tiny": partial(_power_law, 10, 6),
    "drug": partial(_rings, 1, 20),
    "drugs": partial(_rings, 32, 20),
    "small": partial(_power_law, 500, 8),
    "power-law": partial(_power_law, 100_000, 16),
    "grid": partial(_grid, 400),
    "large-power-law": partial(_power_law, 400_000, 24),
    "large-grid": partial(_grid, 1200),
    "star": partial(_star, 200_000),
    "typed": partial(_typed, 2_000, 20_000, 20),
    "small-graphs": partial(_small_graphs, 256, 30),
    "molecule": _molecule,
    "communities": partial(sampling_graphs.communities, 1_000_000, 16_300_000),
    HUGE: partial(sampling_graphs.communities, 3_300_000, 54_500_000),
    "citations": partial(sampling_graphs.citations, 400_000, 570_000, 30_000),
    "small-citations": partial(sampling_graphs.citations, 500, 1_500, 500),
}


NAMES = (*FILES, *GENERATORS)


def is_available(name: str, data: Path) -> bool:
    return name in GENERATORS or (data / FILES[name][0]).is_file()


def load(name: str, data: Path, cache: Path, scratch: Path | None = None) -> Dataset:
    """A file, or the huge graph, is built once into ``cache``. Others are built anew into ``scratch``."""
    cache.mkdir(parents=True, exist_ok=True)
    is_kept = name == HUGE or name in FILES
    if name in GENERATORS:
        build, stored = GENERATORS[name], (cache if is_kept else scratch or cache) / f"{name}.npz"
    else:
        relative, read = FILES[name]
        build = partial(read, data / relative)
        stored = cache / f"{name}-{zlib.crc32((data / relative).read_bytes()):08x}.npz"
    if not (is_kept and stored.exists()):
        unfinished = stored.with_suffix(".part.npz")
        np.savez(unfinished, allow_pickle=False, **build())
        unfinished.replace(stored)
    return Dataset(stored)
