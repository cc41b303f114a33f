"""What a suite is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks.datasets import Arrays, Dataset

FANIN = "fanin"
FORWARD, RECORDING, BACKWARD = "forward", "forward, recording", "forward + backward"

Record = dict[str, Any]  # anything that goes into the results file


@dataclass(frozen=True)
class Case:
    """One row of a table."""

    group: str
    graph: str
    width: int
    dtype: str = "float32"
    mode: str = BACKWARD
    interface: str = ""  # how Fanin is called, in a suite that has several ways

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)


@dataclass(frozen=True)
class Task:
    """A case as a contender receives it."""

    case: Case
    dataset: Dataset
    reference: Arrays
    graph_as: str  # how Fanin is given the graph
    device: str = "cpu"
    scratch: Path = Path()  # a folder that lasts as long as the run


@dataclass(frozen=True)
class Trial:
    """A contender that is ready to run a case."""

    run: Callable[[], object]
    probe: Callable[[], Arrays]  # does the work of `run` and returns arrays named as in the reference
    after_probe: Callable[[], None] = lambda: None  # puts the inputs in the state that is timed
    is_always_cold: bool = False  # each run is a new process, so the checked one is as good a time as any
    figures: Callable[[], Record] = dict  # what the runs measured themselves, to add to the result


@dataclass(frozen=True)
class Contender:
    prepare: Callable[[Task], Trial]
    libraries: tuple[str, ...] = ()  # imported before anything is measured
    environment: str | None = None  # a folder under --peers; None is this interpreter
    supports: Callable[[Case], bool] = lambda case: True
    edge_tensors: Callable[[Case], int] = lambda case: 0  # of edges × width, held at once, at least


@dataclass(frozen=True)
class Suite:
    summary: str
    contenders: Mapping[str, Contender]
    reference: Callable[[Case, Dataset], Arrays]  # weights, sampled rows and what is expected on them
    groups: Sequence[str]
    graphs: Sequence[str]
    generated_graphs: Sequence[str]  # run when the data folder has none of `graphs`
    widths: Sequence[int]
    modes: Sequence[str] = (BACKWARD,)
    dtypes: Sequence[str] = ("float32",)
    other_groups: Sequence[str] = ()  # run on request
    needs: Sequence[str] = ()  # arrays that a dataset must have besides its edges
    includes: Callable[[Case], bool] = lambda case: True
    # The cases for so many threads, in place of all combinations. The command's options only narrow them.
    selection: Callable[[int], list[Case]] | None = None
    work: Callable[[Case, Dataset, Arrays], tuple[float, float]] | None = None  # least bytes and FLOPs
    seconds: float = 0.5  # spent on repeating one contender's case
    rounds: int = 0  # further turns that every contender takes at a case of short calls
    skips_outpaced: bool = False  # where running every peer on every case would take hours
    fresh_processes: Sequence[str] = ()  # contenders that get one a case, for a true first call or peak
    columns: Mapping[str, Callable[[Record], str]] = field(default_factory=dict)  # more, for a finished row
