"""Where a training run happens."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def find_device(name: str) -> torch.device:
    """The device called "cpu", "cuda" or "cuda:N". For "auto", the GPU if there is one."""
    name = name.lower()
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not (match := re.fullmatch(r"auto|(?:cuda|gpu)(?::(\d+))?", name)):
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, got {name!r}")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(match[1] or 0) >= count:
        raise ValueError(f"there is no device {name}: torch {torch.__version__} finds {count} CUDA devices")
    return torch.device("cuda", int(match[1] or torch.cuda.current_device()))


@contextmanager
def seeded(seed: int, device: torch.device, *stream: int) -> Iterator[None]:
    """Seeds the generators of the CPU and of `device`, and afterwards leaves them as they were.

    Each `stream`, such as an epoch's number, gets unrelated numbers from the same seed.
    """
    if stream:
        seed = int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1)[0])
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            generator.manual_seed(seed)
        yield
