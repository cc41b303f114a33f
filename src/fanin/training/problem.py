"""What is to be learned, apart from the arrays that it is learned from. Shards hold parts of those."""

import dataclasses
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from fanin.atomic import reading_json, write_json
from fanin.training.features import Encoding
from fanin.training.objectives import Amounts, Classes, Labels, Links, Objective, Values

PROBLEM_FILE = "problem.json"


@dataclass(frozen=True)
class Problem:
    """What it takes to choose settings, build the model, and treat other data as the training data was."""

    level: str
    """What has a label: a "node", a "graph" or a "link"."""
    kind: str
    """ "classes", "multilabel", "real" or "links"."""
    names: list[str]
    """Of the classes, labels or values."""
    features: Encoding
    directed: bool
    nodes: int
    edges: int
    """Those that pass messages in training."""
    splits: dict[str, int]
    graphs: int = 1
    drawn_splits: list[str] = field(default_factory=list)
    """Those that the files did not give."""
    mean: list[float] = field(default_factory=list)
    """Of each real value, over the training rows."""
    deviation: list[float] = field(default_factory=list)
    has_long_tail: bool = False
    weight_scale: float | None = None
    """What edge weights are multiplied by, if they are used."""
    edge_types: list[str] = field(default_factory=list)
    edge_features: Encoding | None = None
    agreement: float | None = None
    """The correlation of linked training nodes' labels, if enough are linked."""
    uses_degrees: bool = False
    """Whether degrees stand in for the features of a collection that has none."""
    labelled_types: list[str] = field(default_factory=list)
    """In a heterogeneous graph, the types of the vertices that have labels."""
    fingerprint: str = ""
    """Of the prepared arrays, so that a run is not resumed on other data."""
    source: dict[str, Any] = field(default_factory=dict)
    """The "path" and the "options" that `read_dataset` was given, and what it "detected", where known."""

    @property
    def objective(self) -> Objective:
        if self.kind == "real":
            return (Amounts if self.has_long_tail else Values)(self.names, self.mean, self.deviation)
        if self.kind == "classes":
            return Classes(self.names)
        return (Links if self.kind == "links" else Labels)(self.names)

    @property
    def task(self) -> str:
        """In words."""
        what = {"classes": "classification", "multilabel": "multi-label classification", "real": "regression"}
        return f"{self.level} {what.get(self.kind, 'prediction')}"

    def save(self, folder: Path) -> None:
        # `asdict` would copy the ids of the embedded vertices one by one.
        contents = asdict(dataclasses.replace(self, features=dataclasses.replace(self.features, embedded=[])))
        contents["features"]["embedded"] = self.features.embedded
        write_json(folder / PROBLEM_FILE, contents)

    @staticmethod
    def load(folder: Path) -> "Problem":
        with reading_json(folder / PROBLEM_FILE) as stored:
            for name in ("features", "edge_features"):
                stored[name] = stored[name] and Encoding.from_dict(stored[name])
            return Problem(**stored)


@dataclass(frozen=True)
class Inputs:
    """What a model reads, on the CPU."""

    x: Tensor
    """Float32, dense or CSR."""
    edge_index: Tensor
    edge_weight: Tensor | None = None
    edge_type: Tensor | None = None
    edge_attr: Tensor | None = None
    sizes: Tensor | None = None
    """For graph-level tasks, each graph's number of vertices."""

    def edge_values(self, model: str) -> dict[str, Tensor]:
        """The one thing, if any, that this kind of model takes after the graph."""
        name = {"gcn": "edge_weight", "ggnn": "edge_type", "gin": "edge_attr"}.get(model, "")
        return {} if (values := getattr(self, name, None)) is None else {name: values}


@dataclass(frozen=True)
class Prepared:
    """A problem with its arrays."""

    problem: Problem
    inputs: Inputs
    y: Tensor
    """A row for each vertex, graph or pair: an int64 class, or floats with NaN where one is not known."""
    splits: dict[str, Tensor]
    """The rows of `y` in "train", "val" and "test"."""
    pairs: Tensor | None = None
    """For links, (2, rows). The training pairs are all linked: those that are not are drawn at each step."""
    type_starts: Tensor | None = None
    """For links in a heterogeneous graph: where each type's vertices start, and where the last one's end."""
