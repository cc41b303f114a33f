"""The one training loop on several ranks, which share out either the graph or each minibatch."""

import dataclasses
import logging
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from fanin.distributed import rank, ranks
from fanin.distributed.collective import broadcast_parameters, global_sum, sum_gradients
from fanin.distributed.files import placed
from fanin.distributed.messages import broadcast_json, broadcast_tensors
from fanin.distributed.pieces import Piece, pieces
from fanin.graph.exchange import Team
from fanin.graph.partition import partition
from fanin.graph.shard import Shard
from fanin.io.dataset import SPLITS
from fanin.training.devices import find_device
from fanin.training.graphs import GraphTask
from fanin.training.loop import OnEpoch, Run, Task, Trainer, fit
from fanin.training.networks import at_once, seeded_model
from fanin.training.nodes import NodeTask
from fanin.training.parallel_shards import tables_of
from fanin.training.problem import Inputs, Prepared, Problem
from fanin.training.records import Checkpoint, Epoch, Score
from fanin.training.runs import new_task
from fanin.training.settings import Settings
from fanin.training.storage import is_worth_optimizing
from fanin.training.tasks import PreparedTask

_DEGREE_TO_COMPRESS = 6
_log = logging.getLogger(__name__)


class ShardTask(NodeTask):
    """This rank's share of the loss on the whole graph. Every rank gets the score of all the vertices."""

    graph: Shard

    def __init__(self, piece: Piece, problem: Problem, settings: Settings, device: torch.device) -> None:
        self.graph, node_data, edge_data = placed(piece, device)
        # The parts were cut with their vertices in a good order, which leaves only compression to gain.
        if (
            is_worth_optimizing(problem, settings, device)
            and problem.edges >= _DEGREE_TO_COMPRESS * problem.nodes
        ):
            self.graph = self.graph.optimize(order="ids")
        splits = {name: (node_data["split"] == code).nonzero().flatten() for code, name in enumerate(SPLITS)}
        inputs = Inputs(node_data["x"], piece.part.ends, **edge_data)
        PreparedTask.__init__(self, Prepared(problem, inputs, node_data["y"], splits), settings, device)
        self.forward = at_once

    def score(self, model: nn.Module, split: str) -> Score:
        """On rank 0, since a metric such as ROC-AUC is no sum over the rows."""
        team, y = Team(), self.y[split]
        counts = [len(y)] + [0] * (team.size - 1)
        arriving = team.transposed(counts, y.device)
        outputs, y = (team.swapped(rows, counts, arriving) for rows in (self.outputs(model, split), y))
        return shared_score(None if rank() else self.objective.score(outputs, y))


class SharedGraphTask(GraphTask):
    """This rank's share of each batch of graphs."""

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        batches = torch.randperm(self.num_training_examples).tensor_split(self.steps_per_epoch)
        _part_ways()
        for batch in batches:
            yield self.batch_loss(model, batch.tensor_split(ranks())[rank()])


class ParallelTrainer(Trainer):
    """Every rank takes the same step, on the sum of their gradients. Only rank 0 needs the run's folder."""

    def __init__(self, model: nn.Module, task: Task, settings: Settings) -> None:
        super().__init__(model, task, settings)
        self.writes = rank() == 0
        broadcast_parameters(model)

    def advance(self, epoch: int) -> float:
        return global_sum(torch.tensor(super().advance(epoch), dtype=torch.float64)).item()

    def after_backward(self) -> None:
        sum_gradients(self.model)

    def load(self, folder: Path) -> Checkpoint | None:
        saved = None if rank() else super().load(folder)
        told = broadcast_json(saved and [[*map(asdict, saved.history)], asdict(saved.best), saved.seconds])
        if told is None:
            return None
        history, best, seconds = told
        own = (saved.weights, saved.best_weights, saved.optimizer) if saved else ({}, {}, {})
        tensors = map(broadcast_tensors, own)
        return Checkpoint([*map(Epoch.from_dict, history)], Epoch.from_dict(best), seconds, *tensors)


