import json

import pytest
import torch

from fanin.cli import main, workers
from fanin.distributed import files, load_shard
from fanin.graph.partition import METHODS
from tests.folders import write_communities, write_folder
from tests.ranks import fork_ranks


def partition(capsys, *arguments):
    assert main(["partition", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_options_spell_what_the_library_does():
    assert (workers.METHOD_OPTION["choices"], workers._INDEX) == (METHODS, files.INDEX)


@pytest.mark.parametrize("method", METHODS)
def test_a_directed_ring_with_a_repeated_edge_and_a_loop_keeps_its_edges(method, tmp_path, capsys):
    listed = [*((f"v{n}", f"v{(n + 1) % 8}") for n in range(8)), ("v0", "v1"), ("v5", "v5")]
    (file := tmp_path / "ring.txt").write_text("".join(f"{a} {b}\n" for a, b in listed))
    options = ("--parts", 2, "--method", method, "--directed", "--bsp", "1,2,3", "--out", tmp_path / "out")
    result = partition(capsys, file, *options)
    assert (result["total_halo"], result["max_halo"], result["max_requested"]) == (2, 1, 1)
    assert (result["max_edges"], result["max_vertices"], result["imbalance"]) == (5, 4, 0)
    shard, ids = load_shard(tmp_path / "out").shard, json.loads((tmp_path / "out/node_ids.json").read_text())
    names = [ids["node_ids"][vertex] for vertex in shard.nodes]
    assert sorted(names) == [f"v{n}" for n in range(8)]
    assert [(names[a], names[b]) for a, b in shard.local.edge_index.T] == listed
    assert main(["train", str(tmp_path / "out")]) == 1
    assert "no labels on its vertices" in capsys.readouterr().err


def test_it_measures_the_machine_and_labels_the_prediction(tmp_path, capsys, monkeypatch):
    fork_ranks(monkeypatch)
    assert main(["partition", str(write_communities(tmp_path)), "--parts", "3"]) == 0
    text = capsys.readouterr().out
    for words in ("Halo vertices", "Requested vertices", "measured on this machine", "not a measurement"):
        assert words in text
    rows = [line.split() for line in text.splitlines() if line.endswith("%")]
    assert [row[0] for row in rows] == ["1", "2", "3", *(f"{2**power:,}" for power in range(2, 11))]
    assert (rows[0][-1], rows[2][2]) == ("100.0%", "0")


def test_features_are_written_without_labels(tmp_path, capsys):
    (write_folder(data := tmp_path / "data") / "labels.csv").unlink()
    partition(capsys, data, "--parts", 8, "--no-prediction", "--out", tmp_path / "out")
    shard, rows, _ = load_shard(tmp_path / "out")
    assert torch.equal(rows["x"][:, 0].argsort(), shard.nodes.argsort())


def test_shards_are_replaced_only_when_asked(tmp_path, capsys):
    command = ["partition", str(write_communities(tmp_path / "data")), "--no-prediction", "--parts"]
    out = ["--out", str(tmp_path / "out")]
    assert [main([*command, *more]) for more in (["3", *out], ["2", *out])] == [0, 1]
    assert "--overwrite" in capsys.readouterr().err
    assert main([*command, "2", *out, "--overwrite"]) == 0
    assert len([*tmp_path.glob("out/part-*")]) == 2
    assert main([*command, "2", "--out", str(tmp_path / "data"), "--overwrite"]) == 1
