import gzip

import pytest
import torch

from examples import aimnet

PDB = """\
HEADER    TWO MODELS AND AN ATOM IN TWO PLACES
ATOM      1  N   GLY A   1       1.000  -2.000   3.000  1.00  0.00           N
ATOM      2  CA AGLY A   1       2.000  -2.000   3.000  0.50  0.00           C
ATOM      3  CA BGLY A   1       2.100  -2.000   3.000  0.50  0.00           C

ATOM      4  O   GLY A   1    -100.000-200.000   3.000
HETATM    5 ZN    ZN A   2       5.000   5.000   5.000  1.00  0.00          ZN
ENDMDL
ATOM      1  N   GLY A   1       9.000   9.000   9.000  1.00  0.00           N
"""


def dense_environment(pairs, x, basis):
    dense = basis.new_zeros(len(x), len(x), *basis.shape[1:]).index_put((pairs[1], pairs[0]), basis)
    return torch.einsum("jag,ijgd->iagd", x.expand(-1, -1, aimnet.GAUSSIANS), dense)


@pytest.fixture
def molecule():
    torch.manual_seed(0)
    kinds, positions = aimnet.generate_molecule(20)
    positions[-1] += 100  # an atom with no neighbours
    return kinds, positions.double(), aimnet.close_pairs(positions)


@pytest.mark.parametrize("shape", [(16, 16), (1, 1)])
def test_both_steps_match_a_dense_einsum(molecule, shape):
    _, positions, pairs = molecule
    x = torch.randn(len(positions), *shape, dtype=torch.float64, requires_grad=True)
    basis = torch.randn(pairs.shape[1], 16, 4, dtype=torch.float64, requires_grad=True)

    def results(contract):
        out = contract(pairs, x, basis)
        return out, *torch.autograd.grad(out.sin().sum(), [x, basis])

    torch.testing.assert_close(results(aimnet.environment), results(dense_environment))


def test_forces_and_the_gradients_of_a_loss_on_them_match_a_dense_einsum(molecule, monkeypatch):
    kinds, positions, pairs = molecule
    model = aimnet.AIMNet().double()

    def results():
        forces = aimnet.forces(lambda moved: model(kinds, moved, pairs), positions)
        return forces, *torch.autograd.grad(forces.square().sum(), [model.features, model.charge.weight])

    fused = results()
    monkeypatch.setattr(aimnet, "environment", dense_environment)
    torch.testing.assert_close(fused, results(), rtol=1e-8, atol=1e-14)


def test_forces_turn_with_the_molecule(molecule):
    kinds, positions, pairs = molecule
    model = aimnet.AIMNet().double()
    rotation = torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q
    before, after = (
        aimnet.forces(lambda moved: model(kinds, moved, pairs), place)
        for place in (positions, positions @ rotation)
    )
    assert before.abs().max() > 1e-4
    torch.testing.assert_close(before @ rotation, after)


def test_training_lowers_the_force_error(capsys):
    aimnet.main(["--steps", "15"])
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(losses) == 15
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize(
    "content",
    [PDB.encode(), PDB.lower().replace("\n", "\r\n").encode(), gzip.compress(PDB.encode())],
    ids=len,
)
def test_read_pdb(tmp_path, content):
    (tmp_path / "a.pdb").write_bytes(content)
    kinds, positions = aimnet.read_pdb(tmp_path / "a.pdb")
    assert kinds.tolist() == [2, 1, 3, 5]
    assert positions.tolist() == [[1, -2, 3], [2, -2, 3], [-100, -200, 3], [5, 5, 5]]


@pytest.mark.parametrize(("text", "message"), [("a,b\n", "no ATOM"), ("\nATOM 1 N GLY\n", "line 2")])
def test_a_file_that_is_no_pdb_is_refused(tmp_path, text, message):
    (tmp_path / "a.pdb").write_text(text)
    with pytest.raises(ValueError, match=message):
        aimnet.read_pdb(tmp_path / "a.pdb")


def test_a_real_protein(shared_data):
    assert aimnet.read_pdb(shared_data / "molecules" / "3o21.pdb.gz").positions.shape == (12_793, 3)