class BatchTrainer(ParallelTrainer):
    """Every rank holds all the data, and takes its share of the batches that one process would train on.

    Args:
        scorer: the same task on shards, with which the ranks share the validation too.
    """

    def __init__(
        self, model: nn.Module, task: PreparedTask, settings: Settings, scorer: ShardTask | None
    ) -> None:
        super().__init__(model, task, settings)
        self._scorer, self._loader = scorer, getattr(task, "loader", None)
        if self._loader is not None:
            if settings.clusters and self._loader.batch_size < ranks():
                _log.warning("a batch takes %d clusters, so that each rank has one", ranks())
                self._loader.batch_size = ranks()
                task.steps_per_epoch = len(self._loader)
            self._loader.share, self._loader.generator = (rank(), ranks()), torch.Generator()

    def advance(self, epoch: int) -> float:
        if self._loader is not None:
            self._loader.generator.set_state(torch.get_rng_state())
            _part_ways()
        return super().advance(epoch)

    def score(self, split: str) -> Score:
        self.model.eval()
        with torch.no_grad():
            if self._scorer is not None:
                return self._scorer.score(self.model, split)
            return shared_score(None if rank() else self.task.score(self.model, split))


def shared_score(score: Score | None) -> Score:
    """Rank 0's, so that all ranks keep the same epoch and stop together."""
    return Score(**broadcast_json(score and asdict(score)))


def _part_ways() -> None:
    """From here on, each rank drops other values."""
    torch.manual_seed(int(torch.randint(2**62, (ranks(),))[rank()]))


def check_gpus(device: str) -> None:
    """NCCL needs a GPU for each rank."""
    here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    gpus = 1 if ":" in device else torch.cuda.device_count()
    if find_device(device).type == "cuda" and here > gpus:
        raise ValueError(
            f"{here} ranks cannot share {gpus} GPU{'s' * (gpus > 1)}; start fewer, or use --device cpu"
        )


def is_sharded(problem: Problem, settings: Settings) -> bool:
    """Whether the ranks share out the graph, or each needs all of it. Raises if they can do neither."""
    if settings.sampler or settings.gist or problem.level == "graph":
        return False
    if problem.level == "link":
        raise ValueError(
            "link prediction cannot be sharded: each epoch hides other edges, and scores pairs of vertices "
            "from any two shards. Add --fanout to train it on minibatches, which ranks can share"
        )
    return True


def cut_up(
    data: Prepared, settings: Settings, method: str, parts: int, only: int | None = None
) -> Iterator[Piece]:
    """Every rank's piece, or `only` this rank's. That is collective: rank 0 partitions for all."""
    graph, node_data, edge_data = tables_of(data)
    if is_worth_optimizing(data.problem, settings, find_device(settings.device)):
        graph = graph.optimize(compression="none")
    found = {} if only else {"owners": partition(graph, parts, method, seed=settings.seed)}
    owners = (found if only is None else broadcast_tensors(found))["owners"]
    return pieces(graph, owners, parts, node_data, edge_data, None if only is None else [only])


def train_on_shards(
    piece: Piece, problem: Problem, settings: Settings, on_epoch: OnEpoch, folder: Path
) -> Run:
    """Collective. It gives the weights that one process would, up to rounding."""
    task = ShardTask(piece, problem, settings, find_device(settings.device))
    return fit(
        seeded_model(problem, settings), task, settings, on_epoch, folder=folder, trainer=ParallelTrainer
    )


def train_on_batches(data: Prepared, settings: Settings, method: str, on_epoch: OnEpoch, folder: Path) -> Run:
    """Collective. A step averages over as many examples as in one process."""
    problem, device, scorer = data.problem, find_device(settings.device), None
    task = SharedGraphTask(data, settings) if problem.level == "graph" else new_task(data, settings, device)
    # A GPU that needs minibatches may have no room for a shard either.
    if problem.level == "node" and device.type == "cpu":
        brief = dataclasses.replace(settings, epochs=1)
        scorer = ShardTask(next(cut_up(data, brief, method, ranks(), rank())), problem, brief, device)
    model = seeded_model(problem, settings)
    trainer = BatchTrainer(model, task, settings, scorer)
    return fit(model, task, settings, on_epoch, folder=folder, trainer=lambda *_: trainer)
