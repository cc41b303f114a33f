"""`fanin train` on several ranks: those that `--workers` starts, or those that torchrun has started."""

from __future__ import annotations

import argparse
import logging
import os
import tempfile
import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fanin.cli import reading, resuming, steps
from fanin.cli.workers import is_under_torchrun, shards_of

if TYPE_CHECKING:
    from fanin.distributed.pieces import Piece
    from fanin.training.folder import RunFolder
    from fanin.training.loop import OnEpoch, Run
    from fanin.training.problem import Prepared, Problem
    from fanin.training.settings import Settings

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Plan:
    """What every rank is told."""

    arguments: argparse.Namespace
    problem: Problem
    settings: Settings
    resumed: RunFolder | None
    method: str


def run_here(arguments: argparse.Namespace, given: dict[str, Any], resumed: RunFolder | None) -> Any:
    """This process reads the data once, and gives each rank what it needs."""
    plan, data = _planned(arguments, given, resumed)

    import torch

    from fanin.distributed.files import Index
    from fanin.distributed.launch import RankError, check_workers, launch, launch_each
    from fanin.training.checkpoints import INDEX
    from fanin.training.parallel import cut_up, is_sharded

    workers = arguments.workers
    if isinstance(data, Path):
        index = Index.read(data)
        workers = workers or max(n for n in range(1, torch.get_num_threads() + 1) if index.parts % n == 0)
        _check_parts(index, workers)
        if workers == 1:
            return _train(plan, data)
    check_workers(workers)
    folder = resumed.path if resumed else arguments.out or resuming.new_folder(arguments.data).path
    arguments.out = folder
    advice = f"{resuming.advice(folder)} --workers {workers}"
    try:
        if isinstance(data, Path) or not is_sharded(plan.problem, plan.settings):
            return launch(_train, workers, plan, data)
        calls = ((plan, piece) for piece in cut_up(data, plan.settings, plan.method, workers))
        del data
        return launch_each(_train, calls)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(*[advice] * (folder / INDEX).exists()) from None
    except RankError as error:
        if " died" in str(error) and (folder / INDEX).exists():
            error.args = (f"{error}; {advice}",)
        raise


def run_joined(arguments: argparse.Namespace, given: dict[str, Any]) -> Any:
    """Each rank reads the data itself. Only rank 0 needs the run's folder, and the others return None."""
    from fanin.distributed import RankError, join, rank, ranks
    from fanin.distributed.files import Index
    from fanin.distributed.group import fail
    from fanin.training.parallel import cut_up, is_sharded

    join()
    _quieten()
    try:
        if arguments.workers not in (None, ranks()):
            _log.warning("--workers %d is ignored, since torchrun has started %d", arguments.workers, ranks())
        with tempfile.TemporaryDirectory(prefix="fanin-") as scratch:
            plan, data = _planned(arguments, given, _shared_run(arguments, Path(scratch)))
        _check_agreement(plan, data)
        if isinstance(data, Path):
            _check_parts(Index.read(data), ranks())
        elif is_sharded(plan.problem, plan.settings):
            piece = next(cut_up(data, plan.settings, plan.method, ranks(), rank()))
            del data
            return _train(plan, piece)
        return _train(plan, data)
    except Exception as error:
        raise RankError(fail(error).message, rank()) from error


def _planned(
    arguments: argparse.Namespace, given: dict[str, Any], resumed: RunFolder | None
) -> tuple[_Plan, Prepared | Path]:
    data = shards_of(arguments.data, resumed) or steps.prepared_data(arguments, given, resumed)

    from fanin.distributed import rank
    from fanin.distributed.files import Index
    from fanin.graph.partition import partitioner
    from fanin.training.folder import RunFolder
    from fanin.training.parallel import is_sharded
    from fanin.training.parallel_shards import stored_problem

    problem = stored_problem(data) if isinstance(data, Path) else data.problem
    if problem.level == "node" and "gist" not in given and (isinstance(data, Path) or is_under_torchrun()):
        arguments.whole_graph = True  # even if one machine's memory would call for minibatches
    settings = steps.settings_for(arguments, given, problem, resumed)
    needs_parts = is_sharded(problem, settings)
    method = arguments.method or ("metis" if needs_parts else "block")
    if isinstance(data, Path):
        method = Index.read(data).about.get("method", method)
        _check_shards(arguments, problem, method, needs_parts)
    elif rank() == 0:
        partitioner(method)
    if rank() == 0 and arguments.out and resumed is None:
        RunFolder(arguments.out).check_free(arguments.overwrite)
    return _Plan(arguments, problem, settings, resumed, method), data


