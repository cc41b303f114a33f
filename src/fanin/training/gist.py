"""GIST in the one training loop: between two stops come rounds of sub-models, in place of plain epochs."""

import contextlib
import dataclasses
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from fanin.distributed import gist, rank, ranks
from fanin.distributed.messages import broadcast_json
from fanin.graph import Graph
from fanin.machine import total_memory
from fanin.training.devices import find_device, seeded
from fanin.training.loop import OnEpoch, Run, Trainer, fit
from fanin.training.networks import new_model
from fanin.training.parallel import shared_score
from fanin.training.problem import Prepared, Problem
from fanin.training.records import Checkpoint, Epoch, Score, Tensors
from fanin.training.runs import new_task
from fanin.training.settings import Settings
from fanin.training.tasks import PreparedTask

_SHARE_OF_MEMORY = 0.25  # weights or activations that need more go to mapped files
_BLOCK_VALUES, _NARROWEST_BLOCK = 1 << 25, 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class GistRun(Run):
    """Only rank 0's `model` has weights."""

    rounds: int
    bytes_sent: int
    """Of blocks, between all ranks, since this call began."""


class GistTrainer(Trainer):
    """The sub-models share out the steps of `settings.epochs`. Each has a new Adam in each round.

    Rank 0 alone holds the weights, validates and saves. The others' `model` may be on the meta device.
    """

    task: PreparedTask

    def __init__(self, model: nn.Module, task: PreparedTask, settings: Settings) -> None:
        super().__init__(model, task, settings)
        assert settings.gist is not None
        self.writes, self._epoch = rank() == 0, 0
        device, widths = find_device(settings.device), settings.gist_widths
        self.rounds = gist.Rounds(model, settings.gist, seed=settings.seed, widths=widths, device=device)

    def stops(self) -> Iterator[int]:
        """Ends of rounds. An epoch of m sub-models costs as little as 1/m² of one of the merged model.

        So a stop every m² epochs keeps validation and saving to their usual share of the time.
        """
        epochs, last, least = self.settings.epochs, self._epoch, self.rounds.count**2
        for epoch in range(last + 1, epochs + 1):
            if epoch == epochs or (epoch - last >= least and self.steps_by(epoch) > self.steps_by(last)):
                yield (last := epoch)

    def advance(self, epoch: int) -> float:
        steps, length = range(self.steps_by(self._epoch), self.steps_by(epoch)), self.settings.local_steps
        losses = [self.rounds.run(first // length, self._take_turn) for first in steps[::length]]
        self._epoch = epoch
        return sum(losses) / len(losses)

    def score(self, split: str) -> Score:
        if rank():
            return shared_score(None)
        with _idle_ranks_threads():
            return shared_score(super().score(split))

    def load(self, folder: Path) -> Checkpoint | None:
        """The other ranks learn how far the run has come, and get no weights."""
        saved = None if rank() else super().load(folder)
        told = broadcast_json(saved and [asdict(saved.best), *map(asdict, saved.history)])
        if rank() == 0 or told is None:
            return saved
        best, *history = map(Epoch.from_dict, told)
        return Checkpoint(history, best, 0.0, self.model.state_dict(), self.model.state_dict(), {})

    def optimizer_state(self) -> Tensors:
        return {}

    def restore(self, checkpoint: Checkpoint) -> None:
        self.model.load_state_dict(checkpoint.weights)
        self._epoch = checkpoint.history[-1].number

    def steps_by(self, epoch: int) -> int:
        """Those of each sub-model by the end of this epoch: whole rounds, but for the last of the run."""
        steps, length = epoch * self.task.steps_per_epoch, self.settings.local_steps
        if epoch == self.settings.epochs:
            return -(-steps // self.rounds.count)
        return steps // (self.rounds.count * length) * length

    def _take_turn(self, turn: gist.Turn) -> float:
        settings, local = self.settings, Trainer(turn.model, self.task, self.settings)
        total = self.steps_by(settings.epochs)
        left = total - turn.round * settings.local_steps
        decay = settings.weight_penalty / self.task.num_training_examples
        # A new Adam starts with steps of full size, so only a falling rate lets the weights settle.
        groups = turn.parameter_groups(settings.learning_rate * left / total, decay)
        local.optimizer = torch.optim.Adam(groups, fused=True)
        losses = itertools.chain.from_iterable(map(self.task.losses, itertools.repeat(turn.model)))
        return local.descend(itertools.islice(losses, min(settings.local_steps, left)))


def train_with_gist(
    data: Prepared, settings: Settings, on_epoch: OnEpoch = None, folder: Path | None = None
) -> GistRun:
    """`train`, for settings with `gist`. In a process group, every rank calls it with the same arguments."""
    model, device = model_without_weights(data.problem, settings), find_device(settings.device)
    task = new_task(data, settings, device)
    is_mapped = _is_too_large(sum(parameter.nbytes for parameter in model.parameters()))
    with contextlib.ExitStack() as stack:
        if broadcast_json(is_mapped and folder is None):  # or the best weights would be copied in memory
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fanin-")))
        if rank() == 0:
            with seeded(settings.seed, device):
                gist.allocate(model, folder if is_mapped else None)
            model.to("cpu" if settings.streams else device)
        trainer = GistTrainer(model, task, settings)
        run = fit(model, task, settings, on_epoch, folder=folder, trainer=lambda *_: trainer)
    rounds = -(-trainer.steps_by(run.history[-1].number) // settings.local_steps)
    run = dataclasses.replace(run, storage=task.storage)
    return GistRun(**vars(run), rounds=rounds, bytes_sent=trainer.rounds.bytes_sent)


def model_without_weights(problem: Problem, settings: Settings) -> nn.Module:
    """On the meta device. It raises if GIST cannot train this model."""
    if problem.level == "graph":
        raise ValueError("GIST trains models for nodes or links, and these labels are for whole graphs")
    with torch.device("meta"):
        model = new_model(problem, settings)
    gist.Split(model, settings.gist or 1, widths=settings.gist_widths)
    return model


def in_blocks(
    settings: Settings, model: nn.Module, x: Tensor, graph: Graph, edge_values: Mapping[str, Tensor]
) -> Tensor:
    """The `Forward` of a model whose weights stay on the host."""
    activations = 2 * x.shape[0] * settings.hidden * next(model.parameters()).itemsize
    return gist.infer_in_blocks(
        model,
        x,
        graph,
        *edge_values.values(),
        max_values=max(_BLOCK_VALUES, _NARROWEST_BLOCK * x.shape[0]),
        directory=tempfile.gettempdir() if _is_too_large(activations) else None,
        device=find_device(settings.device),
    )


def _is_too_large(size: int) -> bool:
    return size > _SHARE_OF_MEMORY * total_memory()


@contextlib.contextmanager
def _idle_ranks_threads() -> Iterator[None]:
    """While the other ranks of this machine wait, their cores are free."""
    own = torch.get_num_threads()
    shared = own * int(os.environ.get("LOCAL_WORLD_SIZE", ranks()))
    torch.set_num_threads(max(min(shared, os.cpu_count() or 1), own))
    try:
        yield
    finally:
        torch.set_num_threads(own)
