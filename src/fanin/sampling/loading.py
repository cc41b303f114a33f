"""What every loader shares: epochs, shuffling, random keys, worker threads and the move to a device."""

from __future__ import annotations

import itertools
import operator
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fanin.sampling.whole import Whole


class Loader(ABC):
    """Turns each `batch_size` of `num_inputs` inputs into a batch.

    Args:
        shuffle: put the inputs in a new order in every epoch.
        drop_last: leave out a last batch that is not full.
        seed: fixes the batches of every epoch, whatever the number of threads or workers. By default it is
            drawn from `generator`, or from torch's own, when an epoch starts.
        num_workers: threads that prepare batches in the background. With 0, a batch is sampled when it is
            asked for, on all of torch's threads.
        prefetch_factor: batches that each worker keeps ready.
        filter_per_worker: have the workers gather the attributes, which otherwise wait until they are read.
        pin_memory: gather each batch into page-locked memory, from which a GPU copies while it computes.
        device: where the batches are delivered. By default, where the graph's edges are.
        transform: applied to each batch.
        share: (rank, ranks), for data-parallel training: take only that slice of each batch's inputs, which
            may be empty. With the same `seed`, the ranks together take each input once.
        persistent_workers: has no effect, since threads start at once.
    """

    # The graph, in Fanin's own loaders, which set it before they call `__init__`.
    _whole: Whole | None = None

    def __init__(
        self,
        num_inputs: int,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        generator: torch.Generator | None = None,
        num_workers: int = 0,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        filter_per_worker: bool | None = None,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        transform: Callable[[Any], Any] | None = None,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        if len(share) != 2 or not 0 <= share[0] < share[1]:
            raise ValueError(f"share must be (rank, ranks), with the rank below the ranks, not {share}")
        self.share = share
        self.num_inputs, self.shuffle, self.drop_last = num_inputs, shuffle, drop_last
        self.batch_size = at_least(1, "batch_size", batch_size)
        self.seed = None if seed is None else at_least(0, "seed", seed)
        self.num_workers = at_least(0, "num_workers", num_workers)
        self.prefetch_factor = (
            2 if prefetch_factor is None else at_least(1, "prefetch_factor", prefetch_factor)
        )
        self.pin_memory = pin_memory and torch.accelerator.is_available()
        if device is None and self._whole is not None and self._whole.device.type != "cpu":
            device = self._whole.device
        self.device = None if device is None else torch.device(device)
        self.filter_per_worker = bool(filter_per_worker)
        self.generator, self.transform = generator, transform
        self.epoch = 0

    @abstractmethod
    def sample(self, inputs: Tensor, random: np.random.Generator) -> Any:
        """The batch of the inputs at these positions. Several threads may call it at once."""

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass repeat that epoch of `seed`, to resume training."""
        self.epoch = at_least(0, "epoch", epoch)

    def __len__(self) -> int:
        return (self.num_inputs + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[Any]:
        if self.seed is None:
            key = (int(torch.randint(1 << 62, (), generator=self.generator, device="cpu")), 0)
        else:
            key = (self.seed, self.epoch)
        self.epoch += 1
        for relation in self._whole.relations.values() if self._whole else ():
            relation.forget_weighted_degrees()
        order = _random(key, 0).permutation(self.num_inputs) if self.shuffle else np.arange(self.num_inputs)

        def prepare(number: int) -> Any:
            inputs = order[number * self.batch_size : (number + 1) * self.batch_size]
            rank, ranks = self.share
            own = torch.tensor(inputs, device="cpu").tensor_split(ranks)[rank]
            return self._prepared(self.sample(own, _random(key, number * ranks + rank + 1)))

        batches = self._in_background(prepare) if self.num_workers else map(prepare, range(len(self)))
        return map(self._delivered, batches)

    def _in_background(self, prepare: Callable[[int], Any]) -> Iterator[Any]:
        pool = ThreadPoolExecutor(self.num_workers, "fanin-loader")
        submitted = (pool.submit(prepare, number) for number in range(len(self)))
        try:
            waiting = deque(itertools.islice(submitted, self.num_workers * self.prefetch_factor))
            while waiting:
                waiting.extend(itertools.islice(submitted, 1))
                yield waiting.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _prepared(self, batch: Any) -> Any:
        if self.pin_memory:
            for store in batch.edge_stores:
                store._hierarchy = store._hierarchy.moved(Tensor.pin_memory)
            batch.apply(_pinned)
        elif self.filter_per_worker:
            batch.apply(lambda tensor: tensor)
        return batch

    def _delivered(self, batch: Any) -> Any:
        if self.transform is not None:
            batch = self.transform(batch)
        if self.device is not None:
            # A copy to the CPU must block, or it could be read before it has arrived.
            batch = batch.to(self.device, non_blocking=self.device.type != "cpu")
        return batch


def at_least(lowest: int, name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if number < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {number}")
    return number


def _random(key: tuple[int, int], stream: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(key[0], spawn_key=(key[1], stream)))


def _pinned(tensor: Tensor) -> Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor
