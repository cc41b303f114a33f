import json
import shutil
import zlib
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fanin
from fanin.atomic import read_tensors, write_tensors
from fanin.distributed import load_shard, save_shards
from fanin.distributed.pieces import csr
from tests.distributed.threads import on_ranks

EDGES = torch.tensor([[0, 1, 2, 3, 4, 5, 0, 2], [1, 2, 3, 4, 5, 0, 1, 2]])
OWNERS = torch.tensor([0, 0, 0, 1, 1, 1])


def save(folder, **options):
    save_shards(folder, EDGES, OWNERS, 2, {"x": torch.arange(6.0)}, **options)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_any_number_of_ranks_up_to_the_parts_computes_what_one_process_does(tmp_path):
    @settings(max_examples=20)
    @given(st.integers(1, 12), st.integers(0, 30), st.integers(1, 5), st.integers(1, 3), st.integers(0, 99))
    def check(nodes, edges, parts, ranks, seed):
        random = torch.Generator().manual_seed(seed)
        ends, owners = (
            torch.randint(top, size, generator=random) for top, size in sizes(nodes, edges, parts)
        )
        x, weight = (torch.rand(count, generator=random, dtype=torch.float64) for count in (nodes, edges))
        words = csr(torch.arange(nodes + 1), torch.arange(nodes) % 3, x, (nodes, 3))
        save_shards(tmp_path, ends, owners, parts, {"x": x, "words": words}, {"w": weight}, overwrite=True)
        expected = torch.zeros_like(x).index_add(0, ends[1], x[ends[0]] * weight)

        def own(group):
            shard, rows, on_edges = load_shard(tmp_path, group=group)
            torch.testing.assert_close(
                fanin.aggregate(shard, rows["x"], "sum", on_edges["w"]), expected[shard.nodes]
            )
            assert torch.equal(rows["words"].to_dense(), words.to_dense()[shard.nodes])
            assert set(shard.halo.tolist()) == set(ends[0, shard.edges].tolist()) - set(shard.nodes.tolist())
            return shard.nodes

        assert sorted(torch.cat(on_ranks(min(ranks, parts), own)).tolist()) == list(range(nodes))
        assert len(contents(tmp_path)) == parts + 1

    def sizes(nodes, edges, parts):
        return (nodes, (2, edges)), (parts, (nodes,))

    check()


def test_a_rank_needs_only_the_index_and_its_own_file(tmp_path):
    for rank in range(2):
        (save(tmp_path / str(rank)) / f"part-{1 - rank}.safetensors").unlink()
    loaded = on_ranks(2, lambda group: load_shard(tmp_path / str(group.rank()), group=group))
    assert [sorted(each.node_data["x"].tolist()) for each in loaded] == [[0, 1, 2], [3, 4, 5]]


def test_ranks_with_different_shards_say_so(tmp_path):
    save(tmp_path / "0")
    save_shards(tmp_path / "1", EDGES, OWNERS, 2, {"x": torch.ones(6)})
    with pytest.raises(RuntimeError, match="the ranks disagree"):
        on_ranks(2, lambda group: load_shard(tmp_path / str(group.rank()), group=group))


def test_more_ranks_than_parts_are_refused(tmp_path):
    save(tmp_path)
    with pytest.raises(ValueError, match="2 shards cannot be shared among 3 ranks"):
        on_ranks(3, lambda group: load_shard(tmp_path, group=group))


def edit_index(folder, **changes):
    index = json.loads((folder / "shards.json").read_text())
    (folder / "shards.json").write_text(json.dumps(index | changes))


def replace_tensor(folder, name, values):
    path = folder / "part-1.safetensors"
    write_tensors(path, read_tensors(path) | {name: values})
    edit_index(folder, checksums={each.name: zlib.crc32(each.read_bytes()) for each in folder.glob("part-*")})


DAMAGE = {
    "part-1.safetensors is missing": lambda folder: (folder / "part-1.safetensors").unlink(),
    "part-1.safetensors is damaged": lambda folder: (path := folder / "part-1.safetensors").write_bytes(
        path.read_bytes()[:-1] + b"?"
    ),
    "from another partition": lambda folder: shutil.copy(*(folder / f"part-{n}.safetensors" for n in (0, 1))),
    "it has no shards.json": lambda folder: (folder / "shards.json").unlink(),
    "format version 2": lambda folder: edit_index(folder, fanin_format=2),
    "does not list 3 parts": lambda folder: edit_index(folder, parts=3),
    "is not a file's name": lambda folder: edit_index(folder, checksums={"../other": 0}),
    "valid shard: x does not have 3 rows": lambda folder: replace_tensor(folder, "node/x", torch.ones(2)),
    "valid shard.*9": lambda folder: replace_tensor(folder, "part/ends", torch.full((2, 3), 9)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message, tmp_path):
    DAMAGE[message](save(tmp_path))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load_shard(tmp_path)


def test_nothing_is_overwritten_unasked_and_never_other_files(tmp_path):
    before = contents(save(tmp_path))
    with pytest.raises(FileExistsError, match="already holds shards"):
        save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert contents(save(tmp_path, overwrite=True)) == before | {"notes.txt": b"mine"}
    (tmp_path / "shards.json").unlink()
    with pytest.raises(FileExistsError, match="holds other files"):
        save(tmp_path, overwrite=True)


def test_a_write_that_fails_leaves_the_old_shards(tmp_path):
    def fail(folder):
        raise OSError("the disk is full")

    before = contents(save(tmp_path))
    with pytest.raises(OSError, match="full"):
        save_shards(tmp_path, EDGES, 1 - OWNERS, 2, overwrite=True, add_files=fail)
    assert contents(tmp_path) == before


def test_shards_of_version_1_still_open():
    """`fanin partition` made them of a directed ring of 6 with 0 -> 1 twice and a loop at 2."""
    shard, rows, _ = load_shard(Path(__file__).with_name("version-1-shards"))
    assert sorted(shard.nodes[shard.local.edge_index].T.tolist()) == sorted(EDGES.T.tolist())
    assert rows["y"].tolist() == (shard.nodes % 2).tolist()
