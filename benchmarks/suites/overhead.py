"""What a vertex program costs beyond its arithmetic: its first call, a later call, and its memory.

Fanin has a new process for every case, so the first call also pays for loading the compiler. The
10-vertex graph shows the cost of a call. The large one shows the memory, against edges × width.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from benchmarks.datasets import Arrays, Dataset
from benchmarks.report import milliseconds
from benchmarks.suite import BACKWARD, FANIN, FORWARD, RECORDING, Case, Contender, Record, Suite, Task, Trial
from benchmarks.suites import neighbor_sum, programs

_PROGRAMS = ("aggregate", "attention")
_GRAPH_KINDS = ("Graph", "edge_index")


def _parts(case: Case) -> tuple[Any, Case, str]:
    """The module that has the case's program, the case under its name there, and the kind of graph."""
    program, kind = case.group.split("/")
    module, group = (neighbor_sum, "sum") if program == "aggregate" else (programs, program)
    return module, replace(case, group=group), kind


def reference(case: Case, dataset: Dataset) -> Arrays:
    module, case, _ = _parts(case)
    return module.reference(case, dataset)


def fused(task: Task) -> Trial:
    module, case, kind = _parts(task.case)
    return module.SUITE.contenders[FANIN].prepare(replace(task, case=case, graph_as=kind))


def unfused(task: Task) -> Trial:
    module, case, _ = _parts(task.case)
    return module.pyg_scatter(replace(task, case=case))


def _is_worth_a_process(case: Case) -> bool:
    return case.graph == "tiny" or (case.mode == BACKWARD and case.group.endswith("Graph"))


def _edge_tensors(row: Record) -> str:
    """Growth from before the first call, so with results, gradients and the graph's rows."""
    result, itemsize = row["results"][FANIN], getattr(torch, row["dtype"]).itemsize
    share = (result["peak_bytes"] - result["prepared_bytes"]) / (row["edges"] * row["width"] * itemsize)
    return "" if row["graph"] == "tiny" else f"{share:.2f}"


SUITE = Suite(
    summary="The first call of a program, a later call on 10 vertices, and the memory that it adds.",
    contenders={
        FANIN: Contender(fused, ("fanin",)),
        "torch": Contender(unfused, ("torch_geometric",), edge_tensors=lambda case: 1),
    },
    reference=reference,
    groups=[f"{program}/{kind}" for program in _PROGRAMS for kind in _GRAPH_KINDS],
    graphs=["tiny", "fbartist"],
    generated_graphs=["tiny", "power-law"],
    widths=[128],
    modes=[FORWARD, RECORDING, BACKWARD],
    includes=_is_worth_a_process,
    seconds=0.1,
    fresh_processes=[FANIN],
    columns={
        "First call": lambda row: milliseconds(row["results"][FANIN]["first_seconds"]),
        "Extra ÷ (edges × width)": _edge_tensors,
    },
)
