"""What a training run can be told, with the defaults."""

import math
from dataclasses import dataclass

MODELS = ("gcn", "sage", "gat", "ggnn", "gin")
SAMPLERS = ("fanout", "clusters", "ladies")
_WIDEST_WHOLE = 2048


@dataclass(frozen=True)
class Settings:
    """These defaults suit few labels and sparse features. `choose_settings` fits them to other problems."""

    model: str = "gcn"
    layers: int = 2
    hidden: int = 64
    epochs: int = 200
    seed: int = 0
    device: str = "auto"
    fanout: tuple[int, ...] | None = None
    """To train on minibatches: the neighbours drawn at each hop from the batch's nodes, or -1 for all."""
    batch_size: int = 1024
    learning_rate: float = 0.01
    dropout: float = 0.7
    weight_penalty: float = 0.5
    """Weight decay times the number of training examples: the more labels, the weaker the decay."""
    input_dropout: float | None = None
    """By default `dropout` for sparse features, and none for dense ones."""
    clusters: int | None = None
    """To train on minibatches of METIS parts, about `batch_size` training nodes each: the number of parts."""
    ladies: int | None = None
    """To train on minibatches drawn by LADIES: the vertices that each hop adds."""
    patience: int | None = None
    """Stop when so many epochs have passed since the best one."""
    keep_by: str = "loss"
    """What the best epoch has: the lowest validation "loss", or the highest of the metric of this name."""
    float64: bool = False
    gist: int | None = None
    """To train by GIST: the number of sub-models."""
    local_steps: int = 10
    """The steps that a sub-model takes in one round of GIST."""
    gist_widths: tuple[int, ...] | None = None
    """The widths that GIST splits, where 0 is the input. By default, all the hidden ones."""

    @property
    def sampler(self) -> str | None:
        """The field that chooses the kind of minibatch, or None for the whole graph."""
        return next((name for name in SAMPLERS if getattr(self, name) is not None), None)

    @property
    def streams(self) -> bool:
        """Whether the model's weights stay on the host, and it is evaluated a block of them at a time."""
        return self.gist is not None and self.hidden > _WIDEST_WHOLE

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise ValueError(f"model must be one of {', '.join(MODELS)}, got {self.model!r}")
        counts = ("layers", "hidden", "epochs", "batch_size", "clusters", "ladies", "patience")
        for name in (*counts, "gist", "local_steps"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise ValueError(f"{name} must be at least 1, got {count}")
        for name in ("dropout", "input_dropout"):
            if not 0 <= (rate := getattr(self, name) or 0) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, got {rate}")
        for name in ("learning_rate", "weight_penalty"):
            if not 0 <= (rate := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be finite and not negative, got {rate}")
        if len(samplers := [name for name in SAMPLERS if getattr(self, name) is not None]) > 1:
            raise ValueError(f"{' and '.join(samplers)} are different kinds of minibatch; choose one")
        if self.fanout is not None and len(self.fanout) != self.layers:
            raise ValueError(
                f"fanout needs a number for each of {self.layers} layers, got {len(self.fanout)}"
            )
        if wrong := [count for count in self.fanout or () if count < 1 and count != -1]:
            raise ValueError(f"a fanout must be at least 1, or -1 for all neighbours, got {wrong[0]}")
        if self.gist is not None and self.model not in ("gcn", "sage", "gat"):
            raise ValueError(f"GIST splits the models gcn, sage and gat, not {self.model}")
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be between 0 and {2**32 - 1}, got {self.seed}")