def _check_shards(arguments: argparse.Namespace, problem: Problem, method: str, is_sharded: bool) -> None:
    if not is_sharded:
        original = problem.source.get("path")
        raise ValueError(
            f"minibatches and GIST need the whole graph on each rank, not shards: train on {original}"
        )
    differences = {
        "--directed": arguments.directed and not problem.directed,
        "--method": arguments.method not in (None, method),
        "--task": (arguments.task or "") not in problem.task,
        "how the data is read": bool(reading.options(arguments)),
    }
    if what := next((name for name, differs in differences.items() if differs), None):
        raise ValueError(
            f"{what} was fixed when the shards were written; run `fanin partition` again to change it"
        )


def _check_parts(index: Any, ranks: int) -> None:
    index.check_ranks(ranks)
    if index.parts % ranks:
        _log.warning("%d shards do not divide among %d ranks, so some ranks will wait", index.parts, ranks)


def _shared_run(arguments: argparse.Namespace, scratch: Path) -> RunFolder | None:
    """The run that rank 0 resumes. The others get a copy of its description."""
    from fanin.distributed import rank
    from fanin.distributed.messages import broadcast_json
    from fanin.training.folder import SETTINGS_FILE, RunFolder
    from fanin.training.problem import PROBLEM_FILE

    typed, names = arguments.data, (SETTINGS_FILE, PROBLEM_FILE)
    run = None if rank() else resuming.to_resume(arguments)
    told = broadcast_json(run and [(run.path / name).read_text(encoding="utf-8") for name in names])
    is_moved, data = broadcast_json([arguments.data != typed, arguments.data])
    if rank() == 0 or told is None:
        return run
    if is_moved:  # as in `--resume DATA --out RUN`
        arguments.data = data and arguments.resume
    for name, text in zip(names, told, strict=True):
        (scratch / name).write_text(text, encoding="utf-8")
    return RunFolder(scratch)


def _check_agreement(plan: _Plan, data: Prepared | Path) -> None:
    from fanin.distributed.messages import broadcast_json

    own = {name: repr(value) for name, value in asdict(plan.settings).items() if name != "device"}
    own["the data's checksum"] = plan.problem.fingerprint
    own["the kind of data"] = "shards" if isinstance(data, Path) else "a whole graph"
    for name, value in broadcast_json(own).items():
        if own.get(name) != value:
            raise ValueError(f"{name} is {own.get(name)} here, but {value} on rank 0")


def _quieten() -> None:
    from tqdm import tqdm

    from fanin.distributed import rank

    # Its own lock is a semaphore, which Python would report as leaked when a rank is stopped.
    tqdm.set_lock(threading.RLock())
    logging.basicConfig(format="fanin: warning: %(message)s")
    if rank():
        logging.disable(logging.WARNING)


def _train(plan: _Plan, data: Prepared | Piece | Path) -> dict[str, Any] | None:
    """What every rank runs."""
    from fanin.distributed import global_sum, rank, ranks
    from fanin.distributed.files import read_piece
    from fanin.graph.exchange import Team
    from fanin.training import parallel, runs
    from fanin.training.folder import RunFolder
    from fanin.training.problem import Prepared

    _quieten()
    problem, settings = plan.problem, plan.settings
    parallel.check_gpus(settings.device)
    about: dict[str, Any] = {"workers": ranks()}
    own = read_piece(data, Team()) if isinstance(data, Path) else data
    if not isinstance(own, Prepared):
        halo = int(global_sum(own.part.halo.new_tensor(len(own.part.halo))))
        about |= {"method": plan.method, "halo": halo}
        note = f"{ranks():,}, on shards by {plan.method}; they send {halo:,} rows in a superstep"
    else:
        note = f"{ranks():,}, each with all the data"

    def fit(folder: RunFolder, show: OnEpoch) -> Run:
        if not isinstance(own, Prepared):
            return parallel.train_on_shards(own, problem, settings, show, folder.path)
        if settings.gist:
            return runs.train(own, settings, show, folder=folder.path)
        return parallel.train_on_batches(own, settings, plan.method, show, folder.path)

    if rank():
        fit(RunFolder(Path(os.devnull)), None)
        return None
    return steps.in_folder(
        plan.arguments, problem, settings, plan.resumed, fit, about | {"notes": {"Ranks": note}}
    )
