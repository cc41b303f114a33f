"""The disk fills at a random point of a save: the error must name the file, and what was there must remain.

A limit on the size of files stands in for the disk, since it needs no privileges.
"""

from __future__ import annotations

import contextlib
import io
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random

import fanin
from fanin.cli import main
from tests.communities import near_cliques
from tests.folders import write_communities
from tests.training.test_checkpoints import files_of_at_most


def _command(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(list(map(str, arguments)))
    if status:
        raise OSError(errors.getvalue().splitlines()[-1])


# Each writes something to `out`, and returns a second save to there and a use of the result.
Steps = tuple[Callable[[], object], Callable[[], object]]


def _graph(data: Path, out: Path) -> Steps:
    out.mkdir()
    fanin.Graph(near_cliques(3, 20)).save(path := out / "graph.fanin")
    return lambda: fanin.Graph(near_cliques(4, 20)).save(path), lambda: fanin.Graph.load(path)


def _shards(data: Path, out: Path) -> Steps:
    options = ("--method", "block", "--bsp", "1,1,1", "--out", out, "--overwrite")
    _command("partition", data, "--parts", 3, *options)
    return lambda: _command("partition", data, "--parts", 2, *options), lambda: fanin.distributed.load_shard(
        out
    )


def _run(data: Path, out: Path) -> Steps:
    _command("train", data, "--epochs", 2, "--out", out)
    return (
        lambda: _command("train", data, "--epochs", 4, "--out", out, "--resume"),
        lambda: _command("predict", out, "--out", data.parent / "predicted.csv"),
    )


def _replaced_run(data: Path, out: Path) -> Steps:
    _, use = _run(data, out)
    return lambda: _command("train", data, "--epochs", 2, "--seed", 1, "--out", out, "--overwrite"), use


def _table(data: Path, out: Path) -> Steps:
    _command("train", data, "--epochs", 1, "--out", run := data.parent / "run")
    out.mkdir()
    _command("predict", run, "--out", path := out / "predicted.csv")
    before = path.read_text().count("\n")

    def use() -> None:
        assert path.read_text().count("\n") == before

    return lambda: _command("predict", run, "--embeddings", "--out", path), use


def trial(random: Random, options: Namespace) -> Counter:
    prepare = random.choice([_graph, _shards, _run, _replaced_run, _table])
    with tempfile.TemporaryDirectory() as folder:
        save, use = prepare(write_communities(Path(folder) / "data"), out := Path(folder) / "out")
        limit = int(max(path.stat().st_size for path in out.iterdir()) ** random.uniform(0.4, 1.05))
        outcome = "fitted"
        try:
            with files_of_at_most(limit):
                save()
        except OSError as error:
            assert str(out) in str(error), f"{prepare.__name__}: the error does not name the file: {error}"
            outcome = "refused"
        litter = [path.name for path in out.glob(".*") if path.name != ".lock"]
        assert not litter, f"{prepare.__name__} left {litter}"
        use()
        save()
        use()
    return Counter({f"{prepare.__name__.strip('_').replace('_', ' ')}, {outcome}": 1})
