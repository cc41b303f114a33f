"""`fanin train` on several ranks, against the same command in one process."""

import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from fanin.cli import main
from fanin.training import checkpoints, curves, parallel
from tests.folders import write_communities, write_folder
from tests.ranks import Nodes, fork_ranks

EXACT = "--float64 --epochs 4 --hidden 8 --json"
# What follows the data's folder, and what only the ranks are told.
RUNS = {
    "block": ("communities", "--method block"),
    "hypergraph": ("communities --model sage --directed", "--method hypergraph"),
    "attention": ("communities --model gat", ""),
    "ggnn": ("communities --model ggnn --directed", ""),
    "weighted regression": ("tables --label-column rent --ignore a --ignore b --label-kind real", ""),
    "multilabel": ("tables --label-column a --label-column b --ignore rent", ""),
    "a rank without labels": ("few --directed", "--method block"),
    "minibatches": ("communities --fanout all,all --batch-size 16 --dropout 0", ""),
    "graphs": ("rings --dropout 0 --batch-size 2", ""),
}
SAMPLED = {"clusters": "--clusters 7", "ladies": "--ladies 40"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    write_communities(folder / "communities")
    write_folder(folder / "few", features=random.random((40, 2)))
    (folder / "tables").mkdir()
    edges = [f"v{a},v{b},{random.random():.3f}" for a, b in random.integers(40, size=(120, 2))]
    nodes = [f"v{n},{random.random():.3f},{n % 2},{n // 2 % 2},{n * 1.5}" for n in range(40)]
    (folder / "tables/edges.csv").write_text("\n".join(["source,target,weight", *edges]))
    (folder / "tables/nodes.csv").write_text("\n".join(["id,age,a,b,rent", *nodes]))
    (folder / "rings").mkdir()
    links = [(4 * n + a + 1, 4 * n + (a + 1) % 4 * (n % 2) + 1) for n in range(15) for a in range(4)]
    columns = {"A": [f"{a}, {b}" for a, b in links], "graph_labels": [n % 2 for n in range(15)]}
    for name, lines in (columns | {"graph_indicator": [n // 4 + 1 for n in range(60)]}).items():
        (folder / f"rings/R_{name}.txt").write_text("".join(f"{line}\n" for line in lines))
    return folder


def train(data, words, *more):
    return ["train", *f"{data}/{words}".split(), *" ".join(map(str, more)).split()]


def on_own_machine(folder, commands, fatal_step=None):
    """Each rank has its own working folder, so none sees another's run."""
    (own := folder / os.environ["RANK"]).mkdir(exist_ok=True)
    os.chdir(own)
    checkpoints._SECONDS_BETWEEN_SAVES, steps, sum_gradients = 0, [], parallel.sum_gradients

    def sum_or_die(model):
        steps.append(model)
        if len(steps) == fatal_step and os.environ["RANK"] == "1":
            os.kill(os.getpid(), signal.SIGKILL)
        sum_gradients(model)

    parallel.sum_gradients, curves.draw_curves = sum_or_die, lambda *_: None
    for command in commands:
        if status := main([word.replace("RANK", os.environ["RANK"]) for word in command]):
            return status
    return 0


def assert_alike(run, expected):
    found, wanted = (checkpoints.load_checkpoint(Path(each)) for each in (run, expected))
    for part in ("weights", "best_weights"):
        torch.testing.assert_close(getattr(found, part), getattr(wanted, part), rtol=1e-8, atol=1e-10)
    for ours, theirs in zip(found.history, wanted.history, strict=True):
        assert ours.training_loss == pytest.approx(theirs.training_loss)
        assert ours.validation.metrics == pytest.approx(theirs.validation.metrics)


@pytest.fixture(scope="module")
def on_three_nodes(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nodes")
    commands = {name: train(data, words, EXACT, more) for name, (words, more) in RUNS.items()}
    for name, option in SAMPLED.items():
        commands[name] = train(data, "communities", option, "--batch-size 16 --epochs 6 --dropout 0.2 --json")
    commands["links"] = train(data, "communities --task link --fanout 3,3 --batch-size 128 --epochs 3 --json")
    named = [[*command, "--out", name] for name, command in commands.items()]
    (first, *others) = Nodes(folder, 3, on_own_machine, folder, named).finish()
    assert (first[0], others) == (0, [(0, "", "")] * 2), first[2]
    assert not [*folder.glob("[12]/*")]
    return folder / "0", dict(zip(commands, map(json.loads, first[1].splitlines()), strict=True))


@pytest.mark.parametrize("name", RUNS)
def test_three_nodes_train_what_one_process_does(name, data, on_three_nodes, tmp_path, capsys):
    folder, results = on_three_nodes
    assert main(train(data, RUNS[name][0], EXACT, "--out", tmp_path)) == 0
    assert_alike(folder / name, tmp_path)
    assert results[name]["test_loss"] == pytest.approx(json.loads(capsys.readouterr().out)["test_loss"])
    assert results[name]["workers"] == 3


def test_three_nodes_learn_from_every_kind_of_minibatch(on_three_nodes):
    results = on_three_nodes[1]
    assert min(results[name]["test_accuracy"] for name in SAMPLED) >= 0.9
    assert results["links"]["test_roc_auc"] > 0.65


@pytest.mark.parametrize(("options", "fatal_step"), [("", 3), ("--fanout 3,3 --batch-size 16", 10)])
def test_a_rank_killed_in_mid_epoch_resumes_to_the_same_weights(options, fatal_step, data, tmp_path):
    unbroken, broken = (train(data, "communities", EXACT, options, "--out", name) for name in ("a", "b"))
    ((status, _, errors),) = Nodes(tmp_path, 2, on_own_machine, tmp_path, [broken], fatal_step).finish([0])
    assert (status, errors.startswith("fanin: error: rank 1 died")) == (1, True)
    ((status, printed, _), _) = Nodes(
        tmp_path, 2, on_own_machine, tmp_path, [["train", "--resume", "b", "--json"], unbroken]
    ).finish()
    assert (status, json.loads(printed.splitlines()[0])["resumed_after"]) == (0, 2)
    assert_alike(tmp_path / "0/b", tmp_path / "0/a")


def test_shards_resume_on_other_numbers_of_workers_and_predict(data, tmp_path, monkeypatch, capsys):
    fork_ranks(monkeypatch)
    monkeypatch.chdir(tmp_path)
    assert (
        main(f"partition {data}/communities --parts 4 --method block --out shards --no-prediction".split())
        == 0
    )
    assert main(train(data, "communities", EXACT, "--out one")) == 0
    assert main(train(".", "shards", EXACT, "--workers 2 --epochs 1 --out many")) == 0
    assert main(["train", "--resume", "many", "--workers", "1", "--epochs", "2"]) == 0
    assert main(train(data, "communities --resume many --workers 3 --epochs 4")) == 0
    assert "3, on shards by metis" in capsys.readouterr().out
    assert_alike("many", "one")
    assert [main(["predict", run, "--out", f"{run}.csv"]) for run in ("one", "many")] == [0, 0]
    one, many = (
        [line.split(",")[:2] for line in Path(f"{run}.csv").read_text().split()] for run in ("one", "many")
    )
    assert one == many
    for options, reason in {
        "--workers 5": "4 shards cannot be shared among 5 ranks",
        "--fanout 3,3": "need the whole graph on each rank",
        "--directed": "--directed was fixed when the shards were written",
    }.items():
        assert main(train(".", "shards", options)) == 1
        assert reason in capsys.readouterr().err


def test_shards_of_version_1_still_train(tmp_path):
    folder = Path(__file__).parents[1] / "distributed"
    assert main(train(folder, "version-1-shards --workers 1 --epochs 2 --out", tmp_path)) == 0


@pytest.mark.parametrize(
    ("second", "cause"),
    [("missing", "does not exist"), ("few", "the data's checksum is .* here, but .* on rank 0")],
)
def test_bad_input_on_one_node_stops_both(second, cause, data, tmp_path):
    for rank, name in enumerate(("communities", second)):
        (tmp_path / f"data-{rank}").symlink_to(data / name)
    command = train(tmp_path, "data-RANK", EXACT)
    for status, printed, errors in Nodes(tmp_path, 2, on_own_machine, tmp_path, [command]).finish():
        assert (status, printed) == (1, "")
        assert re.fullmatch(f"fanin: error: rank 1 failed: .*{cause}.*\n", errors)


def test_ranks_cannot_share_a_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    parallel.check_gpus("cpu")
    with pytest.raises(ValueError, match="2 ranks cannot share 1 GPU;"):
        parallel.check_gpus("auto")


def test_links_on_the_whole_graph_are_refused_with_the_reason(data, capsys):
    assert main(train(data, "communities --task link --workers 2")) == 1
    assert "link prediction cannot be sharded" in capsys.readouterr().err
