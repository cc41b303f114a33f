"""AIMNet's aggregation as a vertex program, trained on forces.

    python examples/aimnet.py [protein.pdb] [--steps 20]

Each atom has features X of shape (16, 16), or one charge. Each pair of atoms within 5 Å has E of shape
(16, 4): 16 Gaussians of the distance, times 1 and the three components of the direction. Both of AIMNet's
steps are the contraction S[i, a, g, d] = Σ_j X[j, a, g] · E[ij, g, d], where d = 0 is step one and d = 1..3
is step two. Written with gather and scatter, that stores 1,024 numbers for every pair.

A force is the gradient of the energy, so a loss on forces needs second derivatives of the program. The
forces to fit come from a Morse potential, which stands in for quantum chemistry.
"""

import argparse
import gzip
import math
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import fanin
from fanin.nn.neighbors import radius_graph

CUTOFF = 5.0
GAUSSIANS = CHANNELS = 16
ELEMENTS = ("H", "C", "N", "O", "S")  # all others share one more kind


class Molecule(NamedTuple):
    kinds: Tensor
    positions: Tensor


@fanin.vertex_program
def environment(v: Any, x: Tensor, basis: Tensor) -> Tensor:
    """Both steps: `x` (atoms, a, g) or (atoms, 1, 1) and `basis` (pairs, g, 4) give (atoms, a, g, 4)."""
    return v.sum(v.neighbors(x).unsqueeze(3) * v.edges(basis).unsqueeze(1))


def close_pairs(positions: Tensor) -> Tensor:
    return radius_graph(positions, CUTOFF, max_num_neighbors=None)


def pair_basis(offsets: Tensor) -> Tensor:
    """E, from the vector between the atoms of each pair. It fades to zero at the cutoff."""
    distances = offsets.norm(dim=-1, keepdim=True)
    centers = torch.linspace(0.8, CUTOFF, GAUSSIANS, dtype=offsets.dtype)
    radial = torch.exp(-8 * (distances - centers) ** 2) * (1 + torch.cos(distances * math.pi / CUTOFF)) / 2
    angular = torch.cat([torch.ones_like(distances), offsets / distances], dim=-1)
    return radial.unsqueeze(-1) * angular.unsqueeze(-2)


def invariants(sums: Tensor) -> Tensor:
    """Step one's scalars and the squared lengths of step two's vectors: neither changes under rotation."""
    return torch.cat([sums[..., 0].flatten(1), sums[..., 1:].square().sum(-1).flatten(1)], dim=1)


class AIMNet(nn.Module):
    """The energy of a molecule, from one round of aggregation over features and one over charges."""

    def __init__(self, hidden: int = 64) -> None:
        super().__init__()
        self.features = nn.Parameter(0.3 * torch.randn(len(ELEMENTS) + 1, CHANNELS, GAUSSIANS))
        self.state = nn.Sequential(nn.Linear(2 * CHANNELS * GAUSSIANS, hidden), nn.SiLU())
        self.charge = nn.Linear(hidden, 1)
        self.energy = nn.Sequential(
            nn.Linear(hidden + 2 * GAUSSIANS, hidden), nn.SiLU(), nn.Linear(hidden, 1)
        )

    def forward(self, kinds: Tensor, positions: Tensor, pairs: Tensor) -> Tensor:
        basis = pair_basis(positions[pairs[0]] - positions[pairs[1]])
        state = self.state(invariants(environment(pairs, self.features[kinds], basis)))
        charges = self.charge(state)
        charges = charges - charges.mean()  # the molecule is neutral
        field = invariants(environment(pairs, charges.unsqueeze(-1), basis))
        return self.energy(torch.cat([state, field], dim=1)).sum()


def forces(energy: Callable[[Tensor], Tensor], positions: Tensor) -> Tensor:
    positions = positions.detach().requires_grad_()
    return -torch.autograd.grad(energy(positions), positions, create_graph=True)[0]


def morse_energy(positions: Tensor, pairs: Tensor) -> Tensor:
    distances = (positions[pairs[0]] - positions[pairs[1]]).norm(dim=-1)
    return 0.1 * (1 - torch.exp(1.5 - distances)).square().sum()


def train(model: AIMNet, molecule: Molecule, steps: int) -> Iterator[float]:
    """Yields the mean squared error of the forces at each step."""
    pairs = close_pairs(molecule.positions)
    target = forces(lambda positions: morse_energy(positions, pairs), molecule.positions).detach()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(steps):
        predicted = forces(lambda positions: model(molecule.kinds, positions, pairs), molecule.positions)
        loss = nn.functional.mse_loss(predicted, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def read_pdb(file: Path) -> Molecule:
    """The atoms of a PDB file's first model, each at the first of its alternate locations."""
    content = file.read_bytes()
    lines = (
        (gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content).decode("latin-1").splitlines()
    )
    kinds, positions, seen = [], [], set()
    for number, line in enumerate(takewhile(lambda line: line[:6] != "ENDMDL", map(str.upper, lines)), 1):
        identity = line[12:16], line[21:27]  # the atom's name, and its chain and residue
        if not line.startswith(("ATOM", "HETATM")) or (line[16:17].strip() and identity in seen):
            continue
        seen.add(identity)
        try:
            positions.append([float(line[start : start + 8]) for start in (30, 38, 46)])
        except ValueError:
            raise ValueError(f"{file}, line {number}: columns 31 to 54 hold no coordinates") from None
        element = line[76:78].strip() or line[12:16].strip(" 0123456789")[:1]
        kinds.append(ELEMENTS.index(element) if element in ELEMENTS else len(ELEMENTS))
    if not kinds:
        raise ValueError(f"{file} has no ATOM or HETATM records")
    return Molecule(torch.tensor(kinds), torch.tensor(positions))


def generate_molecule(atoms: int, seed: int = 0) -> Molecule:
    """Atoms on a shaken lattice, about as dense as a protein's."""
    generator = torch.Generator().manual_seed(seed)
    axis = 2.5 * torch.arange(math.ceil(atoms ** (1 / 3)))
    positions = torch.cartesian_prod(axis, axis, axis)[:atoms] + torch.rand(atoms, 3, generator=generator)
    return Molecule(torch.randint(len(ELEMENTS), (atoms,), generator=generator), positions)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Fits a small AIMNet to forces.")
    parser.add_argument("file", nargs="?", type=Path, help="a PDB file; by default, a generated molecule")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args(arguments)
    try:
        molecule = read_pdb(options.file) if options.file else generate_molecule(300)
    except (OSError, ValueError) as problem:
        parser.error(str(problem))
    print(f"{len(molecule.kinds):,} atoms")
    torch.manual_seed(0)
    for step, loss in enumerate(train(AIMNet(), molecule, options.steps), 1):
        print(f"step {step}: force error {loss:.5f}")


if __name__ == "__main__":
    main()
